/* The routing policy: a cost function over load and prefix match. It does no I/O. */
#pragma once

#include <stdint.h>

#include "fleet/routing/load_report.h"
#include "protocol/prefix_keys.h"

enum {
    POPULARITY_SLOTS = 4096,
    NO_WORKER = -1,
    SPREAD_CLASSES = 1024,
};

/* What share of a model's recent jobs had each prefix key: exponentially decaying counts in a direct-mapped
 * table. A zeroed one has seen no job. */
struct popularity {
    int64_t jobs;
    double total;
    double least_total;
    double decay;
    struct popularity_slot {
        uint64_t key;
        int64_t job; /* as of which `weight` holds */
        double weight;
    } slots[POPULARITY_SLOTS];
};

/* What a router remembers for one model. A zeroed one is new. */
struct policy {
    struct popularity popularity;
    uint32_t turn;
    double recent[SPREAD_CLASSES]; /* jobs that policy_spread gave to each worker */
};

struct candidate {
    const char *id;
    struct load_report report; /* with its charges added */
    bool lacks_adapter;        /* of the job at hand */
    uint8_t *depths; /* for each job of a lookup, how many of its keys the worker has or was promised */
};

/* One job of a lookup. */
struct query {
    const struct prefix_keys *keys;
    enum priority priority;
    size_t index; /* in `depths` */
    int current;  /* the candidate where it is queued, or NO_WORKER for a new job */
    int64_t waited_ms;
};

/* The candidate where the job costs least, or NO_WORKER. A queued job moves only to one with a free slot.
 *
 * The cost is the time to work off the candidate's load and the job's uncached tokens. Uncached tokens count
 * several times, since they also delay later jobs and evict other prefixes. But they count very little in a
 * hot prefix, since every later job gains from one more replica of it. */
int policy_choose(struct policy *policy, const struct query *query, const struct candidate *candidates,
                  int count);

/* What the job adds to the candidate's load. */
int64_t policy_load(const struct query *query, const struct candidate *candidate);

/* Chooses a partition knowing only the number of workers, as in consistent hashing with bounded loads. It
 * hashes the job's shortest prefix that is not too hot for one worker, and steps on to the next partition
 * while that one's worker has had more than its share. */
int32_t policy_spread(struct policy *policy, const struct prefix_keys *keys, int partitions, int workers);
