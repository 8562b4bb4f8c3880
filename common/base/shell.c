#include "base/shell.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"

enum {
    CHECK_MS = 10
};

/* In a process group of its own, so that all of it can be ended; with none of our signal settings, and none
 * of our sockets. Returns 0, or the number of the error. */
static int spawn(pid_t *child, const char *command, int output) {
    sigset_t none;
    sigset_t all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
    char *const words[] = {"sh", "-c", (char *)command, NULL};
    int failure = posix_spawn(child, "/bin/sh", &actions, &attributes, words, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return failure;
}

/* Takes what is there now. False once the pipe is closed. */
static bool drain(struct buffer *out, int source, size_t limit) {
    char chunk[4096];
    ssize_t count = -1;
    while (out->length <= limit && (count = read(source, chunk, sizeof chunk)) > 0) {
        buffer_append(out, chunk, count);
    }
    return count != 0;
}

/* The command's exit ends the wait, since a helper that it leaves running may keep the pipe open. */
static bool collect(struct buffer *out, pid_t child, int source, size_t max_bytes, int timeout_ms,
                    struct error *error) {
    size_t limit = out->length + max_bytes;
    int64_t deadline_ms = clock_monotonic_ms() + timeout_ms;
    struct pollfd readable = {source, POLLIN};
    int status = 0;
    pid_t ended = 0;
    while (!ended && out->length <= limit && clock_monotonic_ms() < deadline_ms) {
        poll(&readable, 1, CHECK_MS);
        ended = waitpid(child, &status, WNOHANG);
        readable.fd = drain(out, source, limit) ? source : -1;
    }
    if (!ended) {
        kill(-child, SIGKILL);
        waitpid(child, NULL, 0);
    }
    if (out->length > limit) {
        return error_set(error, ERROR_SETUP, "it printed more than %zu bytes", max_bytes);
    }
    if (!ended) {
        return error_set(error, ERROR_SETUP, "it did not end in %d s", timeout_ms / 1000);
    }
    return status == 0 || error_set(error, ERROR_SETUP, "it ended with status %d",
                                    WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

bool shell_read_output(struct buffer *out, const char *command, size_t max_bytes, int timeout_ms,
                       struct error *error) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) {
        return error_set(error, ERROR_SETUP, "cannot run it: %s", strerror(errno));
    }
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    pid_t child;
    int failure = spawn(&child, command, ends[1]);
    close(ends[1]);
    bool succeeded = failure ? error_set(error, ERROR_SETUP, "cannot run it: %s", strerror(failure))
                             : collect(out, child, ends[0], max_bytes, timeout_ms, error);
    close(ends[0]);
    return succeeded;
}
