/* Reads a gzip or zstd file as the bytes that it holds. The file may be several archives, end to end. */
#pragma once

#include <stdio.h>

#include "base/error.h"

struct decompressor;

/* NULL unless the stream is compressed. Otherwise replaces `*stream` by one that can seek only to its start.
 * Closing that stream closes the first, and frees the result. */
struct decompressor *decompressor_wrap(FILE **stream);

/* Fails if a read has found the archive cut short or damaged. The error lacks the file's name. */
bool decompressor_check(const struct decompressor *decompressor, struct error *error);
