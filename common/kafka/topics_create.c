/* Creating topics within a service's limits, which are found by trial: each service words its refusals in a
 * way of its own. */
#include <string.h>

#include "base/buffer.h"
#include "base/log.h"
#include "base/memory.h"
#include "kafka/topics_plan.h"

enum {
    BROKERS_CHOICE = -1,
    SAFE_REPLICAS = 3
};

/* With three replicas, an acknowledged record then outlives a broker, and writing does too. */
static const struct topic_setting TWO_IN_SYNC = {"min.insync.replicas", "2"};

/* One topic, as it is asked for. */
struct topic_request {
    const struct topic_plan *plan;
    int replicas;
    const struct topic_setting *settings[MAX_TOPIC_SETTINGS + 1];
    const char *values[MAX_TOPIC_SETTINGS + 1]; /* NULL leaves a setting out */
    size_t setting_count;

    rd_kafka_resp_err_t refusal; /* the latest answer */
    char reason[256];
};

static void add_setting(struct topic_request *topic_request, const struct topic_setting *setting) {
    topic_request->settings[topic_request->setting_count] = setting;
    topic_request->values[topic_request->setting_count++] = setting->value;
}

static void write_requests(struct topic_request *requests, const struct topic_plan *plans, size_t count,
                           int replicas) {
    for (size_t i = 0; i < count; i++) {
        requests[i] = (struct topic_request){&plans[i], replicas};
        for (const struct topic_setting *const *setting = plans[i].settings; *setting; setting++) {
            add_setting(&requests[i], *setting);
        }
        if (replicas == SAFE_REPLICAS) {
            add_setting(&requests[i], &TWO_IN_SYNC);
        }
    }
}

static rd_kafka_NewTopic_t *new_topic(const struct topic_request *topic_request) {
    char problem[128];
    rd_kafka_NewTopic_t *topic =
        rd_kafka_NewTopic_new(topic_request->plan->name, topic_request->plan->partitions,
                              topic_request->replicas, problem, sizeof problem);
    for (size_t i = 0; i < topic_request->setting_count; i++) {
        if (topic_request->values[i]) {
            rd_kafka_NewTopic_set_config(topic, topic_request->settings[i]->name, topic_request->values[i]);
        }
    }
    return topic;
}

static void note_answer(struct topic_request *topic_request, rd_kafka_event_t *answer, size_t index) {
    rd_kafka_resp_err_t code = rd_kafka_event_error(answer);
    const char *reason = rd_kafka_event_error_string(answer);
    if (!code) {
        size_t count;
        const rd_kafka_topic_result_t **results =
            rd_kafka_CreateTopics_result_topics(rd_kafka_event_CreateTopics_result(answer), &count);
        code = index < count ? rd_kafka_topic_result_error(results[index]) : 0;
        reason = code ? rd_kafka_topic_result_error_string(results[index]) : NULL;
    }
    topic_request->refusal = code == RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS ? 0 : code;
    snprintf(topic_request->reason, sizeof topic_request->reason, "%s",
             reason ? reason : rd_kafka_err2str(code));
}

static void ask(rd_kafka_t *client, struct topic_request *requests, size_t count, bool validate_only) {
    rd_kafka_NewTopic_t *topics[MAX_TOPIC_PLANS];
    for (size_t i = 0; i < count; i++) {
        topics[i] = new_topic(&requests[i]);
    }
    rd_kafka_AdminOptions_t *options = rd_kafka_AdminOptions_new(client, RD_KAFKA_ADMIN_OP_CREATETOPICS);
    rd_kafka_AdminOptions_set_validate_only(options, validate_only, NULL, 0);
    rd_kafka_queue_t *queue = rd_kafka_queue_new(client);
    rd_kafka_CreateTopics(client, topics, count, options, queue);
    rd_kafka_event_t *answer = rd_kafka_queue_poll(queue, -1); /* the request times out by itself */
    for (size_t i = 0; i < count; i++) {
        note_answer(&requests[i], answer, i);
    }
    rd_kafka_event_destroy(answer);
    rd_kafka_queue_destroy(queue);
    rd_kafka_AdminOptions_destroy(options);
    rd_kafka_NewTopic_destroy_array(topics, count);
}

static bool is_denied(const struct topic_request *topic_request) {
    return topic_request->refusal == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED ||
           topic_request->refusal == RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED;
}

/* librdkafka's own errors, such as a timeout, are below the brokers'. */
static bool is_over_a_limit(const struct topic_request *topic_request) {
    return topic_request->refusal && topic_request->refusal > RD_KAFKA_RESP_ERR__END &&
           !is_denied(topic_request);
}

static bool is_valid(rd_kafka_t *client, struct topic_request *topic_request) {
    ask(client, topic_request, 1, true);
    return !topic_request->refusal;
}

static void keep_only_needed(struct topic_request *topic_request) {
    for (size_t i = 0; i < topic_request->setting_count; i++) {
        topic_request->values[i] =
            topic_request->settings[i]->is_needed ? topic_request->settings[i]->value : NULL;
    }
}

static bool find_replicas(rd_kafka_t *client, struct topic_request *topic_request) {
    const int choices[] = {topic_request->replicas, SAFE_REPLICAS, BROKERS_CHOICE};
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        topic_request->replicas = choices[i];
        if (is_valid(client, topic_request)) {
            return true;
        }
    }
    return false;
}

