#include "fleet/prefill/requester.h"

#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/random_id.h"
#include "fleet/prefill/errand.h"

static struct errand *find_errand(const struct requester *requester, uint64_t ticket) {
    return map_get(&requester->by_ticket, &ticket, sizeof ticket);
}

static struct errand *find_queued(const struct requester *requester, const char *name) {
    return map_get(&requester->queued, name, ERRAND_NAME_LENGTH);
}

/* Starts to follow an errand that fetches this one's next block, unless that is less urgent. */
static bool follow(struct errand *errand) {
    struct errand *leader;
    TAILQ_FOREACH (leader, &errand->requester->errands, in_requester) {
        if (leader->state < ERRAND_QUEUED || leader->job->priority > errand->job->priority) {
            continue;
        }
        int first = MAX(errand->cached_blocks, leader->cached_blocks);
        int end = first;
        while (end < MIN(errand->block_count, leader->block_count) &&
               memcmp(&errand->job->hashes.items[end], &leader->job->hashes.items[end], DIGEST_BYTES) == 0) {
            end++;
        }
        if (end > first) {
            errand->state = ERRAND_FOLLOWING;
            errand->leader = leader;
            errand->shared_blocks = end;
            return true;
        }
    }
    return false;
}

static bool offer(struct errand *errand) {
    char *name = random_id_new("", ERRAND_NAME_LENGTH / 2);
    memcpy(errand->name, name, ERRAND_NAME_LENGTH + 1);
    free(name);
    if (!offers_add(errand->requester->offers, errand->name, errand->job->priority)) {
        return false;
    }
    map_put(&errand->requester->queued, errand->name, ERRAND_NAME_LENGTH, errand);
    errand->queued_ms = clock_monotonic_ms();
    errand_start_waiting(errand, ERRAND_QUEUED);
    return true;
}

static void decide(struct errand *errand, int cached_blocks) {
    const struct requester *requester = errand->requester;
    int uncached_tokens = (int)errand->job->prompt.count - cached_blocks * requester->pool->facts->block_size;
    errand->cached_blocks = cached_blocks;
    bool is_long =
        cached_blocks < errand->block_count && offers_would_take(requester->offers, uncached_tokens);
    if (!is_long || !(follow(errand) || offer(errand))) {
        errand_release(errand);
    }
}

static bool hold_back(void *context, uint64_t ticket, const struct job *job) {
    struct requester *requester = context;
    size_t block_size = requester->pool->facts->block_size;
    size_t block_count = job->texts ? 0 : (job->prompt.count - 1) / block_size;
    if (block_count == 0 || !offers_would_take(requester->offers, (int)job->prompt.count)) {
        return false;
    }
    struct errand *errand = memory_new(1, sizeof *errand);
    errand->requester = requester;
    errand->ticket = ticket;
    errand->job = job;
    errand->chain = (struct tokens){.ids = job->prompt.ids, .count = block_count * block_size};
    errand->block_count = (int)block_count;
    TAILQ_INSERT_TAIL(&requester->errands, errand, in_requester);
    map_put(&requester->by_ticket, &ticket, sizeof ticket, errand);
    errand_count_cached(errand);
    return true;
}

static void on_withdrawn(void *requester, uint64_t ticket) {
    struct errand *errand = find_errand(requester, ticket);
    errand_wake_followers(errand, errand->block_count);
    errand_free(errand);
}

static void on_declined(void *requester, const char *name) {
    struct errand *errand = find_queued(requester, name);
    if (errand) {
        errand_run_here(errand);
    }
}

static void on_gone(void *requester, const char *name) {
    struct errand *errand = find_queued(requester, name);
    if (errand) {
        watch_schedule(errand->timeout, HANDSHAKE_TIMEOUT_MS);
    }
}

static struct errand *first_queued(const struct requester *requester) {
    struct errand *errand = TAILQ_FIRST(&requester->errands);
    while (errand && errand->state != ERRAND_QUEUED) {
        errand = TAILQ_NEXT(errand, in_requester);
    }
    return errand;
}

static void on_deserted(void *requester, const char *reason) {
    struct errand *errand;
    while ((errand = first_queued(requester))) {
        errand_give_up(errand, reason);
    }
}

static void on_entered(void *context, struct link *link, const char *name) {
    struct requester *requester = context;
    struct errand *errand = find_queued(requester, name);
    if (errand) {
        errand_receive(errand, link);
    } else {
        link_free(link);
    }
}

static void on_chain_reply(void *requester, struct chain_reply *reply) {
    struct errand *errand = find_errand(requester, reply->ticket);
    if (errand && errand->state == ERRAND_COUNTING) {
        decide(errand, reply->cached_blocks);
    } else if (errand) {
        errand_take_import(errand, reply);
    }
}

struct requester *requester_new(struct prefill_pool *pool, const struct endpoint *endpoint,
                                const struct offer_settings *settings, struct error *error) {
    static const struct offer_listener listener = {on_declined, on_gone, on_deserted};
    struct requester *requester = memory_new(1, sizeof *requester);
    *requester = (struct requester){pool, service_engine(pool->service), settings->timeout_ms};
    TAILQ_INIT(&requester->errands);
    requester->offers = offers_new(pool, settings, &listener, requester, error);
    if (!requester->offers) {
        free(requester);
        return NULL;
    }
    requester->reception = reception_new(pool->loop, endpoint, &pool->credentials, on_entered, requester);
    service_set_partner(pool->service,
                        &(struct service_partner){requester, on_chain_reply, hold_back, on_withdrawn});
    return requester;
}

void requester_free(struct requester *requester) {
    if (!requester) {
        return;
    }
    for (struct errand *errand = TAILQ_FIRST(&requester->errands), *next; errand; errand = next) {
        next = TAILQ_NEXT(errand, in_requester);
        errand_free(errand);
    }
    reception_free(requester->reception);
    offers_free(requester->offers);
    map_free(&requester->by_ticket, NULL);
    map_free(&requester->queued, NULL);
    free(requester);
}
