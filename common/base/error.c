#include "base/error.h"

#include <stdarg.h>
#include <string.h>

#include "base/buffer.h"
#include "base/text.h"

/* Takes ownership of `raw`, which may have any bytes and any length. */
static void store_message(struct error *error, struct buffer *raw) {
    struct buffer valid = {0};
    text_append_valid(&valid, raw->data, raw->length);
    size_t length = text_cut(buffer_text(&valid), valid.length, sizeof error->message - 1);
    memcpy(error->message, buffer_text(&valid), length);
    error->message[length] = '\0';
    buffer_free(&valid);
    buffer_free(raw);
}

bool error_set(struct error *error, enum error_code code, const char *format, ...) {
    struct buffer message = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vformat(&message, format, arguments);
    va_end(arguments);
    error->code = code;
    store_message(error, &message);
    return false;
}

bool error_prefix(struct error *error, const char *format, ...) {
    struct buffer message = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vformat(&message, format, arguments);
    va_end(arguments);
    buffer_format(&message, ": %s", error->message);
    store_message(error, &message);
    return false;
}

const char *error_code_name(enum error_code code) {
    static const char *const names[] = {
        [ERROR_NONE] = "none",
        [ERROR_INVALID_REQUEST] = "invalid_request",
        [ERROR_MODEL_NOT_FOUND] = "model_not_found",
        [ERROR_CONTEXT_LENGTH_EXCEEDED] = "context_length_exceeded",
        [ERROR_DEADLINE_EXCEEDED] = "deadline_exceeded",
        [ERROR_TOO_MANY_ATTEMPTS] = "too_many_attempts",
        [ERROR_MODEL_CHANGED] = "model_changed",
        [ERROR_INTERNAL] = "internal_error",
        [ERROR_SETUP] = "internal_error",
    };
    return names[code];
}

enum error_code error_code_named(const char *name) {
    enum error_code code = ERROR_INVALID_REQUEST;
    while (code < ERROR_INTERNAL && strcmp(name, error_code_name(code)) != 0) {
        code++;
    }
    return code;
}
