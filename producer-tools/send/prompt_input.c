#include "producer-tools/send/prompt_input.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "producer-tools/shared/console.h"
#include "protocol/envelope.h"

static void tidy(struct buffer *prompt) {
    char *text = prompt->data;
    size_t mark = strlen(BYTE_ORDER_MARK);
    size_t kept = 0;
    for (size_t at = strncmp(text, BYTE_ORDER_MARK, mark) == 0 ? mark : 0; at < prompt->length; at++) {
        if (text[at] != '\r' || text[at + 1] != '\n') {
            text[kept++] = text[at];
        }
    }
    buffer_truncate(prompt, kept - (kept > 0 && text[kept - 1] == '\n'));
}

/* Not by the path /dev/stdin, which cannot be opened when it is a socket or another user's pipe. */
static bool read_input(struct buffer *prompt, struct error *error) {
    if (isatty(STDIN_FILENO)) {
        console_note("type the prompt, then Ctrl-D on a line of its own");
    }
    size_t length = fread(buffer_extend(prompt, MAX_JOB_BYTES + 1), 1, MAX_JOB_BYTES + 1, stdin);
    buffer_truncate(prompt, length);
    if (ferror(stdin)) {
        return error_set(error, ERROR_SETUP, "cannot read standard input: %s", strerror(errno));
    }
    if (length > MAX_JOB_BYTES) {
        return error_set(error, ERROR_SETUP, "the prompt is larger than a job may be: %d MiB",
                         MAX_JOB_BYTES >> 20);
    }
    tidy(prompt);
    return true;
}

bool prompt_input_read(struct buffer *prompt, const char *argument, struct error *error) {
    if (argument && strcmp(argument, "-") != 0) {
        buffer_append_text(prompt, argument);
    } else if (!read_input(prompt, error)) {
        return false;
    }
    if (prompt->length == 0) {
        return error_set(error, ERROR_SETUP,
                         "the prompt is empty. For example: sluice send \"Name a river.\"");
    }
    return text_is_valid(prompt->data, prompt->length) ||
           error_set(error, ERROR_SETUP, "the prompt must be UTF-8 text");
}
