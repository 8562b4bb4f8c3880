#include "transport/kafka/work/work.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "transport/kafka/work/dispatch.h"
#include "transport/kafka/work/partition.h"

enum {
    EXPIRY_CHECK_MS = 50,
    SPARE_JOBS = 4,
    MAX_CLAIMED_BYTES = 64 << 20
};

struct work {
    const struct kafka_link *link;
    struct runs runs;
    struct group *group;
    LIST_HEAD(, work_partition) partitions;
    int capacity; /* in jobs: a full engine, and enough to refill it while the next claims are committed */
    struct watch *expiry_timer;
};

struct load {
    int jobs;
    size_t bytes;
};

/* A job that only waits for acknowledgements leaves its place in the engine to another. */
static struct load claimed_load(const struct work *work) {
    struct load load = {0};
    const struct run *run;
    TAILQ_FOREACH (run, &work->runs.claimed, in_claimed) {
        load.jobs += run->state <= RUN_ACTIVE && (run->state != RUN_WAITING || run_is_idle(run));
        load.bytes += run->request.value_length;
    }
    return load;
}

static struct work_partition *oldest_partition(const struct work *work) {
    struct work_partition *oldest = NULL;
    struct work_partition *partition;
    LIST_FOREACH (partition, &work->partitions, in_work) {
        const struct run *next = work_partition_next(partition);
        if (next && (!oldest || next->job.counter < work_partition_next(oldest)->job.counter)) {
            oldest = partition;
        }
    }
    return oldest;
}

static struct work_partition *doomed_partition(const struct work *work) {
    struct work_partition *partition;
    LIST_FOREACH (partition, &work->partitions, in_work) {
        const struct run *run = work_partition_next(partition);
        while (run && !run_is_doomed(run)) {
            run = TAILQ_NEXT(run, in_partition);
        }
        if (run) {
            return partition;
        }
    }
    return NULL;
}

/* Claims go in each partition's order, so answering a doomed job at once claims those before it too. */
static void claim_jobs(struct work *work) {
    struct load load = claimed_load(work);
    while (load.bytes < MAX_CLAIMED_BYTES && !streams_are_backed_up(&work->runs.streams)) {
        struct work_partition *partition =
            load.jobs < work->capacity ? oldest_partition(work) : doomed_partition(work);
        if (!partition) {
            return;
        }
        load.jobs++;
        load.bytes += work_partition_next(partition)->request.value_length;
        work_partition_claim(partition);
        watch_schedule(work->runs.advance_timer, 0); /* to read on */
    }
}

/* Every event only schedules this, which looks at the state as a whole and does what can be done. */
static void advance(void *argument) {
    struct work *work = argument;
    bool inheriting = false;
    bool has_jobs = false;
    struct work_partition *partition;
    LIST_FOREACH (partition, &work->partitions, in_work) {
        if (!work_partition_read(partition)) {
            watch_schedule(work->runs.advance_timer, 0);
        }
        work_partition_advance(partition);
        inheriting |= work_partition_is_inheriting(partition);
        has_jobs |= partition->claimed_count + partition->queued_count > 0;
    }
    if (!inheriting) {
        takeover_start(work->runs.takeover);
    }
    dispatch_runs(&work->runs);
    claim_jobs(work);
    if (has_jobs) {
        watch_schedule(work->expiry_timer, EXPIRY_CHECK_MS);
    }
}

static void check_expiry(void *argument) {
    struct work *work = argument;
    int64_t now_ms = clock_unix_ms();
    struct run *run;
    TAILQ_FOREACH (run, &work->runs.claimed, in_claimed) {
        run_check_expiry(run, now_ms);
    }
    struct work_partition *partition;
    LIST_FOREACH (partition, &work->partitions, in_work) {
        TAILQ_FOREACH (run, &partition->queued, in_partition) {
            run_check_expiry(run, now_ms);
        }
    }
    advance(work);
}

static void on_control_record(void *context, const char *value, size_t length, int64_t timestamp_ms) {
    struct work *work = context;
    if (cancels_add(work->runs.cancels, value, length, timestamp_ms)) {
        watch_schedule(work->expiry_timer, 0);
    } else if (work->group) {
        log_warning("passed over a record of %s that is not {\"cancel\": \"JOB_ID\"}",
                    work->link->topics[TOPIC_CONTROL]);
    }
}

