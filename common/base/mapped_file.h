/* A file of weights, mapped for reading. */
#pragma once

#include <sys/stat.h>

#include "base/cursor.h"
#include "base/error.h"

#define FETCH_AGAIN "; download or copy the file again"

struct mapped_file {
    char *path;
    struct byte_range bytes;
    struct stat status; /* when it was opened */
};

/* Takes over `path`. Refuses an empty file and a Git LFS pointer; errors do not name the path. The caller
 * closes `file`, on failure too. */
bool mapped_file_open(struct mapped_file *file, char *path, struct error *error);

/* The same for a file of `size` bytes that is not here yet: zeros follow its `start`, and take no memory. */
bool mapped_file_of_start(struct mapped_file *file, char *path, struct byte_range start, size_t size,
                          struct error *error);

void mapped_file_close(struct mapped_file *file);

/* Deleting or replacing the file does not count, since that leaves the mapping as it was. */
bool mapped_file_was_written_to(const struct mapped_file *file);
