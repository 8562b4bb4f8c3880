/* One model's files on the hub. Calls block. */
#pragma once

#include <jansson.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

enum {
    COMMIT_DIGITS = 40,
    SHA1_DIGITS = 40,
    SHA256_DIGITS = 64,
};

struct remote_file {
    const char *name; /* perhaps inside one folder */
    bool exists;
    /* The rest is set for a file that exists. Both names are checked to be hexadecimal. */
    char commit[COMMIT_DIGITS + 1];
    char hash[SHA256_DIGITS + 1]; /* the SHA-256 of a large file, or the Git blob id of a small one */
    int64_t size;
};

/* Takes a download's bytes. False stops it. */
typedef bool remote_sink(void *context, const char *data, size_t size, struct error *error);

enum transfer {
    TRANSFER_DONE,
    TRANSFER_INTERRUPTED, /* another try may succeed */
    TRANSFER_NO_RANGES,   /* the server sends only whole files */
    TRANSFER_FAILED,
};

struct remote;

/* `model` outlives the remote. One that is not `patient` soon gives up on a silent hub, and never retries. */
struct remote *remote_new(const char *model, bool patient, struct error *error);
void remote_free(struct remote *remote);

/* Fills in `file` from its name. That the model has no such file is not a failure. */
bool remote_describe(struct remote *remote, struct remote_file *file, const char *revision,
                     struct error *error);

/* The names of the model's files, as a new array of strings, and the commit that they are of. */
json_t *remote_list(struct remote *remote, char commit[COMMIT_DIGITS + 1], const char *revision,
                    struct error *error);

/* Sends the file's bytes from `offset` on to `sink`. Fills `error` unless it is done. */
enum transfer remote_read(struct remote *remote, const struct remote_file *file, int64_t offset,
                          remote_sink *sink, void *context, struct error *error);

/* Fills an empty `start` with the file's first bytes, until `is_enough` for them. */
bool remote_read_start(struct remote *remote, const struct remote_file *file, struct buffer *start,
                       bool (*is_enough)(const struct buffer *start), struct error *error);

/* After `failures` interruptions in a row: waits, and returns true, if one more try is worthwhile. */
bool remote_wait_to_retry(const struct remote *remote, int failures, const struct error *cause);

bool remote_is_hex(const char *text, size_t digits);
