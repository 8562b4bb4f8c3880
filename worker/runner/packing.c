#include "runner/packing.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/log.h"
#include "model/loader.h"

enum {
    PIECE_US = 1000
};

bool packing_is_done(const struct packing *packing) {
    return packing->next == packing->plan.count;
}

/* A step reads only its own tokens' rows of a table, so the system's page cache may keep just those. */
static bool stays_mapped(const struct planned_weight *item) {
    return item->is_mapped && item->mapping.kind == WEIGHT_TABLE;
}

static void find_next(struct packing *packing) {
    for (; !packing_is_done(packing); packing->next++) {
        const struct planned_weight *item = &packing->plan.items[packing->next];
        if (stays_mapped(item)) {
            packing->keeps_files = true;
            loader_release(item);
        } else if (item->is_mapped) {
            return;
        }
    }
}

static void finish(struct packing *packing) {
    if (!packing->keeps_files) {
        packing_close(packing);
    }
}

void packing_begin(struct packing *packing, struct backend *backend) {
    packing->backend = backend;
    packing->since_ms = clock_monotonic_ms();
    find_next(packing);
    if (packing_is_done(packing)) {
        finish(packing);
    }
}

void packing_close(struct packing *packing) {
    weight_plan_free(&packing->plan);
    *packing = (struct packing){0};
}

bool packing_check_files(const struct packing *packing, struct error *error) {
    return !packing->plan.shards || shards_check_unchanged(packing->plan.shards, error);
}

/* Releasing every few megabytes keeps a large matrix from being in memory twice. */
static void pack_some(struct packing *packing) {
    const struct planned_weight *item = &packing->plan.items[packing->next];
    if (packing->backend->ops->pack_mapped(packing->backend, *item->mapping.destination)) {
        packing->next++;
        find_next(packing);
    }
    loader_release(item);
}

/* The first check comes before a truncated file is read, and the second before what was read is trusted. */
static bool pack_for(struct packing *packing, int64_t duration_us, struct error *error) {
    packing->earned_us = 0;
    if (packing_is_done(packing)) {
        return true;
    }
    if (!packing_check_files(packing, error)) {
        return false;
    }
    int64_t end_us = clock_monotonic_us() + duration_us;
    for (bool has_time = duration_us > 0; has_time && !packing_is_done(packing);) {
        pack_some(packing);
        has_time = clock_monotonic_us() < end_us;
    }
    if (!packing_check_files(packing, error)) {
        return false;
    }
    if (packing_is_done(packing)) {
        log_info("packed the weights %" PRId64 " ms after loading, and %s",
                 clock_monotonic_ms() - packing->since_ms,
                 packing->keeps_files ? "left a table of embeddings in its file" : "closed their files");
        finish(packing);
    }
    return true;
}

bool packing_do_piece(struct packing *packing, struct error *error) {
    return pack_for(packing, PIECE_US, error);
}

bool packing_catch_up(struct packing *packing, struct error *error) {
    return pack_for(packing, packing->earned_us, error);
}
