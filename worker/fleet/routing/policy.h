/* Where a job should go. Arithmetic only: it is told what the fleet holds. */
#pragma once

#include "fleet/routing/load_report.h"
#include "fleet/routing/popularity.h"

enum {
    NO_WORKER = -1,
    SPREAD_CLASSES = 1024
};

/* What a router remembers for one model. A zeroed one is new. */
struct policy {
    struct popularity popularity;
    uint32_t turn;
    double recent[SPREAD_CLASSES]; /* jobs that policy_spread gave to each worker */
};

struct candidate {
    const char *id;
    struct load_report load_report; /* with the jobs that were routed since it was written */
    bool lacks_adapter;             /* of the job at hand */
    uint8_t *depths; /* for each job of a lookup, how many of its keys the worker has or was promised */
};

/* One job of a lookup. */
struct query {
    const struct prefix_keys *keys;
    enum priority priority;
    size_t index; /* in `depths` */
    int current;  /* the candidate that it is waiting on, or NO_WORKER for a new job */
    int64_t waited_ms;
};

/* The candidate where the job costs least, or NO_WORKER. A waiting job goes only to one with room.
 *
 * The cost is the time to work off the candidate's load and the job's uncached tokens. Those count several
 * times, since they also delay the jobs that follow and push out what others would have found; but next to
 * nothing for a prefix that is in more demand than its holders can serve, since every later job gains from
 * the copy. */
int policy_choose(struct policy *policy, const struct query *query, const struct candidate *candidates,
                  int count);

/* What the job adds to the candidate's load. */
int64_t policy_load(const struct query *query, const struct candidate *candidate);

/* A partition, with no knowledge of the fleet but its size: the hash of the job's shortest prefix that is not
 * too popular for one worker, or the next partition on if that one's worker has had more than its share. */
int32_t policy_spread(struct policy *policy, const struct prefix_keys *keys, int partitions, int workers);
