#pragma once

#include <stddef.h>

/* The prefix and `size` random bytes in hex, for the caller to free. */
char *random_id_new(const char *prefix, size_t size);
