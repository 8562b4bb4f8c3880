#include "fleet/routing/policy.h"

#include <math.h>

#include "base/memory.h"

enum {
    JOBS_PER_WORKER = 8,
    FEWEST_JOBS_PER_WORKER = 4, /* so that the first jobs' prefixes are not taken for all the traffic */
};

static const double MISS_PENALTY = 4;
static const double HOT_MISS_WEIGHT = 1.0 / 16;
static const double HOT_MARGIN = 0.2;   /* in workers: demand beyond what a prefix's holders can serve */
static const double WAIT_WEIGHT = 0.25; /* seconds of cost for staying, for each second already waited */
static const double SPEED_NOISE = 1.6;
static const double SPREAD_MARGIN = 1.4;
static const double SPREAD_SLACK_JOBS = 3;
static const double SPREAD_JOBS_PER_WORKER = 32;

static double weight_now(const struct popularity *popularity, const struct popularity_slot *slot) {
    return slot->weight * pow(popularity->decay, (double)(popularity->jobs - slot->job));
}

/* The more workers, the more jobs it takes to tell one worker's share. */
static void popularity_note(struct popularity *popularity, const struct prefix_keys *keys, int workers) {
    popularity->decay = 1 - 1.0 / (JOBS_PER_WORKER * MAX(workers, 2));
    popularity->least_total = FEWEST_JOBS_PER_WORKER * workers;
    popularity->jobs++;
    popularity->total = popularity->total * popularity->decay + 1;
    for (int i = 0; i < keys->count; i++) {
        struct popularity_slot *slot = &popularity->slots[keys->keys[i] % POPULARITY_SLOTS];
        double weight = weight_now(popularity, slot);
        /* A key that is seen once does not push out one that is seen often. */
        if (slot->key == keys->keys[i] || weight < 2) {
            weight = slot->key == keys->keys[i] ? weight : 0;
            *slot = (struct popularity_slot){keys->keys[i], popularity->jobs, weight + 1};
        }
    }
}

static double popularity_share(const struct popularity *popularity, uint64_t key) {
    const struct popularity_slot *slot = &popularity->slots[key % POPULARITY_SLOTS];
    return slot->key == key ? weight_now(popularity, slot) / fmax(popularity->total, popularity->least_total)
                            : 0;
}

static bool can_take(const struct query *query, const struct candidate *candidates, int index) {
    const struct priority_load *queue = &candidates[index].report.priorities[query->priority];
    bool accepts_it =
        !candidates[index].lacks_adapter && (query->current == NO_WORKER || queue->free_slots > 0);
    return queue->partition_count > 0 && (index == query->current || accepts_it);
}

/* The length of the job's hot prefix: one that is in more demand than the workers that cache it can serve. */
static int hot_tokens(const struct policy *policy, const struct query *query,
                      const struct candidate *candidates, int count) {
    int at_depth[MAX_PREFIX_KEYS + 1] = {0};
    for (int i = 0; i < count; i++) {
        at_depth[candidates[i].depths[query->index]]++;
    }
    int holders = 0;
    for (int depth = query->keys->count; depth > 0; depth--) {
        holders += at_depth[depth];
        double share = popularity_share(&policy->popularity, query->keys->keys[depth - 1]);
        if (holders > 0 && share * count > holders + HOT_MARGIN) {
            return prefix_keys_tokens(depth);
        }
    }
    return 0;
}

/* A worker that has not been timed is taken to be average. */
static double usual_speed(const struct candidate *candidates, int count) {
    double sum = 0;
    int known = 0;
    for (int i = 0; i < count; i++) {
        sum += candidates[i].report.rows_per_s;
        known += candidates[i].report.rows_per_s > 0;
    }
    return known > 0 ? sum / known : 1000;
}

/* Equal workers on shared cores measure speeds this far apart, so only a larger difference counts. */
static double speed_of(const struct candidate *candidate, double usual) {
    double measured = candidate->report.rows_per_s;
    bool differs = measured > usual * SPEED_NOISE || (measured > 0 && measured < usual / SPEED_NOISE);
    return differs ? measured : usual;
}

int64_t policy_load(const struct query *query, const struct candidate *candidate) {
    return query->keys->tokens - prefix_keys_tokens(candidate->depths[query->index]) + JOB_LOAD;
}

/* The job's own wait at the candidate's speed, plus what its cache miss costs other jobs at the average
 * speed. */
static double cost_s(const struct query *query, const struct candidate *candidates, int index, int hot,
                     double usual) {
    const struct candidate *candidate = &candidates[index];
    int cached = prefix_keys_tokens(candidate->depths[query->index]);
    int missed = query->keys->tokens - MAX(cached, hot);
    double work = JOB_LOAD + missed + HOT_MISS_WEIGHT * MAX(hot - cached, 0);
    for (enum priority priority = 0; priority <= query->priority; priority++) {
        work += candidate->report.priorities[priority].load; /* of its own or a higher priority */
    }
    double waited_s = 0;
    if (index == query->current) {
        work -= policy_load(query, candidate); /* its load already includes the job */
        waited_s = WAIT_WEIGHT * query->waited_ms / 1000;
    }
    return work / speed_of(candidate, usual) + MISS_PENALTY * missed / usual + waited_s;
}

int policy_choose(struct policy *policy, const struct query *query, const struct candidate *candidates,
                  int count) {
    if (query->current == NO_WORKER) {
        popularity_note(&policy->popularity, query->keys, count);
    }
    int hot = hot_tokens(policy, query, candidates, count);
    double usual = usual_speed(candidates, count);
    int best = NO_WORKER;
    double best_s = INFINITY;
    policy->turn++; /* ties are broken round-robin */
    for (int step = 0; step < count; step++) {
        int i = (int)((policy->turn + step) % count);
        double seconds = can_take(query, candidates, i) ? cost_s(query, candidates, i, hot, usual) : INFINITY;
        if (seconds < best_s) {
            best_s = seconds;
            best = i;
        }
    }
    return best;
}

/* Partitions are assigned round-robin, so `partition % workers` identifies a worker. */
int32_t policy_spread(struct policy *policy, const struct prefix_keys *keys, int partitions, int workers) {
    workers = MAX(1, MIN(workers, MIN(partitions, SPREAD_CLASSES)));
    popularity_note(&policy->popularity, keys, workers);
    int depth = 0;
    while (depth < keys->count &&
           popularity_share(&policy->popularity, keys->keys[depth]) * workers > 1 + HOT_MARGIN) {
        depth++;
    }
    int32_t partition = (int32_t)((depth < keys->count ? keys->keys[depth] : policy->turn++) % partitions);

    double total = 0;
    for (int i = 0; i < workers; i++) {
        policy->recent[i] *= 1 - 1 / (SPREAD_JOBS_PER_WORKER * workers);
        total += policy->recent[i];
    }
    while (policy->recent[partition % workers] > SPREAD_MARGIN * total / workers + SPREAD_SLACK_JOBS) {
        partition = (partition + 1) % partitions;
    }
    policy->recent[partition % workers]++;
    return partition;
}
