#include "transport/kafka/intake/intake.h"

#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "base/map.h"
#include "base/memory.h"
#include "kafka/producer.h"
#include "transport/kafka/intake/forward_plan.h"

enum {
    FULL_PLAN_BYTES = 2 << 20,
    IDLE_COMMIT_MS = 500
};

/* clang-format off */
static const char *const QUEUE_SIZES[] = {
    "queued.min.messages", "1024",
    "queued.max.messages.kbytes", "1024",
    "max.partition.fetch.bytes", "131072",
    NULL,
};
/* clang-format on */

struct intake {
    const struct kafka_link *link;
    struct reply_policy policy;
    const struct registry_client *registry_client;
    struct metadata_cache *metadata_cache;
    struct routing *routing;
    struct map topics; /* each model's struct work_topics */
    struct group *group;
    struct watch *advance_timer;
    LIST_HEAD(, intake_partition) partitions;
    int64_t lost;
};

/* Zeroed before the first choose_route, and not moved after it. */
struct route {
    struct destination destination;
    struct placement placement;
};

struct request {
    TAILQ_ENTRY(request) in_partition;
    struct intake_partition *partition;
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

/* An owned partition of the requests topic. In a cycle, it plans where its next requests go, commits the
 * plan, forwards them, and waits for their acknowledgements. */
struct intake_partition {
    LIST_ENTRY(intake_partition) in_intake;
    struct intake *intake;
    struct group_partition *handle;
    enum phase phase;
    struct forward_plan plan;
    struct request_list taken;   /* from Kafka, and in no plan yet */
    struct request_list planned; /* in the plan, and not yet acknowledged */
    int64_t taken_offset;        /* every request before it has been taken */
    int64_t lost_until;          /* as group_partition_lost_until */
    bool leaving;
};

static const char *topic_of(struct intake *intake, const char *model, enum priority priority) {
    struct work_topics *topics = map_get(&intake->topics, model, strlen(model));
    if (!topics) {
        topics = memory_new(1, sizeof *topics);
        *topics = work_topics_of(intake->link->settings->namespace, model);
        map_put(&intake->topics, model, strlen(model), topics);
    }
    return topics->names[priority];
}

static int count_partitions(struct intake *intake, const char *model, const struct arrival *arrival) {
    return metadata_cache_partition_count(intake->metadata_cache, topic_of(intake, model, arrival->priority),
                                          1, arrival->taken_us);
}

static bool ask_routing(struct intake *intake, struct route *route, const struct arrival *arrival) {
    const char *model = registry_client_resolve(intake->registry_client, arrival->model);
    int count = model ? count_partitions(intake, model, arrival) : TOPIC_MISSING;
    bool unknown_model = count == TOPIC_MISSING;
    const char *adapter =
        unknown_model ? NULL : registry_client_resolve_adapter(intake->registry_client, arrival->model);
    if (unknown_model) {
        model = intake->link->model;
        count = count_partitions(intake, model, arrival);
    }
    const char *topic = topic_of(intake, model, arrival->priority);
    if (count == TOPIC_MISSING) {
        kafka_link_fail_write(intake->link, topic, RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART);
    }
    if (count <= 0) {
        return false;
    }
    route->destination =
        (struct destination){.topic = topic, .unknown_model = unknown_model, .adapter = adapter};
    route->placement = (struct placement){
        .model = model,
        .adapter = adapter,
        .priority = arrival->priority,
        .partition_count = count,
        .on_answer = intake->advance_timer,
    };
    bool will_run = !unknown_model && !arrival->forward.rejection;
    routing_ask(intake->routing, &route->placement, will_run ? arrival->body : NULL);
    return true;
}

/* False while a lookup is pending. A job whose model is not served goes to this worker's own topic. */
static bool choose_route(struct intake *intake, struct route *route, struct arrival *arrival) {
    if ((!route->destination.topic && !ask_routing(intake, route, arrival)) || route->placement.pending) {
        return false;
    }
    route->destination.partition = route->placement.partition;
    arrival->forward.load = route->placement.load;
    return true;
}

static void free_request(struct request *request) {
    routing_forget(request->partition->intake->routing, &request->route.placement);
    outbox_close(request->outbox);
    arrival_free(&request->arrival);
    free(request);
}

static void free_requests(struct request_list *list) {
    struct request *request = TAILQ_FIRST(list);
    while (request) {
        struct request *next = TAILQ_NEXT(request, in_partition);
        free_request(request);
        request = next;
    }
}

/* Takes up to a plan's worth of requests, once all earlier ones are planned. */
static void take_requests(struct intake_partition *partition) {
    if (!TAILQ_EMPTY(&partition->taken)) {
        return;
    }
    size_t bytes = 0;
    int count = 0;
    struct kafka_message *message;
    while (count < MAX_PLAN_OFFSETS && bytes < FULL_PLAN_BYTES && (message = group_take(partition->handle))) {
        partition->taken_offset = message->offset + !message->is_end;
        if (message->is_end) {
            fetched_message_free(message);
            continue;
        }
        struct request *request = memory_new(1, sizeof *request);
        request->partition = partition;
        arrival_read(&request->arrival, message, partition->intake->link, &partition->intake->policy);
        TAILQ_INSERT_TAIL(&partition->taken, request, in_partition);
        bytes += request->arrival.bytes;
        count++;
    }
}

static bool place_stream(struct request *request) {
    const struct intake *intake = request->partition->intake;
    return arrival_place_stream(&request->arrival, intake->link, intake->metadata_cache);
}

static void accept_request(struct request *request) {
    TAILQ_REMOVE(&request->partition->taken, request, in_partition);
    TAILQ_INSERT_TAIL(&request->partition->planned, request, in_partition);
}

static const char *own_topic(const struct intake_partition *partition) {
    return partition->intake->link->work_topics.names[PRIORITY_INTERACTIVE];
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
    forward_send(&arrival->forward, &(struct kafka_record){0}, request->outbox, own_topic(request->partition),
                 0);
}

static const struct destination *destination_of(const struct request *request) {
    const struct forward_plan *plan = &request->partition->plan;
    return &plan->destinations[request->arrival.forward.offset - plan->first_offset];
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
    struct intake_partition *partition = request->partition;
    if (!refusal) {
        TAILQ_REMOVE(&partition->planned, request, in_partition);
        free_request(request);
        watch_schedule(partition->intake->advance_timer, 0);
    } else if (!request->is_rerouted && !request->refused && refusal_is_for_missing_partition(refusal)) {
        reroute(request);
    } else if (!request->refused) {
        forward_refusal(request, refusal);
    } else {
        kafka_link_fail_write(partition->intake->link, own_topic(partition), refusal);
    }
}

static void forward_request(struct request *request) {
    const struct intake_partition *partition = request->partition;
    struct arrival *arrival = &request->arrival;
    const struct destination *destination = destination_of(request);
    if (destination->unknown_model) {
        struct error error;
        registry_client_explain_missing(partition->intake->registry_client, arrival->model, &error);
        arrival_reject(arrival, &error);
    }
    arrival->forward.adapter = memory_copy_text(destination->adapter);
    arrival->forward.sender = partition->plan.sender;
    arrival->forward.is_rerouted = arrival->forward.offset < partition->lost_until;
    arrival->forward.counter = partition->plan.first_counter + (destination - partition->plan.destinations);
    request->outbox = outbox_new(partition->intake->link->producer, on_delivery, request);
    forward_send(&arrival->forward, &arrival->record, request->outbox, destination->topic,
                 destination->partition);
}

static bool route_taken(struct intake_partition *partition) {
    bool all_routed = true;
    struct request *request;
    TAILQ_FOREACH (request, &partition->taken, in_partition) {
        all_routed &= choose_route(partition->intake, &request->route, &request->arrival);
        all_routed &= place_stream(request);
    }
    return all_routed;
}

static void make_plan(struct intake_partition *partition) {
    take_requests(partition);
    struct request *request = TAILQ_FIRST(&partition->taken);
    if (!request && partition->taken_offset > partition->plan.first_offset) {
        /* Or a transaction's marker would look like lag. */
        forward_plan_restart(&partition->plan, partition->taken_offset);
        group_commit(partition->handle, IDLE_COMMIT_MS);
    }
    if (!request || !route_taken(partition)) {
        return;
    }
    forward_plan_restart(&partition->plan, request->arrival.forward.offset);
    while (request &&
           forward_plan_add(&partition->plan, request->arrival.forward.offset, request->route.destination)) {
        accept_request(request);
        request = TAILQ_FIRST(&partition->taken);
    }
    partition->phase = PHASE_DESCRIBING;
    group_commit(partition->handle, 0);
}

/* The first request that is taken, if the plan has it. */
static struct request *next_in_plan(struct intake_partition *partition, int64_t end) {
    if (partition->taken_offset < end) {
        take_requests(partition);
    }
    struct request *request = TAILQ_FIRST(&partition->taken);
    return request && forward_plan_has(&partition->plan, request->arrival.forward.offset) ? request : NULL;
}

/* A plan that the previous owner committed is executed as its requests are read again. */
static void execute_plan(struct intake_partition *partition) {
    int64_t end = partition->plan.first_offset + partition->plan.count;
    struct request *request;
    while ((request = next_in_plan(partition, end))) {
        if (partition->leaving || !place_stream(request)) {
            return;
        }
        accept_request(request);
        forward_request(request);
    }
    const struct request *next = TAILQ_FIRST(&partition->taken);
    if ((next || partition->taken_offset >= end) && TAILQ_EMPTY(&partition->planned)) {
        forward_plan_restart(&partition->plan, next ? next->arrival.forward.offset : end);
        partition->phase = PHASE_PLANNING;
        group_commit(partition->handle, IDLE_COMMIT_MS);
    }
}

static void advance(void *argument) {
    struct intake *intake = argument;
    struct intake_partition *partition;
    LIST_FOREACH (partition, &intake->partitions, in_intake) {
        if (partition->phase == PHASE_FORWARDING) {
            execute_plan(partition);
        }
        if (partition->phase == PHASE_PLANNING && !partition->leaving) {
            make_plan(partition);
        }
    }
}

static void *on_acquired(void *context, struct group_partition *handle, int64_t offset, const json_t *state) {
    struct intake_partition *partition = memory_new(1, sizeof *partition);
    partition->intake = context;
    partition->handle = handle;
    partition->taken_offset = offset;
    partition->lost_until = group_partition_lost_until(handle);
    TAILQ_INIT(&partition->taken);
    TAILQ_INIT(&partition->planned);
    forward_plan_read(&partition->plan, state, group_partition_id(handle), offset);
    partition->phase = partition->plan.count > 0 ? PHASE_DESCRIBING : PHASE_PLANNING;
    LIST_INSERT_HEAD(&partition->intake->partitions, partition, in_intake);
    return partition;
}

static void on_removed(void *opaque, int64_t first, int64_t end) {
    struct intake_partition *partition = opaque;
    log_error("retention removed offsets %" PRId64 " to %" PRId64
              " of %s [%d] before they were done; their jobs are lost: raise the topic's retention",
              first, end - 1, partition->intake->link->topics[TOPIC_REQUESTS],
              group_partition_id(partition->handle));
    partition->intake->lost += end - first;
}

/* Forwards that have been sent still arrive. */
static void on_replaced(void *opaque, int64_t unread) {
    struct intake_partition *partition = opaque;
    const struct request *request;
    TAILQ_CONCAT(&partition->taken, &partition->planned, in_partition);
    TAILQ_FOREACH (request, &partition->taken, in_partition) {
        unread += !request->outbox;
    }
    partition->intake->lost +=
        MAX(unread, partition->plan.first_offset + partition->plan.count - partition->taken_offset);
    free_requests(&partition->taken);
    TAILQ_INIT(&partition->taken);
    forward_plan_restart(&partition->plan, 0);
    partition->taken_offset = 0;
    partition->lost_until = 0;
    partition->phase = PHASE_PLANNING;
}

static json_t *describe(void *opaque, int64_t *offset) {
    struct intake_partition *partition = opaque;
    if (partition->phase == PHASE_DESCRIBING) {
        partition->phase = PHASE_COMMITTING;
    }
    *offset = MAX(partition->plan.first_offset, 0);
    return forward_plan_write(&partition->plan);
}

static void on_committed(void *opaque) {
    struct intake_partition *partition = opaque;
    if (partition->phase == PHASE_COMMITTING) {
        partition->phase = PHASE_FORWARDING;
        struct request *request;
        TAILQ_FOREACH (request, &partition->planned, in_partition) {
            forward_request(request);
        }
    }
}

static void on_leaving(void *opaque) {
    struct intake_partition *partition = opaque;
    partition->leaving = true;
}

static bool is_flushed(const void *opaque) {
    const struct intake_partition *partition = opaque;
    return partition->phase != PHASE_FORWARDING || TAILQ_EMPTY(&partition->planned);
}

static void on_released(void *opaque) {
    struct intake_partition *partition = opaque;
    free_requests(&partition->taken);
    free_requests(&partition->planned);
    LIST_REMOVE(partition, in_intake);
    forward_plan_free(&partition->plan);
    free(partition);
}

static const struct group_handler HANDLER = {
    .on_acquired = on_acquired,
    .on_records = advance,
    .on_removed = on_removed,
    .on_replaced = on_replaced,
    .describe = describe,
    .on_committed = on_committed,
    .on_leaving = on_leaving,
    .is_flushed = is_flushed,
    .on_released = on_released,
};

struct intake *intake_new(const struct kafka_link *link, const struct registry_client *registry_client,
                          struct routing *routing, const struct reply_policy *policy, struct error *error) {
    struct intake *intake = memory_new(1, sizeof *intake);
    char *name = topics_intake_group(link->settings->namespace);
    struct group_settings settings = {
        .name = name,
        .topics = &link->topics[TOPIC_REQUESTS],
        .topic_count = 1,
        .tag = "",
        .properties = QUEUE_SIZES,
        .handler = &HANDLER,
        .context = intake,
    };
    intake->group = group_new(link, &settings, error);
    free(name);
    if (!intake->group) {
        free(intake);
        return NULL;
    }
    intake->link = link;
    intake->policy = *policy;
    intake->advance_timer = watch_timer(link->loop, advance, intake);
    intake->registry_client = registry_client;
    intake->routing = routing;
    intake->metadata_cache = metadata_cache_new(link, advance, intake);

    /* Looked up now, so that the first job does not wait for them. */
    metadata_cache_partition_count(intake->metadata_cache, link->topics[TOPIC_TOKENS], 1, 0);
    metadata_cache_partition_count(intake->metadata_cache, link->work_topics.names[PRIORITY_INTERACTIVE], 1,
                                   0);
    return intake;
}

struct group *intake_group(const struct intake *intake) {
    return intake->group;
}

struct intake_status intake_status(const struct intake *intake) {
    struct intake_status status = {.lost = intake->lost};
    const struct intake_partition *partition;
    LIST_FOREACH (partition, &intake->partitions, in_intake) {
        status.leads |= group_partition_id(partition->handle) == 0;
        status.backlog += group_backlog(partition->handle);
    }
    return status;
}

static void free_topics(void *topics) {
    work_topics_free(topics);
    free(topics);
}

void intake_free(struct intake *intake) {
    group_free(intake->group);
    metadata_cache_free(intake->metadata_cache);
    map_free(&intake->topics, free_topics);
    watch_free(intake->advance_timer);
    free(intake);
}
