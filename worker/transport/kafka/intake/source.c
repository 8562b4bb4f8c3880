#include "transport/kafka/intake/source.h"

#include "base/clock.h"
#include "base/memory.h"
#include "transport/kafka/producer.h"

enum {
    FULL_PLAN_BYTES = 2 << 20,
    IDLE_COMMIT_MS = 500
};

struct request {
    TAILQ_ENTRY(request) in_plan;
    struct source *source;
    struct arrival arrival;
    struct outbox *outbox; /* once forwarded */
    bool refused;
};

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
    struct routes routes;
    TAILQ_HEAD(, request) planned; /* that have not yet arrived */
    struct request *next;          /* taken from Kafka, and in no plan yet */
    int64_t taken_offset;          /* every request before it has been taken */
    bool leaving;
};

static void free_request(struct request *request) {
    outbox_close(request->outbox);
    arrival_free(&request->arrival);
    free(request);
}

static struct request *peek(struct source *source) {
    rd_kafka_message_t *message;
    while (!source->next && (message = group_take(source->partition))) {
        source->taken_offset = message->offset + !message->err;
        if (message->err) {
            rd_kafka_message_destroy(message);
            continue;
        }
        source->next = memory_new(1, sizeof *source->next);
        source->next->source = source;
        arrival_read(&source->next->arrival, message, source->shared->link, &source->shared->policy);
    }
    return source->next;
}

/* The next request, once it is known where its stream goes. */
static struct request *peek_placed(struct source *source) {
    const struct sources *shared = source->shared;
    struct request *request = source->leaving ? NULL : peek(source);
    return request && arrival_place_stream(&request->arrival, shared->link, shared->router.directory)
               ? request
               : NULL;
}

static void accept_next(struct source *source) {
    TAILQ_INSERT_TAIL(&source->planned, source->next, in_plan);
    source->next = NULL;
}

static void send_record(struct request *request, const char *topic, int32_t partition,
                        struct kafka_record record) {
    record.headers = forward_attach(&request->arrival.forward, &record);
    outbox_send(request->outbox, topic, partition, &record);
    rd_kafka_headers_destroy(record.headers);
}

/* The job still gets its answer: a rejection without the request's bytes, which are too many as a rule. */
static void forward_refusal(struct request *request, rd_kafka_resp_err_t refusal) {
    struct arrival *arrival = &request->arrival;
    struct error error;
    error_set(
        &error, refusal == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE ? ERROR_INVALID_REQUEST : ERROR_INTERNAL,
        "the job's work topic refused its %zu bytes (%s)", arrival->message->len, rd_kafka_err2str(refusal));
    arrival_reject(arrival, &error);
    arrival->forward.counter = 0; /* later counters may have arrived */
    arrival->forward.dead_letter = true;
    request->refused = true;
    send_record(request, request->source->shared->link->work_topic, 0, (struct kafka_record){0});
}

static void on_delivery(void *context, rd_kafka_resp_err_t refusal, int64_t offset) {
    (void)offset;
    struct request *request = context;
    struct source *source = request->source;
    if (!refusal) {
        TAILQ_REMOVE(&source->planned, request, in_plan);
        free_request(request);
        watch_schedule(source->shared->advance_timer, 0);
    } else if (!request->refused) {
        forward_refusal(request, refusal);
    } else {
        kafka_link_fail_write(source->shared->link, source->shared->link->work_topic, refusal);
    }
}

static void forward_request(struct request *request) {
    const struct source *source = request->source;
    struct arrival *arrival = &request->arrival;
    int64_t index = arrival->forward.offset - source->routes.first_offset;
    const struct destination *destination = &source->routes.destinations[index];
    if (destination->unknown_model) {
        struct error error;
        catalog_explain_missing(source->shared->router.catalog, arrival->model, &error);
        arrival_reject(arrival, &error);
    }
    arrival->forward.counter = source->routes.first_counter + index;
    request->outbox = outbox_new(source->shared->link->producer, on_delivery, request);
    send_record(request, destination->topic, destination->partition, kafka_record_view(arrival->message));
}

