/* One look at the group: its members, their partitions and the commits. group_ownership.c acts on it, and
 * copies.c adds what only the commits topic has. */
#pragma once

#include "base/map.h"
#include "transport/kafka/group/group_state.h"

enum {
    NO_PEER = -1
};

/* What is known about one partition of the view. */
struct info {
    struct stored_commit stored;
    enum stored_status status; /* of the commit */
    int owner;                 /* the peer that it names, or NO_PEER */
    bool needs_copy;
    struct stored_commit copy; /* the latest; without a state if there is none */
    int64_t reserved_epoch;    /* the highest that any copy has, with a state or without */
};

/* It belongs to the background thread while that reads. */
struct inspection {
    struct group *group;
    int64_t changes;
    struct group_view view;
    bool has_view;
    char (*owners)[DIGEST_TEXT_SIZE]; /* [peer_count] as commits name them */
    struct info *infos;               /* [partition_count] */
    struct map wanted_copies;         /* a key's stem to its finding */
    enum read_status copies_status;
    bool has_newer_copy;
};

int inspection_find_peer(const struct inspection *inspection, const char *owner);

/* Notes which partitions cannot be taken by their commit alone. False if there are none. */
bool copies_are_wanted(struct inspection *inspection);

/* Blocks. The argument is the inspection. */
void copies_read(void *argument);

/* Puts them in the place of older commits. False if they could not be read yet. */
bool copies_adopt(struct inspection *inspection);
