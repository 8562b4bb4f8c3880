#include "fleet/routing/routing.h"

#include <string.h>

#include "base/memory.h"
#include "fleet/block_index.h"
#include "fleet/routing/cached_prefixes.h"
#include "fleet/routing/routing_table.h"

enum {
    MAX_LOOKUP_JOBS = 32,
    MAX_LOOKUP_PROBES = 512,  /* jobs times workers: Redis serves no one else while a script runs */
    PARTITION_TURN_JOBS = 16, /* the fewest, for each worker, before its next partition is used */
    REPORT_TICK_MS = 100,
    TICKS_PER_RENEWAL = 10,
};

struct model_state {
    struct policy policy;
    int workers; /* in the last lookup */
    size_t partition_turn;
    size_t jobs_in_turn;
};

/* One lookup is in flight at a time, so each sees the charges of the one before. */
struct lookup {
    const char *model;
    struct placement *placements[MAX_LOOKUP_JOBS]; /* NULL once forgotten or answered */
    size_t count;                                  /* 0 when none is in flight */
    bool overdue;
};

struct routing {
    struct routing_settings settings;
    struct event_base *loop;
    struct redis *redis; /* or NULL */
    struct map models;
    TAILQ_HEAD(, placement) queue;
    struct lookup lookup;
    struct watch *lookup_timer;
    struct watch *deadline_timer;
    size_t own_partitions;
    int64_t routed[ROUTED_COUNT];

    /* What this worker publishes, if there is a Redis. */
    struct cached_prefixes cached;
    struct block_index *cached_index;
    struct watch *report_timer;
    int ticks;
    int64_t activity; /* as of the last report that was written */
    bool has_left;
};

static struct model_state *state_of(struct routing *routing, const char *model) {
    struct model_state *state = map_get(&routing->models, model, strlen(model));
    if (!state) {
        state = memory_new(1, sizeof *state);
        map_put(&routing->models, model, strlen(model), state);
    }
    return state;
}

void routing_forget(struct routing *routing, struct placement *placement) {
    if (placement->in_lookup) {
        *placement->in_lookup = NULL;
        placement->in_lookup = NULL;
    } else if (placement->pending) {
        TAILQ_REMOVE(&routing->queue, placement, in_queue);
    }
    placement->pending = false;
}

static void answer(struct routing *routing, struct placement *placement, int32_t partition, int64_t load) {
    routing_forget(routing, placement);
    placement->partition = partition;
    placement->load = load;
    watch_schedule(placement->on_answer, 0);
}

static const char *find_needed_adapter(const struct registry *registry, const struct placement *placement) {
    if (!registry || !placement->adapter) {
        return NULL;
    }
    const struct registry_name *model = registry_find(registry, placement->model);
    const struct registry_name *adapter = registry_find(registry, placement->adapter);
    return model && adapter && registry_any_partition_has(model, placement->priority, adapter->text)
               ? adapter->text
               : NULL;
}

static bool lacks_adapter(const struct routing *routing, const struct placement *placement,
                          int32_t partition) {
    return placement->needed_adapter &&
           !registry_partition_has(registry_find(routing->settings.registry, placement->model),
                                   placement->priority, partition, placement->needed_adapter);
}

/* Routes without Redis. Partitions are assigned evenly, so this worker's share of them tells how many workers
 * there are. */
static void answer_blindly(struct routing *routing, struct placement *placement) {
    struct policy *policy = &state_of(routing, placement->model)->policy;
    int partitions = placement->partition_count;
    int own = MAX((int)routing->own_partitions, 1);
    int32_t partition = NO_PARTITION;
    if (routing->settings.mode == ROUTING_ROUND_ROBIN) {
        partition = (int32_t)(policy->turn++ % partitions);
    } else if (!placement->moving) {
        partition = policy_spread(policy, &placement->keys, partitions, (partitions + own / 2) / own);
    }
    for (int i = 0; i < partitions && !placement->moving && lacks_adapter(routing, placement, partition);
         i++) {
        partition = (partition + 1) % partitions;
    }
    routing->routed[ROUTED_BLINDLY] += !placement->moving;
    answer(routing, placement, partition, placement->keys.tokens + JOB_LOAD);
}

