#include "producer-tools/top/screen.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/memory.h"

enum {
    USUAL_WIDTH = 80,
    USUAL_HEIGHT = 24
};

/* The alternate screen, the cursor, and wrapping, which is off in case the terminal measures a name wider. */
static const char ENTER[] = "\033[?1049h\033[?25l\033[?7l";
static const char LEAVE[] = "\033[?7h\033[?25h\033[?1049l";

static const int SIGNALS[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGWINCH};

static const struct {
    const char *bytes;
    enum screen_event event;
} KEYS[] = {
    {"q", SCREEN_QUIT},    {"Q", SCREEN_QUIT}, {"k", SCREEN_UP},
    {"\033[A", SCREEN_UP}, {"j", SCREEN_DOWN}, {"\033[B", SCREEN_DOWN},
};

static void send_text(const char *text) {
    fputs(text, stdout);
    fflush(stdout);
}

bool screen_open(struct screen *screen, struct error *error) {
    sigset_t signals;
    sigemptyset(&signals);
    for (size_t i = 0; i < COUNT_OF(SIGNALS); i++) {
        sigaddset(&signals, SIGNALS[i]);
    }
    *screen = (struct screen){.signals = signalfd(-1, &signals, 0)};
    if (screen->signals < 0) {
        return error_set(error, ERROR_SETUP, "cannot watch for signals: %s", strerror(errno));
    }
    sigprocmask(SIG_BLOCK, &signals, NULL);
    screen->has_keys = tcgetattr(STDIN_FILENO, &screen->saved) == 0;
    if (screen->has_keys) {
        struct termios keys = screen->saved;
        keys.c_lflag &= ~(ICANON | ECHO);
        keys.c_cc[VMIN] = 1;
        keys.c_cc[VSUSP] = _POSIX_VDISABLE; /* the shell would get the screen as we have it */
        tcsetattr(STDIN_FILENO, TCSANOW, &keys);
    }
    setvbuf(stdout, NULL, _IOFBF, 0); /* a frame in pieces flickers */
    send_text(ENTER);
    return true;
}

void screen_close(struct screen *screen) {
    send_text(LEAVE);
    if (screen->has_keys) {
        tcsetattr(STDIN_FILENO, TCSANOW, &screen->saved);
    }
    close(screen->signals);
}

void screen_measure(struct screen *screen) {
    struct winsize size = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    screen->width = size.ws_col ? size.ws_col : USUAL_WIDTH;
    screen->height = size.ws_row ? size.ws_row : USUAL_HEIGHT;
}

void screen_show(const struct screen *screen, const char *lines) {
    struct buffer frame = {0};
    for (int row = 1; row <= screen->height; row++) {
        int length = (int)strcspn(lines, "\n");
        buffer_format(&frame, "\033[%d;1H\033[K%.*s", row, length, lines);
        lines += length + (lines[length] == '\n');
    }
    send_text(buffer_text(&frame));
    buffer_free(&frame);
}

static enum screen_event read_keys(void) {
    char typed[256] = "";
    if (read(STDIN_FILENO, typed, sizeof typed - 1) <= 0) {
        return SCREEN_QUIT; /* the terminal is gone */
    }
    for (size_t i = 0; i < COUNT_OF(KEYS); i++) {
        if (strstr(typed, KEYS[i].bytes)) {
            return KEYS[i].event;
        }
    }
    return SCREEN_REDRAW;
}

enum screen_event screen_wait(const struct screen *screen, int timeout_ms) {
    struct pollfd sources[] = {{screen->signals, POLLIN}, {screen->has_keys ? STDIN_FILENO : -1, POLLIN}};
    poll(sources, COUNT_OF(sources), timeout_ms);
    struct signalfd_siginfo received;
    if (sources[0].revents && read(screen->signals, &received, sizeof received) > 0) {
        return received.ssi_signo == SIGWINCH ? SCREEN_REDRAW : SCREEN_QUIT;
    }
    return sources[1].revents ? read_keys() : SCREEN_REDRAW;
}
