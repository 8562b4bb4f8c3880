#include "transport/kafka/work/mover.h"

#include "base/memory.h"

enum {
    INTERVAL_MS = 200,
    LEAST_WAIT_MS = 200
};

/* Identifies its job by partition and offset, since the job may be gone when the routing answers. */
struct move_query {
    struct placement placement;
    int32_t partition;
    int64_t offset;
};

struct mover {
    struct runs *runs;
    struct watch *query_timer;
    struct watch *answer_timer;
    struct move_query queries[MAX_LEDGER_MOVES];
    int query_count;
};

static struct work_partition *partition_of(const struct mover *mover, const struct run *run) {
    struct work_partition *partition = LIST_FIRST(&mover->runs->partitions);
    while (partition->priority != run->priority || group_partition_id(partition->handle) != run->partition) {
        partition = LIST_NEXT(partition, in_work);
    }
    return partition;
}

static void add_query(struct mover *mover, const struct run *run, int64_t waited_ms) {
    struct move_query *query = &mover->queries[mover->query_count++];
    *query = (struct move_query){.partition = run->partition, .offset = run->offset};
    query->placement = (struct placement){
        .model = mover->runs->streams.model,
        .adapter = run->job.adapter,
        .priority = run->priority,
        .partition_count = INT32_MAX, /* a move only goes to a partition in a worker's load report */
        .moving = true,
        .waited_ms = waited_ms,
        .on_answer = mover->answer_timer,
    };
    routing_ask(mover->runs->routing, &query->placement, run->body);
}

/* The engine only reports how many jobs have not started. They are usually the newest. */
static void ask_routing(void *argument) {
    struct mover *mover = argument;
    if (mover->query_count > 0) {
        return;
    }
    struct engine_stats stats = service_stats(mover->runs->service);
    int64_t now_ms = producer_now_ms(mover->runs->streams.link->producer);
    const struct run *run;
    TAILQ_FOREACH_REVERSE (run, &mover->runs->claimed, run_list, in_claimed) {
        if (mover->query_count == MAX_LEDGER_MOVES) {
            return;
        }
        if (run->state != RUN_ACTIVE || run_has_progress(run) || stats.unstarted_jobs[run->priority]-- <= 0) {
            continue;
        }
        int64_t waited_ms = now_ms - run->forwarded_ms;
        if (waited_ms >= LEAST_WAIT_MS && run_is_movable(run) &&
            work_partition_can_move(partition_of(mover, run))) {
            add_query(mover, run, waited_ms);
        }
    }
}

static int32_t destination_of(const struct mover *mover, const struct run *run) {
    for (const struct move_query *query = mover->queries; query < mover->queries + mover->query_count;
         query++) {
        if (query->placement.priority == run->priority && query->partition == run->partition &&
            query->offset == run->offset) {
            return query->placement.partition;
        }
    }
    return NO_PARTITION;
}

static void take_answers(void *argument) {
    struct mover *mover = argument;
    for (int i = 0; i < mover->query_count; i++) {
        if (mover->queries[i].placement.pending) {
            return;
        }
    }
    struct work_partition *partition;
    LIST_FOREACH (partition, &mover->runs->partitions, in_work) {
        struct run *run = work_partition_can_move(partition) ? TAILQ_FIRST(&partition->claimed) : NULL;
        for (; run; run = TAILQ_NEXT(run, in_partition)) {
            if (run_is_movable(run) && destination_of(mover, run) != NO_PARTITION) {
                work_partition_move(partition, run, destination_of(mover, run));
            }
        }
    }
    mover->query_count = 0;
}

struct mover *mover_new(struct runs *runs) {
    struct mover *mover = memory_new(1, sizeof *mover);
    mover->runs = runs;
    mover->query_timer = watch_timer(runs->streams.link->loop, ask_routing, mover);
    mover->answer_timer = watch_timer(runs->streams.link->loop, take_answers, mover);
    return mover;
}

void mover_wake(struct mover *mover) {
    if (mover->runs->service && routing_sees_fleet(mover->runs->routing)) {
        watch_schedule(mover->query_timer, INTERVAL_MS);
    }
}

void mover_free(struct mover *mover) {
    for (int i = 0; i < mover->query_count; i++) {
        routing_forget(mover->runs->routing, &mover->queries[i].placement);
    }
    watch_free(mover->query_timer);
    watch_free(mover->answer_timer);
    free(mover);
}
