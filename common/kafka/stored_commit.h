/* What is stored about a partition: who owns it, which log it is, and its owner's state.
 *
 * Each goes to two places. As the metadata of the group's offset it is a fence, because the broker refuses
 * the commit of a member that has lost its place. Its copy in the commits topic outlasts a reset of the
 * group's offsets, and may have any size: a commit that has no room for the state only points there. */
#pragma once

#include <stdint.h>

#include "base/digest.h"
#include "protocol/stored_format.h"

/* Tells a log from a later one of the same name, in which the first records are newer than `latest_ms`. */
struct log_mark {
    int64_t offset;    /* after the last record seen */
    int64_t latest_ms; /* the highest timestamp seen */
    bool is_complete;  /* no record before `offset` is later than that, not even one that was passed over */
};

struct stored_commit {
    int64_t offset;               /* the lowest unfinished one; negative when nothing is known */
    int64_t epoch;                /* rises with each owner */
    int64_t serial;               /* rises with each commit of an epoch */
    char owner[DIGEST_TEXT_SIZE]; /* a digest of its member id; empty once it has released the partition */
    struct log_mark log;
    int64_t copy_offset; /* the commits topic has the latest state at this offset or after it */
    json_t *state;       /* owned; NULL when it is only there */
    bool is_version_1;   /* which had a state and nothing else, in commits alone */
};

/* `offset` is that of the commit, or negative for a record. Unless the status is STORED_READ, the commit
 * has that offset and nothing else. */
enum stored_status stored_commit_read(struct stored_commit *stored, const char *text, size_t length,
                                      int64_t offset);

void stored_commit_write(struct buffer *out, const struct stored_commit *stored, bool with_state);

bool stored_commit_is_later(const struct stored_commit *stored, const struct stored_commit *than);

void stored_commit_name_owner(char owner[DIGEST_TEXT_SIZE], const char *member_id);

/* With the epoch in a record's key, compaction cannot put a zombie's commit in the place of a later one.
 * For the caller to free. */
char *stored_commit_key(const char *topic, int32_t partition, int64_t epoch);

/* How many bytes of a key come before its epoch. */
size_t stored_commit_key_stem(const char *key, size_t length);

void stored_commit_free(struct stored_commit *stored);
