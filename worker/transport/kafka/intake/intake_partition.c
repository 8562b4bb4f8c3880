#include "transport/kafka/intake/intake_partition.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/memory.h"
#include "kafka/producer.h"

enum {
    FULL_PLAN_BYTES = 2 << 20,
    IDLE_COMMIT_MS = 500
};

struct request {
    TAILQ_ENTRY(request) in_source;
    struct source *source;
    struct arrival arrival;
    struct route route;
    struct outbox *outbox; /* once forwarded */
    bool is_rerouted;
    bool refused;
};

TAILQ_HEAD(request_list, request);

enum phase {
    PHASE_PLANNING,
    PHASE_DESCRIBING,
    PHASE_COMMITTING,
    PHASE_FORWARDING,
};

struct source {
    LIST_ENTRY(source) in_sources;
    struct sources *shared;
    struct group_partition *partition;
    enum phase phase;
    struct forward_plan forward_plan;
    struct request_list taken;   /* from Kafka, and in no plan yet */
    struct request_list planned; /* in the plan, and not yet acknowledged */
    int64_t taken_offset;        /* every request before it has been taken */
    int64_t lost_until;          /* as group_partition_lost_until */
    bool leaving;
};

static void free_request(struct request *request) {
    router_forget(&request->source->shared->router, &request->route);
    outbox_close(request->outbox);
    arrival_free(&request->arrival);
    free(request);
}

static void free_requests(struct request_list *list) {
    struct request *request = TAILQ_FIRST(list);
    while (request) {
        struct request *next = TAILQ_NEXT(request, in_source);
        free_request(request);
        request = next;
    }
}

/* Takes up to a plan's worth of requests, once all earlier ones are planned. */
static void take_requests(struct source *source) {
    if (!TAILQ_EMPTY(&source->taken)) {
        return;
    }
    size_t bytes = 0;
    int count = 0;
    struct kafka_message *message;
    while (count < MAX_PLAN_OFFSETS && bytes < FULL_PLAN_BYTES && (message = group_take(source->partition))) {
        source->taken_offset = message->offset + !message->is_end;
        if (message->is_end) {
            fetched_message_free(message);
            continue;
        }
        struct request *request = memory_new(1, sizeof *request);
        request->source = source;
        arrival_read(&request->arrival, message, source->shared->link, &source->shared->policy);
        TAILQ_INSERT_TAIL(&source->taken, request, in_source);
        bytes += request->arrival.bytes;
        count++;
    }
}

static bool place_stream(struct request *request) {
    const struct sources *shared = request->source->shared;
    return arrival_place_stream(&request->arrival, shared->link, shared->router.metadata_cache);
}

static void accept_request(struct request *request) {
    TAILQ_REMOVE(&request->source->taken, request, in_source);
    TAILQ_INSERT_TAIL(&request->source->planned, request, in_source);
}

static const char *own_topic(const struct source *source) {
    return source->shared->link->work_topics.names[PRIORITY_INTERACTIVE];
}

/* The work topic refused the job, usually for its size. It still gets an answer: a rejection is forwarded,
 * without the request's body. */
static void forward_refusal(struct request *request, rd_kafka_resp_err_t refusal) {
    struct arrival *arrival = &request->arrival;
    struct error error;
    error_set(&error,
              refusal == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE ? ERROR_INVALID_REQUEST : ERROR_INTERNAL,
              "the job's work topic refused its %zu bytes (%s)", arrival->message->record.value_length,
              rd_kafka_err2str(refusal));
    arrival_reject(arrival, &error);
    arrival->forward.counter = 0; /* later counters may have arrived */
    arrival->forward.dead_letter = true;
    request->refused = true;
    forward_send(&arrival->forward, &(struct kafka_record){0}, request->outbox, own_topic(request->source),
                 0);
}

static const struct destination *destination_of(const struct request *request) {
    const struct forward_plan *forward_plan = &request->source->forward_plan;
    return &forward_plan->destinations[request->arrival.forward.offset - forward_plan->first_offset];
}

