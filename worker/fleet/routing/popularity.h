/* What share of a model's recent jobs had each prefix key. Approximate, and of fixed size. */
#pragma once

#include <stdint.h>

#include "protocol/prefix_keys.h"

enum {
    POPULARITY_SLOTS = 4096
};

/* A zeroed one has seen no job. Weights decay with each job that is seen. */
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

/* The more workers, the more jobs it takes to tell one worker's share. */
void popularity_note(struct popularity *popularity, const struct prefix_keys *keys, int workers);

/* From 0 to 1. */
double popularity_share(const struct popularity *popularity, uint64_t key);