static void answer_lookup_blindly(struct routing *routing) {
    for (size_t i = 0; i < routing->lookup.count; i++) {
        if (routing->lookup.placements[i]) {
            answer_blindly(routing, routing->lookup.placements[i]);
        }
    }
}

static int find_self(const struct routing *routing, const struct candidate *candidates, int count) {
    for (int i = 0; i < count; i++) {
        if (strcmp(candidates[i].id, routing->settings.worker) == 0) {
            return i;
        }
    }
    return NO_WORKER;
}

/* The lookup's later jobs must see this one as the next lookup would. */
static void charge(const struct lookup *lookup, const struct query *query, struct candidate *chosen) {
    load_report_charge(&chosen->report, query->priority, policy_load(query, chosen));
    for (size_t i = query->index + 1; i < lookup->count; i++) {
        if (lookup->placements[i]) {
            int common = prefix_keys_common(query->keys, &lookup->placements[i]->keys);
            chosen->depths[i] = MAX(chosen->depths[i], common);
        }
    }
}

static void uncharge(struct routing *routing, const struct query *query, struct candidate *current) {
    load_report_charge(&current->report, query->priority, -policy_load(query, current));
    struct redis_command command = {0};
    struct routing_table table = {routing->settings.namespace, routing->lookup.model};
    routing_table_retract_promise(&command, table, current->id, query->keys);
    redis_send(routing->redis, &command, NULL, NULL);
}

static int32_t partition_in_turn(const struct model_state *state, const struct candidate *candidate,
                                 enum priority priority) {
    const struct priority_load *queue = &candidate->report.priorities[priority];
    return queue->partition_count > 0 ? queue->partitions[state->partition_turn % queue->partition_count]
                                      : NO_PARTITION;
}

static void place(struct routing *routing, struct redis_command *charges, size_t index,
                  struct candidate *candidates, int count) {
    struct placement *placement = routing->lookup.placements[index];
    struct model_state *state = state_of(routing, placement->model);
    struct query query = {&placement->keys, placement->priority, index, NO_WORKER, placement->waited_ms};
    if (placement->moving) {
        query.current = find_self(routing, candidates, count);
    }
    for (int i = 0; i < count; i++) {
        candidates[i].lacks_adapter =
            lacks_adapter(routing, placement, partition_in_turn(state, &candidates[i], query.priority));
    }
    bool placeable = !placement->moving || query.current != NO_WORKER;
    int chosen = placeable ? policy_choose(&state->policy, &query, candidates, count) : NO_WORKER;
    if (chosen == NO_WORKER || chosen == query.current) {
        answer_blindly(routing, placement);
        return;
    }
    int32_t partition = partition_in_turn(state, &candidates[chosen], query.priority);
    int64_t load = policy_load(&query, &candidates[chosen]);
    routing->routed[candidates[chosen].depths[index] > 0 ? ROUTED_BY_CACHE : ROUTED_BY_LOAD] +=
        !placement->moving;
    routing_table_add_charge(charges, &query, &candidates[chosen]);
    charge(&routing->lookup, &query, &candidates[chosen]);
    if (placement->moving) {
        uncharge(routing, &query, &candidates[query.current]);
    }
    /* The load report and our metadata may disagree about the topic's partition count. */
    answer(routing, placement, partition % placement->partition_count, load);
}

/* A worker's partitions are used round-robin. That advances only between lookups, so that jobs which came
 * together cost one produce request, one fetch and one commit. */
static void count_turn(struct model_state *state, size_t jobs) {
    state->jobs_in_turn += jobs;
    if (state->jobs_in_turn >= (size_t)state->workers * PARTITION_TURN_JOBS) {
        state->jobs_in_turn = 0;
        state->partition_turn++;
    }
}