/* The planned partition is gone: the work topic was recreated, perhaps with fewer partitions. */
static void reroute(struct request *request) {
    const struct destination *destination = destination_of(request);
    struct arrival *arrival = &request->arrival;
    request->is_rerouted = true;
    arrival->forward.is_rerouted = true;
    arrival->forward.counter = 0; /* later counters may have arrived */
    forward_send(&arrival->forward, &arrival->record, request->outbox, destination->topic, 0);
}

static void on_delivery(void *context, rd_kafka_resp_err_t refusal, int64_t offset) {
    (void)offset;
    struct request *request = context;
    struct source *source = request->source;
    if (!refusal) {
        TAILQ_REMOVE(&source->planned, request, in_source);
        free_request(request);
        watch_schedule(source->shared->advance_timer, 0);
    } else if (!request->is_rerouted && !request->refused && refusal_is_for_missing_partition(refusal)) {
        reroute(request);
    } else if (!request->refused) {
        forward_refusal(request, refusal);
    } else {
        kafka_link_fail_write(source->shared->link, own_topic(source), refusal);
    }
}

static void forward_request(struct request *request) {
    const struct source *source = request->source;
    struct arrival *arrival = &request->arrival;
    const struct destination *destination = destination_of(request);
    if (destination->unknown_model) {
        struct error error;
        registry_client_explain_missing(source->shared->router.registry_client, arrival->model, &error);
        arrival_reject(arrival, &error);
    }
    arrival->forward.adapter = memory_copy_text(destination->adapter);
    arrival->forward.sender = source->forward_plan.sender;
    arrival->forward.is_rerouted = arrival->forward.offset < source->lost_until;
    arrival->forward.counter =
        source->forward_plan.first_counter + (destination - source->forward_plan.destinations);
    request->outbox = outbox_new(source->shared->link->producer, on_delivery, request);
    forward_send(&arrival->forward, &arrival->record, request->outbox, destination->topic,
                 destination->partition);
}

static bool route_taken(struct source *source) {
    bool all_routed = true;
    struct request *request;
    TAILQ_FOREACH (request, &source->taken, in_source) {
        all_routed &= router_choose(&source->shared->router, &request->route, &request->arrival);
        all_routed &= place_stream(request);
    }
    return all_routed;
}

static void make_plan(struct source *source) {
    take_requests(source);
    struct request *request = TAILQ_FIRST(&source->taken);
    if (!request && source->taken_offset > source->forward_plan.first_offset) {
        forward_plan_restart(&source->forward_plan,
                             source->taken_offset); /* or a transaction's marker would look like lag */
        group_commit(source->partition, IDLE_COMMIT_MS);
    }
    if (!request || !route_taken(source)) {
        return;
    }
    forward_plan_restart(&source->forward_plan, request->arrival.forward.offset);
    while (request && forward_plan_add(&source->forward_plan, request->arrival.forward.offset,
                                       request->route.destination)) {
        accept_request(request);
        request = TAILQ_FIRST(&source->taken);
    }
    source->phase = PHASE_DESCRIBING;
    group_commit(source->partition, 0);
}

/* The first request that is taken, if the plan has it. */
static struct request *next_in_plan(struct source *source, int64_t end) {
    if (source->taken_offset < end) {
        take_requests(source);
    }
    struct request *request = TAILQ_FIRST(&source->taken);
    return request && forward_plan_has(&source->forward_plan, request->arrival.forward.offset) ? request
                                                                                               : NULL;
}

/* A plan that the previous owner committed is executed as its requests are read again. */
static void execute_plan(struct source *source) {
    int64_t end = source->forward_plan.first_offset + source->forward_plan.count;
    struct request *request;
    while ((request = next_in_plan(source, end))) {
        if (source->leaving || !place_stream(request)) {
            return;
        }
        accept_request(request);
        forward_request(request);
    }
    const struct request *next = TAILQ_FIRST(&source->taken);
    if ((next || source->taken_offset >= end) && TAILQ_EMPTY(&source->planned)) {
        forward_plan_restart(&source->forward_plan, next ? next->arrival.forward.offset : end);
        source->phase = PHASE_PLANNING;
        group_commit(source->partition, IDLE_COMMIT_MS);
    }
}