static void *on_assigned(void *context, struct group_partition *handle, int64_t offset,
                         const char *metadata) {
    struct work *work = context;
    struct work_partition *partition = work_partition_new(&work->runs, handle, offset, metadata);
    LIST_INSERT_HEAD(&work->partitions, partition, in_work);
    return partition;
}

static int64_t describe(void *partition, struct buffer *metadata) {
    return work_partition_describe(partition, metadata);
}

static void on_committed(void *partition) {
    work_partition_note_commit(partition); /* on_records follows */
}

static void on_leaving(void *partition) {
    work_partition_hand_over(partition);
}

static bool is_settled(const void *partition) {
    return work_partition_is_settled(partition);
}

static void on_released(void *owner) {
    struct work_partition *partition = owner;
    LIST_REMOVE(partition, in_work);
    work_partition_free(partition);
}

struct work *work_new(const struct kafka_link *link, const struct work_settings *settings,
                      struct error *error) {
    struct work *work = memory_new(1, sizeof *work);
    work->link = link;
    work->capacity = settings->facts->limits.spans * 5 / 4 + SPARE_JOBS;
    work->expiry_timer = watch_timer(link->loop, check_expiry, work);

    struct runs *runs = &work->runs;
    TAILQ_INIT(&runs->claimed);
    runs->service = settings->service;
    runs->cancels = cancels_new();
    runs->advance_timer = watch_timer(link->loop, advance, work);
    runs->streams = (struct streams){
        .link = link,
        .tokenizer = settings->tokenizer,
        .interval_ms = settings->stream_interval_ms,
        .on_delivery = runs->advance_timer,
        .flush_timer = watch_timer(link->loop, streams_flush, &runs->streams),
    };
    struct digest tokenizer = tokenizer_fingerprint(settings->tokenizer);
    digest_format(runs->streams.fingerprints.tokenizer, &tokenizer);
    digest_format(runs->streams.fingerprints.weights, &settings->facts->fingerprint);
    runs->takeover = takeover_new(link, &runs->streams.fingerprints, runs->advance_timer, error);
    if (!runs->takeover) {
        work_free(work);
        return NULL;
    }
    return work;
}

struct feed_source work_control_source(struct work *work) {
    return (struct feed_source){work->link->topics[TOPIC_CONTROL], on_control_record, work};
}

bool work_join(struct work *work, struct error *error) {
    static const struct group_handler handler = {
        on_assigned, advance, describe, on_committed, on_leaving, is_settled, on_released,
    };
    const char *topic = work->link->work_topic;
    work->group = group_new(work->link, topic, topic, &handler, work, error);
    return work->group;
}

struct group *work_group(const struct work *work) {
    return work->group;
}

static void count_queued(struct work_status *status, const struct run *run) {
    if (run->state != RUN_ACTIVE) {
        status->queued_jobs++;
    }
    if (status->oldest_queued_ms == 0 || run->job.published_ms < status->oldest_queued_ms) {
        status->oldest_queued_ms = run->job.published_ms;
    }
}

struct work_status work_status(const struct work *work) {
    struct work_status status = {work->runs.streams.jobs_done, work->runs.streams.jobs_failed};
    const struct run *run;
    TAILQ_FOREACH (run, &work->runs.claimed, in_claimed) {
        bool has_tokens = run->begun || (run->stream && stream_history(run->stream)->first_token_ms > 0);
        if (run->state <= RUN_ACTIVE && !has_tokens) {
            count_queued(&status, run);
        }
    }
    const struct work_partition *partition;
    LIST_FOREACH (partition, &work->partitions, in_work) {
        status.partitions++;
        status.queued_jobs += group_backlog(partition->handle);
        TAILQ_FOREACH (run, &partition->queued, in_partition) {
            count_queued(&status, run);
        }
    }
    return status;
}

void work_free(struct work *work) {
    if (work->group) {
        group_free(work->group);
    }
    if (work->runs.takeover) {
        takeover_free(work->runs.takeover);
    }
    cancels_free(work->runs.cancels);
    watch_free(work->runs.streams.flush_timer);
    watch_free(work->runs.advance_timer);
    watch_free(work->expiry_timer);
    free(work);
}