static void find_value(rd_kafka_t *client, struct topic_request *topic_request, size_t index) {
    const struct topic_setting *setting = topic_request->settings[index];
    topic_request->values[index] = setting->value;
    if (is_valid(client, topic_request)) {
        return;
    }
    struct topic_request lesser = *topic_request;
    lesser.values[index] = setting->fallback;
    topic_request->values[index] = setting->fallback && is_valid(client, &lesser) ? setting->fallback : NULL;
    log_info("Kafka refuses %s=%s for %s (%s), so it gets %s", setting->name, setting->value,
             topic_request->plan->name, topic_request->reason,
             topic_request->values[index] ? topic_request->values[index] : "the default");
}

/* Starts from the least that will do, and adds each setting that the brokers accept. */
static void create_within_limits(rd_kafka_t *client, struct topic_request *topic_request) {
    keep_only_needed(topic_request);
    if (!find_replicas(client, topic_request)) {
        return;
    }
    for (size_t i = 0; i < topic_request->setting_count; i++) {
        bool fits = topic_request->settings[i] != &TWO_IN_SYNC || topic_request->replicas == SAFE_REPLICAS;
        if (!topic_request->values[i] && fits) {
            find_value(client, topic_request, i);
        }
    }
    ask(client, topic_request, 1, false);
    if (is_over_a_limit(topic_request)) { /* a service may check its limits only when it creates */
        log_info("Kafka refuses the settings of %s (%s), so it gets the defaults", topic_request->plan->name,
                 topic_request->reason);
        keep_only_needed(topic_request);
        ask(client, topic_request, 1, false);
    }
}

/* Without the right, no limit can be tried, so the command keeps within those of managed services. */
static void log_command(const struct topic_request *topic_request) {
    struct buffer flags = {0};
    if (topic_request->replicas != BROKERS_CHOICE) {
        buffer_format(&flags, " --replication-factor %d", topic_request->replicas);
    }
    for (size_t i = 0; i < topic_request->setting_count; i++) {
        const struct topic_setting *setting = topic_request->settings[i];
        if (setting->is_portable) {
            buffer_format(&flags, " --config %s=%s", setting->name,
                          setting->fallback ? setting->fallback : setting->value);
        }
    }
    log_error(
        "a topic is missing: kafka-topics.sh --bootstrap-server BROKER --create --topic %s --partitions %d%s",
        topic_request->plan->name, topic_request->plan->partitions, buffer_text(&flags));
    buffer_free(&flags);
}

static bool check_right(const struct topic_request *requests, size_t count, struct error *error) {
    bool allowed = true;
    for (size_t i = 0; i < count; i++) {
        if (is_denied(&requests[i])) {
            log_command(&requests[i]);
            allowed = error_set(error, ERROR_SETUP,
                                "cannot create the missing topics (%s): grant this user the right to Create "
                                "them, or run the commands above; docs/fleet.md has more settings to add "
                                "where a service allows them",
                                requests[i].reason);
        }
    }
    return allowed;
}

static bool check_created(const struct topic_request *topic_request, struct error *error) {
    if (!topic_request->refusal) {
        log_debug("created the topic %s", topic_request->plan->name);
        return true;
    }
    bool is_compacted = false;
    for (size_t i = 0; i < topic_request->setting_count; i++) {
        is_compacted |= topic_request->settings[i] == &TOPIC_COMPACTED;
    }
    log_error("a topic is missing: %s, with %d partitions%s (%s)", topic_request->plan->name,
              topic_request->plan->partitions, is_compacted ? ", and cleanup.policy=compact" : "",
              topic_request->reason);
    return error_set(error, ERROR_SETUP,
                     "cannot create the topics above: have the limit raised, or create them with your "
                     "service's own tools");
}

/* Too few brokers may only mean that one is unreachable. Then the brokers' own default is refused, and should
 * be. */
static int choose_replicas(rd_kafka_t *client, const struct topic_plan *plan, int broker_count) {
    int wanted = MIN(broker_count, SAFE_REPLICAS);
    if (wanted <= 1 || topic_broker_default(client, "default.replication.factor") >= wanted) {
        return BROKERS_CHOICE;
    }
    struct topic_request topic_request = {plan, BROKERS_CHOICE};
    if (wanted < SAFE_REPLICAS) {
        ask(client, &topic_request, 1, true);
    }
    return topic_request.refusal == RD_KAFKA_RESP_ERR_INVALID_REPLICATION_FACTOR ? BROKERS_CHOICE : wanted;
}

bool topic_plans_may_create(rd_kafka_t *client, const struct topic_plan *plans, size_t count,
                            int broker_count, struct error *error) {
    struct topic_request requests[MAX_TOPIC_PLANS];
    write_requests(requests, plans, count, choose_replicas(client, plans, broker_count));
    ask(client, requests, count, true);
    return check_right(requests, count, error);
}

bool topic_plans_create(rd_kafka_t *client, const struct topic_plan *plans, size_t count, int broker_count,
                        struct error *error) {
    struct topic_request requests[MAX_TOPIC_PLANS];
    write_requests(requests, plans, count, choose_replicas(client, plans, broker_count));
    ask(client, requests, count, false);
    if (!check_right(requests, count, error)) {
        return false;
    }
    bool created = true;
    for (size_t i = 0; i < count; i++) {
        if (is_over_a_limit(&requests[i])) {
            create_within_limits(client, &requests[i]);
        }
        created &= check_created(&requests[i], error);
    }
    return created;
}