static void place_all(struct routing *routing, const redisReply *reply) {
    struct lookup *lookup = &routing->lookup;
    int count;
    struct candidate *candidates = routing_table_read_lookup(&count, reply, lookup->count);
    struct model_state *state = state_of(routing, lookup->model);
    state->workers = count;
    struct redis_command charges = {0};
    routing_table_begin_charges(&charges, (struct routing_table){routing->settings.namespace, lookup->model});
    for (size_t i = 0; i < lookup->count; i++) {
        if (lookup->placements[i]) {
            place(routing, &charges, i, candidates, count);
        }
    }
    count_turn(state, lookup->count);
    redis_send(routing->redis, &charges, NULL, NULL);
    routing_table_free_candidates(candidates, count);
}

static void on_lookup_reply(void *context, const redisReply *reply) {
    struct routing *routing = context;
    if (reply) {
        place_all(routing, reply);
    }
    answer_lookup_blindly(routing);
    routing->lookup = (struct lookup){0};
    watch_free(routing->deadline_timer);
    routing->deadline_timer = NULL;
    watch_schedule(routing->lookup_timer, 0);
}

/* Until the late reply comes, no job waits for Redis. */
static void on_deadline(void *context) {
    struct routing *routing = context;
    routing->lookup.overdue = true;
    answer_lookup_blindly(routing);
    while (!TAILQ_EMPTY(&routing->queue)) {
        answer_blindly(routing, TAILQ_FIRST(&routing->queue));
    }
}

static void start_lookup(void *context) {
    struct routing *routing = context;
    struct lookup *lookup = &routing->lookup;
    struct placement *placement = TAILQ_FIRST(&routing->queue);
    if (lookup->count > 0 || !placement) {
        return;
    }
    lookup->model = placement->model;
    size_t most =
        MIN(MAX_LOOKUP_JOBS, 1 + MAX_LOOKUP_PROBES / (1 + state_of(routing, lookup->model)->workers));
    struct redis_command command = {0};
    routing_table_begin_lookup(&command, (struct routing_table){routing->settings.namespace, lookup->model});
    while (placement && lookup->count < most) {
        struct placement *next = TAILQ_NEXT(placement, in_queue);
        if (strcmp(placement->model, lookup->model) == 0) {
            TAILQ_REMOVE(&routing->queue, placement, in_queue);
            placement->in_lookup = &lookup->placements[lookup->count++];
            *placement->in_lookup = placement;
            routing_table_add_keys(&command, &placement->keys, 0);
        }
        placement = next;
    }
    if (redis_send(routing->redis, &command, on_lookup_reply, routing)) {
        routing->deadline_timer = watch_timer(routing->loop, on_deadline, routing);
        watch_schedule(routing->deadline_timer, routing->settings.deadline_ms);
    } else {
        on_lookup_reply(routing, NULL);
    }
}

void routing_ask(struct routing *routing, struct placement *placement, const struct job_body *body) {
    placement->needed_adapter = find_needed_adapter(routing->settings.registry, placement);
    if (routing->settings.mode == ROUTING_KV) {
        prefix_keys_read(&placement->keys, body, placement->adapter);
    }
    if (!routing->redis || routing->lookup.overdue) {
        answer_blindly(routing, placement);
        return;
    }
    placement->pending = true;
    TAILQ_INSERT_TAIL(&routing->queue, placement, in_queue);
    watch_schedule(routing->lookup_timer, 0);
}

/* ---- Publishing this worker's load report and cached prefixes ---- */

static void send_report(struct routing *routing, const struct load_report *report) {
    struct routing_table table = {routing->settings.namespace, routing->settings.model};
    struct redis_command command = {0};
    routing_table_write_report(&command, table, routing->settings.worker, report);
    redis_send(routing->redis, &command, NULL, NULL);
}

