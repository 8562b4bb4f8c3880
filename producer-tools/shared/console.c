#include "producer-tools/shared/console.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

struct console console_open(void) {
    return (struct console){.is_terminal = isatty(STDOUT_FILENO)};
}

void console_write(struct console *console, const char *text, size_t length) {
    if (length == 0 || console->failure) {
        return;
    }
    console->in_line = text[length - 1] != '\n';
    struct buffer printable = {0};
    if (console->is_terminal) {
        text_append_printable(&printable, text, length, true);
        text = printable.data;
        length = printable.length;
    }
    if (fwrite(text, 1, length, stdout) < length) {
        console->failure = errno;
    }
    buffer_free(&printable);
}

void console_write_text(struct console *console, const char *text) {
    console_write(console, text, strlen(text));
}

void console_write_json(struct console *console, const char *json, size_t length) {
    struct buffer line = {0};
    buffer_append(&line, json, length);
    /* In JSON a raw line break can only be white space. */
    for (char *at = line.data; (at = strpbrk(at, "\r\n")); at++) {
        *at = ' ';
    }
    buffer_append_text(&line, "\n");
    console_write(console, line.data, line.length);
    buffer_free(&line);
}

void console_write_value(struct console *console, const json_t *value) {
    char *json = json_dumps(value, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
    console_write_json(console, json, strlen(json));
    free(json);
}

void console_end_line(struct console *console) {
    if (console->in_line) {
        console_write_text(console, "\n");
    }
}

void console_make_way(struct console *console) {
    if (console->is_terminal) {
        console_end_line(console);
    }
    console_flush(console, &(struct error){0});
}

bool console_flush(struct console *console, struct error *error) {
    if (!console->failure && fflush(stdout) != 0) {
        console->failure = errno;
    }
    /* With nothing to write, only this shows that the reader has gone. */
    struct pollfd output = {.fd = STDOUT_FILENO};
    if (!console->failure && poll(&output, 1, 0) == 1 && (output.revents & POLLERR)) {
        console->failure = EPIPE;
    }
    if (!console->failure) {
        return true;
    }
    return error_set(error, console->failure == EPIPE ? ERROR_NONE : ERROR_SETUP,
                     "cannot write to standard output: %s", strerror(console->failure));
}

void console_aside(const char *text, size_t length) {
    struct buffer printable = {0};
    text_append_printable(&printable, text, length, true);
    fputs(buffer_text(&printable), stderr);
    buffer_free(&printable);
}

void console_note(const char *format, ...) {
    struct buffer message = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vformat(&message, format, arguments);
    va_end(arguments);

    struct buffer printable = {0};
    text_append_printable(&printable, message.data, message.length, false);
    fprintf(stderr, "sluice: %s\n", buffer_text(&printable));
    buffer_free(&printable);
    buffer_free(&message);
}
