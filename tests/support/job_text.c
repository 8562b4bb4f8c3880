#include "tests/support/job_text.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"

char *job_text(const char *single_quoted) {
    char *text = memory_copy_text(single_quoted);
    for (char *quote = strchr(text, '\''); quote; quote = strchr(quote, '\'')) {
        *quote = '"';
    }
    return text;
}

void job_text_repeat(struct buffer *out, const char *item, size_t count) {
    for (size_t i = 0; i < count; i++) {
        buffer_append_text(out, item);
    }
}

void job_text_assert_error(const struct error *error, enum error_code code, const char *words) {
    if (error->code != code || !strstr(error->message, words)) {
        fail_msg("wanted %s with [%s], and got %s: %s", error_code_name(code), words,
                 error_code_name(error->code), error->message);
    }
}