static void write_report(struct routing *routing, bool always) {
    struct load_report report = {0};
    int64_t activity = routing->settings.read_load(routing->settings.context, &report);
    if (!routing->has_left && (always || activity != routing->activity)) {
        routing->activity = activity;
        send_report(routing, &report);
    }
    load_report_free(&report);
}

static void on_report_tick(void *argument) {
    struct routing *routing = argument;
    routing->ticks = (routing->ticks + 1) % TICKS_PER_RENEWAL;
    write_report(routing, routing->ticks == 0);
    if (routing->ticks == 0) {
        block_index_renew(routing->cached_index);
    }
}

static void on_prefix_change(void *index, const struct cache_event *event) {
    block_index_note(index, event, 1);
}

static void start_reporting(struct routing *routing) {
    char *key = routing_table_prefixes_key(routing->settings.namespace, routing->settings.worker);
    routing->cached_index = block_index_new(routing->loop, routing->redis, key);
    routing->cached =
        (struct cached_prefixes){.on_change = on_prefix_change, .context = routing->cached_index};
    routing->report_timer = watch_interval(routing->loop, REPORT_TICK_MS, on_report_tick, routing);
    free(key);
}

/* After a reconnect, Redis may have lost what was written. */
static void on_connection_change(void *context, bool is_up) {
    struct routing *routing = context;
    if (is_up) {
        block_index_distrust(routing->cached_index);
        block_index_renew(routing->cached_index);
        write_report(routing, true);
    }
}

struct routing *routing_new(struct event_base *loop, const struct routing_settings *settings,
                            struct error *error) {
    struct routing *routing = memory_new(1, sizeof *routing);
    routing->settings = *settings;
    routing->loop = loop;
    TAILQ_INIT(&routing->queue);
    if (settings->redis && settings->mode == ROUTING_KV) {
        routing->redis = redis_new(loop, settings->redis, on_connection_change, routing, error);
        if (!routing->redis) {
            free(routing);
            return NULL;
        }
        routing->lookup_timer = watch_timer(loop, start_lookup, routing);
        start_reporting(routing);
    }
    return routing;
}

void routing_free(struct routing *routing) {
    if (routing->redis) {
        redis_free(routing->redis); /* first, since its pending replies point to the index */
        watch_free(routing->report_timer);
        cached_prefixes_free(&routing->cached);
        block_index_free(routing->cached_index);
    }
    watch_free(routing->lookup_timer);
    watch_free(routing->deadline_timer);
    map_free(&routing->models, free);
    free(routing);
}

bool routing_sees_fleet(const struct routing *routing) {
    return routing->redis;
}

int64_t routing_count(const struct routing *routing, enum routed how) {
    return routing->routed[how];
}

void routing_note_cache(struct routing *routing, const struct cache_event *events, size_t count) {
    if (routing->redis) {
        cached_prefixes_note_cache(&routing->cached, events, count);
    }
}

void routing_note_prompt(struct routing *routing, const struct job_body *body, const char *adapter,
                         const struct digest *block_hashes, size_t block_count) {
    if (routing->redis && block_count > 0) {
        struct prefix_keys keys;
        prefix_keys_read(&keys, body, adapter);
        cached_prefixes_add(&routing->cached, &keys, block_hashes, block_count);
    }
}

void routing_refresh(struct routing *routing) {
    struct load_report report = {0};
    routing->settings.read_load(routing->settings.context, &report);
    routing->own_partitions = report.priorities[PRIORITY_INTERACTIVE].partition_count;
    if (routing->settings.on_refresh) {
        routing->settings.on_refresh(routing->settings.context, &report);
    }
    load_report_free(&report);
    if (routing->redis) {
        write_report(routing, true);
    }
}

void routing_leave(struct routing *routing) {
    if (routing->redis) {
        routing->has_left = true;
        send_report(routing, NULL);
        block_index_withdraw(routing->cached_index);
    }
}
