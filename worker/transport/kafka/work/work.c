#include "transport/kafka/work/work.h"

#include "base/clock.h"
#include "base/memory.h"
#include "engine/named_adapters.h"
#include "transport/kafka/work/claims.h"
#include "transport/kafka/work/dispatch.h"
#include "transport/kafka/work/mover.h"
#include "transport/kafka/work/queue_stats.h"

enum {
    EXPIRY_CHECK_MS = 50,
    TAKEOVER_PRECEDENCE_MS = 5000, /* after which a slow takeover holds up no other job */
};

/* The prefetch queues are small: a worker has many partitions, and consumes only as fast as its engine
 * runs. */
/* clang-format off */
static const char *const QUEUE_SIZES[] = {
    "queued.min.messages", "128",
    "queued.max.messages.kbytes", "256",
    "max.partition.fetch.bytes", "32768",
    NULL,
};
/* clang-format on */

struct work {
    struct runs runs;
    struct group *group;
    struct partition_list partitions;
    struct mover *mover;
    int slots;
    struct watch *expiry_timer;
    int64_t activity;
    int64_t assigned_ms;
    bool has_new_cancels;
};

/* Events only schedule this function, which looks at the whole state and takes every step that is
 * possible. */
static void advance(void *argument) {
    struct work *work = argument;
    bool inheriting = false;
    bool has_jobs = false;
    int claimed_count = 0;
    struct work_partition *partition;
    LIST_FOREACH (partition, &work->partitions, in_work) {
        if (!work_partition_read(partition)) {
            watch_schedule(work->runs.advance_timer, 0);
        }
        has_jobs |= partition->claimed_count + partition->queued_count > 0;
        work_partition_advance(partition);
        claimed_count += partition->claimed_count;
        inheriting |= work_partition_is_inheriting(partition);
    }
    if (!inheriting) {
        takeover_start(work->runs.takeover);
    }
    /* Streams that are being taken over get their slots in the engine before newer jobs do. */
    bool taking_over = clock_monotonic_ms() - work->assigned_ms < TAKEOVER_PRECEDENCE_MS;
    claims_park(&work->runs);
    if (!taking_over || !inheriting) {
        dispatch_runs(&work->runs, taking_over && claimed_count > work->slots);
        claims_fill(&work->runs, &work->partitions, work->slots);
    }
    if (has_jobs || inheriting) {
        work->activity++;
        watch_schedule(work->expiry_timer, EXPIRY_CHECK_MS);
        mover_wake(work->mover);
    }
    if (work->runs.partitions_changed && work->runs.routing) {
        work->runs.partitions_changed = false;
        routing_refresh(work->runs.routing);
    }
}

static void check_run(const struct work *work, struct run *run) {
    if (work->has_new_cancels) {
        run_check_cancel(run);
    }
    run_check_expiry(run);
}

static void check_expiry(void *argument) {
    struct work *work = argument;
    struct run *run;
    TAILQ_FOREACH (run, &work->runs.claimed, in_claimed) {
        check_run(work, run);
    }
    struct work_partition *partition;
    LIST_FOREACH (partition, &work->partitions, in_work) {
        TAILQ_FOREACH (run, &partition->queued, in_partition) {
            check_run(work, run);
        }
    }
    work->has_new_cancels = false;
    advance(work);
}

static void *on_acquired(void *context, struct group_partition *handle, int64_t offset, const json_t *state) {
    struct work *work = context;
    struct work_partition *partition = work_partition_new(&work->runs, handle, offset, state);
    LIST_INSERT_HEAD(&work->partitions, partition, in_work);
    work->runs.partitions_changed = true;
    work->assigned_ms = clock_monotonic_ms();
    return partition;
}

static void on_removed(void *partition, int64_t first, int64_t end) {
    work_partition_note_removal(partition, first, end);
}

static void on_replaced(void *partition, int64_t unread) {
    work_partition_replace(partition, unread);
}

static json_t *describe(void *partition, int64_t *offset) {
    return work_partition_describe(partition, offset);
}

static bool is_idle(const void *partition) {
    return work_partition_is_idle(partition);
}

static bool drain(void *owner) {
    struct work_partition *partition = owner;
    bool was_draining = partition->draining;
    bool is_drained = work_partition_drain(partition);
    partition->runs->partitions_changed |= partition->draining != was_draining;
    return is_drained;
}

static void on_committed(void *partition) {
    work_partition_note_commit(partition);
}

static void on_leaving(void *owner) {
    struct work_partition *partition = owner;
    partition->runs->partitions_changed = true;
    work_partition_hand_over(partition);
}

static bool is_flushed(const void *partition) {
    return work_partition_is_flushed(partition);
}

static void on_released(void *owner) {
    struct work_partition *partition = owner;
    LIST_REMOVE(partition, in_work);
    work_partition_free(partition);
}

