#pragma once

#include <jansson.h>

/* The control topic's record that cancels the jobs named `id`; with an `origin`, just that one. */
static inline json_t *cancel_record_new(const char *id, const char *origin) {
    return json_pack("{s:s, s:s*}", "cancel", id, "origin", origin);
}
