/* A text file of any size, line by line. LF, CRLF and CR all end a line; a byte-order mark is dropped. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "base/buffer.h"
#include "base/error.h"

/* Zeroed but for `file`, which it takes over, it is ready for lines_rewind. */
struct lines {
    FILE *file;
    struct buffer text; /* the latest line, less its end */
    const char *end;    /* "\n", "\r\n" or "\r"; the first if it had none */
    int64_t number;     /* from 1 */
    bool too_long;      /* it has more than MAX_JOB_BYTES, and `text` only its start */
};

/* Opens a regular file. Call lines_close whatever the result. */
bool lines_open(struct lines *lines, const char *path, struct error *error);

/* False at the end, or when reading fails, which ferror tells. */
bool lines_next(struct lines *lines);

/* The same, passing over lines of white space. */
bool lines_next_filled(struct lines *lines);

void lines_rewind(struct lines *lines);
void lines_close(struct lines *lines);
