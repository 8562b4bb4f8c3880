/* Tells a file's format from its first bytes, or from its name. */
#pragma once

#include <stdio.h>

#include "base/error.h"

/* Fails, naming the format, for a file that is known to be no UTF-8 text. The error lacks the file's name.
 * It reads from the start of the file, as does the next. */
bool file_format_check_text(FILE *file, struct error *error);

/* Whether the file has a NUL near its start. */
bool file_format_looks_binary(FILE *file);

/* Whether the name ends in `extension`, in any case. */
bool file_format_is_named(const char *path, const char *extension);

/* The binary format that a file of this name would have, or NULL. */
const char *file_format_of_name(const char *path);