static void make_plan(struct source *source) {
    size_t bytes = 0;
    struct request *request;
    struct destination destination;
    while (bytes < FULL_PLAN_BYTES && (request = peek_placed(source)) &&
           router_choose(&source->shared->router, &destination, &request->arrival)) {
        if (source->routes.count == 0) {
            routes_restart(&source->routes, request->arrival.forward.offset, clock_unix_us());
        }
        if (!routes_add(&source->routes, request->arrival.forward.offset, destination)) {
            break;
        }
        bytes += request->arrival.message->len;
        accept_next(source);
    }
    if (source->routes.count > 0) {
        source->phase = PHASE_DESCRIBING;
        group_commit(source->partition, 0);
    }
}

/* A plan that the last owner committed is carried out as its requests are read again. */
static void carry_out_plan(struct source *source) {
    int64_t end = source->routes.first_offset + source->routes.count;
    struct request *request;
    while (source->taken_offset < end || source->next) {
        request = peek_placed(source);
        if (!request || !routes_has(&source->routes, request->arrival.forward.offset)) {
            break;
        }
        accept_next(source);
        forward_request(request);
    }
    const struct request *next = source->next;
    bool all_taken =
        next ? !routes_has(&source->routes, next->arrival.forward.offset) : source->taken_offset >= end;
    if (all_taken && TAILQ_EMPTY(&source->planned)) {
        routes_restart(&source->routes, next ? next->arrival.forward.offset : end, clock_unix_us());
        source->phase = PHASE_PLANNING;
        group_commit(source->partition, IDLE_COMMIT_MS);
    }
}

void sources_advance(void *argument) {
    struct sources *sources = argument;
    struct source *source;
    LIST_FOREACH (source, &sources->list, in_sources) {
        if (source->phase == PHASE_FORWARDING) {
            carry_out_plan(source);
        }
        if (source->phase == PHASE_PLANNING) {
            make_plan(source);
        }
    }
}

static void *on_assigned(void *context, struct group_partition *partition, int64_t offset,
                         const char *metadata) {
    struct source *source = memory_new(1, sizeof *source);
    source->shared = context;
    source->partition = partition;
    source->taken_offset = offset;
    TAILQ_INIT(&source->planned);
    if (routes_read(&source->routes, metadata, offset) == STORED_NEWER) {
        kafka_link_fail_newer(source->shared->link, "the commit on the requests topic");
    }
    source->phase = source->routes.count > 0 ? PHASE_FORWARDING : PHASE_PLANNING;
    LIST_INSERT_HEAD(&source->shared->list, source, in_sources);
    return source;
}

static int64_t describe(void *owner, struct buffer *metadata) {
    struct source *source = owner;
    if (source->phase == PHASE_DESCRIBING) {
        source->phase = PHASE_COMMITTING;
    }
    routes_write(metadata, &source->routes);
    return source->routes.first_offset;
}

static void on_committed(void *owner) {
    struct source *source = owner;
    if (source->phase == PHASE_COMMITTING) {
        source->phase = PHASE_FORWARDING;
        struct request *request;
        TAILQ_FOREACH (request, &source->planned, in_plan) {
            forward_request(request);
        }
    }
}

static void on_leaving(void *owner) {
    struct source *source = owner;
    source->leaving = true;
}

static bool is_settled(const void *owner) {
    const struct source *source = owner;
    return source->phase != PHASE_FORWARDING || TAILQ_EMPTY(&source->planned);
}

static void on_released(void *owner) {
    struct source *source = owner;
    struct request *request = TAILQ_FIRST(&source->planned);
    while (request) {
        struct request *following = TAILQ_NEXT(request, in_plan);
        free_request(request);
        request = following;
    }
    if (source->next) {
        free_request(source->next);
    }
    LIST_REMOVE(source, in_sources);
    routes_free(&source->routes);
    free(source);
}

const struct group_handler SOURCE_HANDLER = {
    .on_assigned = on_assigned,
    .on_records = sources_advance,
    .describe = describe,
    .on_committed = on_committed,
    .on_leaving = on_leaving,
    .is_settled = is_settled,
    .on_released = on_released,
};
