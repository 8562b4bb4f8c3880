/* JSON Schema's string formats. */
#pragma once

#include <stdint.h>

struct string_format {
    const char *name;
    const char *pattern; /* for the whole string; NULL if the format says nothing of the text */
    int32_t max_length;  /* or 0 */
};

/* NULL if we do not know it. */
const struct string_format *string_format_find(const char *name);
