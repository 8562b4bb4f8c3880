#include "transport/kafka/work/work.h"

#include "base/clock.h"
#include "base/memory.h"
#include "engine/named_adapters.h"
#include "transport/kafka/work/admission.h"
#include "transport/kafka/work/mover.h"
#include "transport/kafka/work/work_partition.h"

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
    struct group_handler handler;
    struct group *group;
    struct mover *mover;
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
    LIST_FOREACH (partition, &work->runs.partitions, in_work) {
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
    admission_park(&work->runs);
    if (!taking_over || !inheriting) {
        admission_submit(&work->runs, taking_over && claimed_count > work->runs.slots);
        admission_claim(&work->runs);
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
    LIST_FOREACH (partition, &work->runs.partitions, in_work) {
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
    LIST_INSERT_HEAD(&work->runs.partitions, partition, in_work);
    work->runs.partitions_changed = true;
    work->assigned_ms = clock_monotonic_ms();
    return partition;
}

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
        runs->slots = settings->info->limits.spans;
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
    work->handler = WORK_PARTITION_HANDLER;
    work->handler.on_acquired = on_acquired;
    work->handler.on_records = advance;
    work->expiry_timer = watch_timer(link->loop, check_expiry, work);
    work->mover = mover_new(runs);
    runs->takeover = takeover_new(link, runs->advance_timer, error);
    if (runs->takeover) {
        char *tag = model_tag(&runs->streams);
        struct group_settings group = {
            .name = runs->topics.names[0],
            .topics = runs->topics.names,
            .topic_count = PRIORITY_COUNT,
            .tag = tag,
            .properties = QUEUE_SIZES,
            .handler = &work->handler,
            .context = work,
        };
        work->group = group_new(link, &group, error);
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

/* ---- Queue stats, for metrics and for routers ---- */

struct counts {
    int64_t unfinished; /* including the backlog in Kafka */
    int64_t unstarted;  /* unfinished, and without a first token */
    int64_t queued;     /* unstarted, and not yet submitted to the service */
    int64_t load;
    int64_t oldest_ms;
};

static void count_run(struct counts *counts, const struct run *run) {
    if (run->state > RUN_ACTIVE) {
        return;
    }
    counts->unfinished++;
    if (run_has_progress(run)) {
        counts->load += JOB_LOAD;
        return;
    }
    counts->unstarted++;
    counts->queued += run->state != RUN_ACTIVE;
    counts->load += MAX(run->job.load, JOB_LOAD);
    counts->oldest_ms =
        counts->oldest_ms == 0 ? run->job.published_ms : MIN(counts->oldest_ms, run->job.published_ms);
}

static struct counts count_priority(const struct runs *runs, enum priority priority) {
    struct counts counts = {0};
    int64_t backlog = 0;
    const struct work_partition *partition;
    LIST_FOREACH (partition, &runs->partitions, in_work) {
        if (partition->priority != priority) {
            continue;
        }
        const struct run *run;
        TAILQ_FOREACH (run, &partition->claimed, in_partition) {
            count_run(&counts, run);
        }
        TAILQ_FOREACH (run, &partition->queued, in_partition) {
            count_run(&counts, run);
        }
        /* While inherited jobs are being read, the lag is mostly of jobs that have finished. */
        backlog += partition->inherited ? 0 : group_backlog(partition->handle);
    }
    counts.load += backlog * (counts.unfinished > 0 ? counts.load / counts.unfinished : JOB_LOAD);
    counts.unfinished += backlog;
    counts.unstarted += backlog;
    counts.queued += backlog;
    return counts;
}

/* Only the engine knows which of the submitted jobs have started. */
static int64_t waiting_jobs(const struct counts *counts, const struct runs *runs, enum priority priority) {
    struct engine_stats stats = runs->service ? service_stats(runs->service) : (struct engine_stats){0};
    return MIN(counts->queued + stats.unstarted_jobs[priority], counts->unstarted);
}

struct work_status work_status(const struct work *work) {
    const struct runs *runs = &work->runs;
    struct work_status status = {
        .jobs_done = runs->streams.jobs_done,
        .jobs_failed = runs->streams.jobs_failed,
        .jobs_lost = runs->streams.jobs_lost,
        .jobs_inexact = runs->streams.jobs_inexact,
        .takeovers = runs->takeovers,
        .moves = runs->moves,
    };
    for (int priority = 0; priority < PRIORITY_COUNT; priority++) {
        struct counts counts = count_priority(runs, priority);
        status.unfinished_jobs += counts.unfinished;
        status.queued_jobs[priority] = waiting_jobs(&counts, runs, priority);
        if (status.queued_jobs[priority] > 0 && counts.oldest_ms > 0 &&
            (status.oldest_queued_ms == 0 || counts.oldest_ms < status.oldest_queued_ms)) {
            status.oldest_queued_ms = counts.oldest_ms;
        }
    }
    const struct work_partition *partition;
    LIST_FOREACH (partition, &runs->partitions, in_work) {
        status.partitions += partition->priority == PRIORITY_INTERACTIVE;
    }
    return status;
}

int64_t work_read_load(const struct work *work, struct load_report *report) {
    const struct runs *runs = &work->runs;
    report->rows_per_s = (int64_t)service_stats(runs->service).rows_per_s;
    int64_t free_slots = work->runs.slots;
    for (int priority = 0; priority < PRIORITY_COUNT; priority++) {
        struct counts counts = count_priority(runs, priority);
        free_slots = waiting_jobs(&counts, runs, priority) > 0 ? 0 : MAX(free_slots - counts.unfinished, 0);
        report->priorities[priority].load = counts.load;
        report->priorities[priority].free_slots = free_slots;
    }
    const struct work_partition *partition;
    LIST_FOREACH (partition, &runs->partitions, in_work) {
        if (!partition->leaving && !partition->draining) {
            load_report_add_partition(report, partition->priority, group_partition_id(partition->handle));
        }
    }
    return work->activity;
}
