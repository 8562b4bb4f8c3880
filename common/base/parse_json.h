/* JSON that a person may have typed or saved: a settings file, or a flag's value. */
#pragma once

#include <jansson.h>

#include "base/error.h"

/* As wide_json_load, but a byte-order mark is skipped. The error is an ERROR_SETUP with the place and the
 * cause; it never quotes the text, which may hold a password. */
json_t *parse_json(const char *text, size_t length, size_t flags, struct error *error);
