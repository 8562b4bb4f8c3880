/* For tests that spell jobs out, and look at what they are told. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* A copy with " for each ', so that JSON in C needs no escapes. The caller frees it. */
char *job_text(const char *single_quoted);

/* Appends `item` that many times. */
void job_text_repeat(struct buffer *out, const char *item, size_t count);

/* Fails the test unless the error has this code, and these words in its message. */
void job_text_assert_error(const struct error *error, enum error_code code, const char *words);
