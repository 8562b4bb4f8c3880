#include "model/mapped_weights.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/log.h"
#include "model/loader.h"

bool mapped_weights_remain(const struct mapped_weights *mapped_weights) {
    return mapped_weights->next < mapped_weights->plan.count;
}

static void find_next(struct mapped_weights *mapped_weights) {
    while (mapped_weights_remain(mapped_weights) &&
           !mapped_weights->plan.items[mapped_weights->next].is_mapped) {
        mapped_weights->next++;
    }
}

void mapped_weights_open(struct mapped_weights *mapped_weights, struct weight_plan *plan,
                         struct backend *backend) {
    *mapped_weights = (struct mapped_weights){backend, *plan, .since_ms = clock_monotonic_ms()};
    *plan = (struct weight_plan){0};
    find_next(mapped_weights);
    if (!mapped_weights_remain(mapped_weights)) {
        mapped_weights_close(mapped_weights);
    }
}

void mapped_weights_close(struct mapped_weights *mapped_weights) {
    weight_plan_free(&mapped_weights->plan);
    *mapped_weights = (struct mapped_weights){0};
}

bool mapped_weights_check_files(const struct mapped_weights *mapped_weights, struct error *error) {
    return !mapped_weights->plan.shards || shards_check_unchanged(mapped_weights->plan.shards, error);
}

/* Releasing after every piece keeps a large matrix from being in memory twice. */
static void pack_piece(struct mapped_weights *mapped_weights) {
    const struct planned_weight *item = &mapped_weights->plan.items[mapped_weights->next];
    if (mapped_weights->backend->ops->pack_mapped(mapped_weights->backend, *item->mapping.destination)) {
        mapped_weights->next++;
        find_next(mapped_weights);
    }
    loader_release(item);
}

/* The first check comes before a truncated file is read, and the second before what was read is trusted. */
bool mapped_weights_pack(struct mapped_weights *mapped_weights, int64_t duration_us, struct error *error) {
    if (!mapped_weights_remain(mapped_weights)) {
        return true;
    }
    if (!mapped_weights_check_files(mapped_weights, error)) {
        return false;
    }
    int64_t end_us = clock_monotonic_us() + duration_us;
    for (bool has_time = duration_us > 0; has_time && mapped_weights_remain(mapped_weights);) {
        pack_piece(mapped_weights);
        has_time = clock_monotonic_us() < end_us;
    }
    if (!mapped_weights_check_files(mapped_weights, error)) {
        return false;
    }
    if (!mapped_weights_remain(mapped_weights)) {
        log_info("packed the weights %" PRId64 " ms after loading, and closed their files",
                 clock_monotonic_ms() - mapped_weights->since_ms);
        mapped_weights_close(mapped_weights);
    }
    return true;
}