void sources_advance(void *argument) {
    struct sources *sources = argument;
    struct source *source;
    LIST_FOREACH (source, &sources->list, in_sources) {
        if (source->phase == PHASE_FORWARDING) {
            execute_plan(source);
        }
        if (source->phase == PHASE_PLANNING && !source->leaving) {
            make_plan(source);
        }
    }
}

struct intake_status sources_status(const struct sources *sources) {
    struct intake_status status = {.lost = sources->lost};
    const struct source *source;
    LIST_FOREACH (source, &sources->list, in_sources) {
        status.leads |= group_partition_id(source->partition) == 0;
        status.backlog += group_backlog(source->partition);
    }
    return status;
}

static void *on_acquired(void *context, struct group_partition *partition, int64_t offset,
                         const json_t *state) {
    struct source *source = memory_new(1, sizeof *source);
    source->shared = context;
    source->partition = partition;
    source->taken_offset = offset;
    source->lost_until = group_partition_lost_until(partition);
    TAILQ_INIT(&source->taken);
    TAILQ_INIT(&source->planned);
    forward_plan_read(&source->forward_plan, state, group_partition_id(partition), offset);
    source->phase = source->forward_plan.count > 0 ? PHASE_DESCRIBING : PHASE_PLANNING;
    LIST_INSERT_HEAD(&source->shared->list, source, in_sources);
    return source;
}

static void on_removed(void *owner, int64_t first, int64_t end) {
    struct source *source = owner;
    log_error(
        "retention removed offsets %" PRId64 " to %" PRId64 " of %s [%d] before they were done; their jobs "
        "are lost: raise the topic's retention",
        first, end - 1, source->shared->link->topics[TOPIC_REQUESTS], group_partition_id(source->partition));
    source->shared->lost += end - first;
}

/* Forwards that have been sent still arrive. */
static void on_replaced(void *owner, int64_t unread) {
    struct source *source = owner;
    const struct request *request;
    TAILQ_CONCAT(&source->taken, &source->planned, in_source);
    TAILQ_FOREACH (request, &source->taken, in_source) {
        unread += !request->outbox;
    }
    source->shared->lost +=
        MAX(unread, source->forward_plan.first_offset + source->forward_plan.count - source->taken_offset);
    free_requests(&source->taken);
    TAILQ_INIT(&source->taken);
    forward_plan_restart(&source->forward_plan, 0);
    source->taken_offset = 0;
    source->lost_until = 0;
    source->phase = PHASE_PLANNING;
}

static json_t *describe(void *owner, int64_t *offset) {
    struct source *source = owner;
    if (source->phase == PHASE_DESCRIBING) {
        source->phase = PHASE_COMMITTING;
    }
    *offset = MAX(source->forward_plan.first_offset, 0);
    return forward_plan_write(&source->forward_plan);
}

static void on_committed(void *owner) {
    struct source *source = owner;
    if (source->phase == PHASE_COMMITTING) {
        source->phase = PHASE_FORWARDING;
        struct request *request;
        TAILQ_FOREACH (request, &source->planned, in_source) {
            forward_request(request);
        }
    }
}

static void on_leaving(void *owner) {
    struct source *source = owner;
    source->leaving = true;
}

static bool is_flushed(const void *owner) {
    const struct source *source = owner;
    return source->phase != PHASE_FORWARDING || TAILQ_EMPTY(&source->planned);
}

static void on_released(void *owner) {
    struct source *source = owner;
    free_requests(&source->taken);
    free_requests(&source->planned);
    LIST_REMOVE(source, in_sources);
    forward_plan_free(&source->forward_plan);
    free(source);
}

const struct group_handler SOURCE_HANDLER = {
    .on_acquired = on_acquired,
    .on_records = sources_advance,
    .on_removed = on_removed,
    .on_replaced = on_replaced,
    .describe = describe,
    .on_committed = on_committed,
    .on_leaving = on_leaving,
    .is_flushed = is_flushed,
    .on_released = on_released,
};
