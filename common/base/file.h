/* Whole files. Errors name the path. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/buffer.h"
#include "base/error.h"

bool file_exists(const char *path);

/* Fails if these bytes are a Git LFS pointer, left by a clone without LFS. This error does not name the
 * path. */
bool file_check_downloaded(const char *bytes, size_t size, struct error *error);

/* Appends a text file to `out`, without its byte-order mark. Refuses an LFS pointer, UTF-16, and more than
 * 256 MiB. */
bool file_read_text(struct buffer *out, const char *path, struct error *error);

/* Reads a file that holds a JSON object. */
json_t *file_read_json(const char *path, struct error *error);

/* The same, with more of jansson's decoding flags. */
json_t *file_read_json_with(const char *path, size_t flags, struct error *error);