static const struct group_handler HANDLER = {
    .on_acquired = on_acquired,
    .on_records = advance,
    .on_removed = on_removed,
    .on_replaced = on_replaced,
    .describe = describe,
    .on_committed = on_committed,
    .is_idle = is_idle,
    .drain = drain,
    .on_leaving = on_leaving,
    .is_flushed = is_flushed,
    .on_released = on_released,
};

static void set_up_runs(struct work *work, const struct kafka_link *link,
                        const struct work_settings *settings) {
    struct runs *runs = &work->runs;
    TAILQ_INIT(&runs->claimed);
    runs->service = settings->service;
    runs->routing = settings->routing;
    runs->cancels = settings->cancels;
    runs->topics = work_topics_of(link->settings->namespace, settings->model);
    runs->retired = !settings->service;
    runs->advance_timer = watch_timer(link->loop, advance, work);
    runs->streams = (struct streams){
        .link = link,
        .model = settings->model,
        .tokenizer = settings->tokenizer,
        .info = settings->info,
        .registry = settings->registry,
        .interval_ms = settings->stream_interval_ms,
        .on_delivery = runs->advance_timer,
        .flush_timer = watch_timer(link->loop, streams_flush, &runs->streams),
    };
    if (settings->service) {
        struct fingerprints *fingerprints = &runs->streams.fingerprints;
        struct digest tokenizer = tokenizer_fingerprint(settings->tokenizer);
        digest_format(fingerprints->tokenizer, &tokenizer);
        digest_format(fingerprints->weights, &settings->info->fingerprint);
        digest_format(fingerprints->checkpoint, &settings->info->checkpoint);
        digest_format(fingerprints->arithmetic, &settings->info->arithmetic);
        registry_profile_digest(fingerprints->profile, service_profile(settings->service));
        work->slots = settings->info->limits.spans;
    }
}

/* Equal among workers that can continue each other's streams. Empty for one that has no model. */
static char *model_tag(const struct streams *streams) {
    if (!streams->info) {
        return memory_copy_text("");
    }
    struct digester *digester = digester_new();
    digester_add_field(digester, "checkpoint", streams->fingerprints.checkpoint, DIGEST_TEXT_SIZE);
    digester_add_field(digester, "tokenizer", streams->fingerprints.tokenizer, DIGEST_TEXT_SIZE);
    for (int adapter = 1; adapter <= named_adapter_count(streams->info); adapter++) {
        digester_add_field(digester, "adapter", named_adapter_digest(streams->info, adapter), DIGEST_BYTES);
    }
    struct digest digest = digester_finish(digester);
    digester_free(digester);
    char *tag = memory_new(DIGEST_TEXT_SIZE, 1);
    digest_format(tag, &digest);
    return tag;
}

struct work *work_new(const struct kafka_link *link, const struct work_settings *settings,
                      struct error *error) {
    struct work *work = memory_new(1, sizeof *work);
    struct runs *runs = &work->runs;
    set_up_runs(work, link, settings);
    work->expiry_timer = watch_timer(link->loop, check_expiry, work);
    work->mover = mover_new(runs, &work->partitions);
    runs->takeover = takeover_new(link, runs->advance_timer, error);
    if (runs->takeover) {
        char *tag = model_tag(&runs->streams);
        struct group_settings wanted = {
            .name = runs->topics.names[0],
            .topics = runs->topics.names,
            .topic_count = PRIORITY_COUNT,
            .tag = tag,
            .properties = QUEUE_SIZES,
            .handler = &HANDLER,
            .context = work,
        };
        work->group = group_new(link, &wanted, error);
        free(tag);
    }
    if (!work->group) {
        work_free(work);
        return NULL;
    }
    return work;
}

struct group *work_group(const struct work *work) {
    return work->group;
}

void work_check_cancels(struct work *work) {
    work->has_new_cancels = true;
    watch_schedule(work->expiry_timer, 0);
}

void work_set_retired(struct work *work, bool retired) {
    work->runs.retired = retired;
}

struct work_status work_status(const struct work *work) {
    return queue_stats_status(&work->runs, &work->partitions);
}

int64_t work_read_load(const struct work *work, struct load_report *load_report) {
    queue_stats_report_load(load_report, &work->runs, &work->partitions, work->slots);
    return work->activity;
}

void work_free(struct work *work) {
    if (work->group) {
        group_free(work->group);
    }
    if (work->runs.takeover) {
        takeover_free(work->runs.takeover);
    }
    mover_free(work->mover);
    work_topics_free(&work->runs.topics);
    watch_free(work->runs.streams.flush_timer);
    watch_free(work->runs.advance_timer);
    watch_free(work->expiry_timer);
    free(work->runs.blocked);
    free(work);
}
