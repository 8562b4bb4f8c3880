/* JSON Schema's string formats. */
#pragma once

#include <stdint.h>

struct string_format {
    const char *name;
    const char *pattern; /* for the whole string */
    int32_t max_length;  /* or 0 */
};

/* NULL for one that is only an annotation, and for NULL. */
const struct string_format *string_format_find(const char *name);
