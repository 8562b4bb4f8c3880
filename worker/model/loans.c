#include "model/loans.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/log.h"
#include "model/loader.h"

bool loans_remain(const struct loans *loans) {
    return loans->next < loans->plan.count;
}

static void find_next(struct loans *loans) {
    while (loans_remain(loans) && !loans->plan.items[loans->next].is_lent) {
        loans->next++;
    }
}

void loans_open(struct loans *loans, struct weight_plan *plan, struct backend *backend) {
    *loans = (struct loans){backend, *plan, .since_ms = clock_monotonic_ms()};
    *plan = (struct weight_plan){0};
    find_next(loans);
    if (!loans_remain(loans)) {
        loans_close(loans);
    }
}

void loans_close(struct loans *loans) {
    weight_plan_free(&loans->plan);
    *loans = (struct loans){0};
}

bool loans_check_files(const struct loans *loans, struct error *error) {
    return !loans->plan.shards || shards_check_unchanged(loans->plan.shards, error);
}

/* Releasing after every piece keeps a large matrix from being in memory twice. */
static void pack_piece(struct loans *loans) {
    const struct planned_weight *item = &loans->plan.items[loans->next];
    if (loans->backend->ops->pack_borrowed(loans->backend, *item->recipe.destination)) {
        loans->next++;
        find_next(loans);
    }
    loader_release(item);
}

/* The first check comes before a truncated file is read, and the second before what was read is trusted. */
bool loans_pack(struct loans *loans, int64_t duration_us, struct error *error) {
    if (!loans_remain(loans)) {
        return true;
    }
    if (!loans_check_files(loans, error)) {
        return false;
    }
    int64_t end_us = clock_monotonic_us() + duration_us;
    for (bool has_time = duration_us > 0; has_time && loans_remain(loans);) {
        pack_piece(loans);
        has_time = clock_monotonic_us() < end_us;
    }
    if (!loans_check_files(loans, error)) {
        return false;
    }
    if (!loans_remain(loans)) {
        log_info("packed the weights %" PRId64 " ms after loading, and closed their files",
                 clock_monotonic_ms() - loans->since_ms);
        loans_close(loans);
    }
    return true;
}
