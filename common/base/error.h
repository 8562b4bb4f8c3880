/* A call that can fail returns false or NULL, and fills a `struct error` with words meant for the user. */
#pragma once

#include <stdbool.h>

enum error_code {
    ERROR_NONE,
    ERROR_INVALID_REQUEST,
    ERROR_MODEL_NOT_FOUND,
    ERROR_CONTEXT_LENGTH_EXCEEDED,
    ERROR_DEADLINE_EXCEEDED,
    ERROR_TOO_MANY_ATTEMPTS,
    ERROR_MODEL_CHANGED,
    ERROR_INTERNAL,
    ERROR_SETUP, /* an option, a file or a service that the operator must fix */
};

struct error {
    enum error_code code;
    char message[768]; /* always valid UTF-8 */
};

/* Both return false, so that a failing function can end in `return error_set(...)`. */
bool error_set(struct error *error, enum error_code code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Puts "CONTEXT: " before the message. */
bool error_prefix(struct error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* The code as records spell it, such as "invalid_request". */
const char *error_code_name(enum error_code code);

/* ERROR_INTERNAL for a name that is not known. */
enum error_code error_code_named(const char *name);
