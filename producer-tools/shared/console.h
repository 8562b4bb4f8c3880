/* Standard output, for results, and standard error, for everything else. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

struct console {
    bool is_terminal;
    bool in_line; /* the last byte written was no newline */
    int failure;  /* the errno of the first write that failed */
};

struct console console_open(void);

/* Exact to a pipe or a file; to a terminal, with its controls escaped. */
void console_write(struct console *console, const char *text, size_t length);
void console_write_text(struct console *console, const char *text);

/* Writes a JSON value as one line. */
void console_write_json(struct console *console, const char *json, size_t length);
void console_write_value(struct console *console, const json_t *value);

void console_end_line(struct console *console);

/* Before a note or the shell's prompt: sends what was written, and on a terminal ends the line. */
void console_make_way(struct console *console);

/* Sends what was written, and tells whether output still works. A reader that has gone away is a failure
 * with ERROR_NONE, as it needs no message. */
bool console_flush(struct console *console, struct error *error);

/* Text that is no result, on standard error, with its controls escaped. */
void console_aside(const char *text, size_t length);

/* One line on standard error, with its controls escaped. */
void console_note(const char *format, ...) __attribute__((format(printf, 1, 2)));
