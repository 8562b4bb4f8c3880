/* The input's text, whether it comes from a file, an archive or a pipe. It can be read any number of times,
 * and gives the same bytes or a read error. */
#pragma once

#include <stdio.h>

#include "base/digest.h"
#include "producer-tools/batch/batch_settings.h"

struct input_file {
    const char *name;
    FILE *text; /* whoever has opened the file closes this, unless it is NULL, and that frees the rest */
    struct unchanged_file *unchanged;
    struct decompressor *decompressor; /* or NULL */
};

/* Refuses a format that is no text. A pipe is first read to its end, into a nameless file beside the output.
 */
bool input_file_open(struct input_file *file, const struct batch_settings *settings, struct error *error);

/* Reads all of the text. */
struct digest input_file_digest(struct input_file *file);

/* Fails if a read has failed. */
bool input_file_check_reads(const struct input_file *file, struct error *error);

/* The same, and also if the file now has other bytes. */
bool input_file_check(struct input_file *file, struct error *error);
