#include "fleet/routing/popularity.h"

#include <math.h>

#include "base/memory.h"

enum {
    JOBS_PER_WORKER = 8,
    FEWEST_JOBS_PER_WORKER = 4, /* so that the first jobs' prefixes are not taken for all the traffic */
};

static double weight_now(const struct popularity *popularity, const struct popularity_slot *slot) {
    return slot->weight * pow(popularity->decay, (double)(popularity->jobs - slot->job));
}

void popularity_note(struct popularity *popularity, const struct prefix_keys *keys, int workers) {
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

double popularity_share(const struct popularity *popularity, uint64_t key) {
    const struct popularity_slot *slot = &popularity->slots[key % POPULARITY_SLOTS];
    return slot->key == key ? weight_now(popularity, slot) / fmax(popularity->total, popularity->least_total)
                            : 0;
}
