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
struct draft {
    const struct topic_plan *plan;
    int replicas;
    const struct topic_setting *settings[MAX_TOPIC_SETTINGS + 1];
    const char *values[MAX_TOPIC_SETTINGS + 1]; /* NULL leaves a setting out */
    size_t setting_count;

    rd_kafka_resp_err_t refusal; /* the latest answer */
    char reason[256];
};

static void add_setting(struct draft *draft, const struct topic_setting *setting) {
    draft->settings[draft->setting_count] = setting;
    draft->values[draft->setting_count++] = setting->value;
}

static void write_drafts(struct draft *drafts, const struct topic_plan *plans, size_t count, int replicas) {
    for (size_t i = 0; i < count; i++) {
        drafts[i] = (struct draft){&plans[i], replicas};
        for (const struct topic_setting *const *setting = plans[i].settings; *setting; setting++) {
            add_setting(&drafts[i], *setting);
        }
        if (replicas == SAFE_REPLICAS) {
            add_setting(&drafts[i], &TWO_IN_SYNC);
        }
    }
}

static rd_kafka_NewTopic_t *new_topic(const struct draft *draft) {
    char problem[128];
    rd_kafka_NewTopic_t *topic = rd_kafka_NewTopic_new(draft->plan->name, draft->plan->partitions,
                                                       draft->replicas, problem, sizeof problem);
    for (size_t i = 0; i < draft->setting_count; i++) {
        if (draft->values[i]) {
            rd_kafka_NewTopic_set_config(topic, draft->settings[i]->name, draft->values[i]);
        }
    }
    return topic;
}

static void note_answer(struct draft *draft, rd_kafka_event_t *answer, size_t index) {
    rd_kafka_resp_err_t code = rd_kafka_event_error(answer);
    const char *reason = rd_kafka_event_error_string(answer);
    if (!code) {
        size_t count;
        const rd_kafka_topic_result_t **results =
            rd_kafka_CreateTopics_result_topics(rd_kafka_event_CreateTopics_result(answer), &count);
        code = index < count ? rd_kafka_topic_result_error(results[index]) : 0;
        reason = code ? rd_kafka_topic_result_error_string(results[index]) : NULL;
    }
    draft->refusal = code == RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS ? 0 : code;
    snprintf(draft->reason, sizeof draft->reason, "%s", reason ? reason : rd_kafka_err2str(code));
}

static void ask(rd_kafka_t *client, struct draft *drafts, size_t count, bool validate_only) {
    rd_kafka_NewTopic_t *topics[MAX_TOPIC_PLANS];
    for (size_t i = 0; i < count; i++) {
        topics[i] = new_topic(&drafts[i]);
    }
    rd_kafka_AdminOptions_t *options = rd_kafka_AdminOptions_new(client, RD_KAFKA_ADMIN_OP_CREATETOPICS);
    rd_kafka_AdminOptions_set_validate_only(options, validate_only, NULL, 0);
    rd_kafka_queue_t *queue = rd_kafka_queue_new(client);
    rd_kafka_CreateTopics(client, topics, count, options, queue);
    rd_kafka_event_t *answer = rd_kafka_queue_poll(queue, -1); /* the request times out by itself */
    for (size_t i = 0; i < count; i++) {
        note_answer(&drafts[i], answer, i);
    }
    rd_kafka_event_destroy(answer);
    rd_kafka_queue_destroy(queue);
    rd_kafka_AdminOptions_destroy(options);
    rd_kafka_NewTopic_destroy_array(topics, count);
}

static bool is_denied(const struct draft *draft) {
    return draft->refusal == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED ||
           draft->refusal == RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED;
}

/* librdkafka's own errors, such as a timeout, are below the brokers'. */
static bool is_over_a_limit(const struct draft *draft) {
    return draft->refusal && draft->refusal > RD_KAFKA_RESP_ERR__END && !is_denied(draft);
}

static bool is_valid(rd_kafka_t *client, struct draft *draft) {
    ask(client, draft, 1, true);
    return !draft->refusal;
}

static void keep_only_needed(struct draft *draft) {
    for (size_t i = 0; i < draft->setting_count; i++) {
        draft->values[i] = draft->settings[i]->is_needed ? draft->settings[i]->value : NULL;
    }
}

static bool find_replicas(rd_kafka_t *client, struct draft *draft) {
    const int choices[] = {draft->replicas, SAFE_REPLICAS, BROKERS_CHOICE};
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        draft->replicas = choices[i];
        if (is_valid(client, draft)) {
            return true;
        }
    }
    return false;
}

static void find_value(rd_kafka_t *client, struct draft *draft, size_t index) {
    const struct topic_setting *setting = draft->settings[index];
    draft->values[index] = setting->value;
    if (is_valid(client, draft)) {
        return;
    }
    struct draft lesser = *draft;
    lesser.values[index] = setting->fallback;
    draft->values[index] = setting->fallback && is_valid(client, &lesser) ? setting->fallback : NULL;
    log_info("Kafka refuses %s=%s for %s (%s), so it gets %s", setting->name, setting->value,
             draft->plan->name, draft->reason, draft->values[index] ? draft->values[index] : "the default");
}

/* Starts from the least that will do, and adds each setting that the brokers accept. */
static void create_within_limits(rd_kafka_t *client, struct draft *draft) {
    keep_only_needed(draft);
    if (!find_replicas(client, draft)) {
        return;
    }
    for (size_t i = 0; i < draft->setting_count; i++) {
        bool fits = draft->settings[i] != &TWO_IN_SYNC || draft->replicas == SAFE_REPLICAS;
        if (!draft->values[i] && fits) {
            find_value(client, draft, i);
        }
    }
    ask(client, draft, 1, false);
    if (is_over_a_limit(draft)) { /* a service may check its limits only when it creates */
        log_info("Kafka refuses the settings of %s (%s), so it gets the defaults", draft->plan->name,
                 draft->reason);
        keep_only_needed(draft);
        ask(client, draft, 1, false);
    }
}

/* Without the right, no limit can be tried, so the command keeps within those of managed services. */
static void log_command(const struct draft *draft) {
    struct buffer flags = {0};
    if (draft->replicas != BROKERS_CHOICE) {
        buffer_format(&flags, " --replication-factor %d", draft->replicas);
    }
    for (size_t i = 0; i < draft->setting_count; i++) {
        const struct topic_setting *setting = draft->settings[i];
        if (setting->is_portable) {
            buffer_format(&flags, " --config %s=%s", setting->name,
                          setting->fallback ? setting->fallback : setting->value);
        }
    }
    log_error(
        "a topic is missing: kafka-topics.sh --bootstrap-server BROKER --create --topic %s --partitions %d%s",
        draft->plan->name, draft->plan->partitions, buffer_text(&flags));
    buffer_free(&flags);
}

static bool check_right(const struct draft *drafts, size_t count, struct error *error) {
    bool allowed = true;
    for (size_t i = 0; i < count; i++) {
        if (is_denied(&drafts[i])) {
            log_command(&drafts[i]);
            allowed = error_set(error, ERROR_SETUP,
                                "cannot create the missing topics (%s): grant this user the right to Create "
                                "them, or run the commands above; docs/fleet.md has more settings to add "
                                "where a service allows them",
                                drafts[i].reason);
        }
    }
    return allowed;
}

static bool check_created(const struct draft *draft, struct error *error) {
    if (!draft->refusal) {
        log_debug("created the topic %s", draft->plan->name);
        return true;
    }
    bool is_compacted = false;
    for (size_t i = 0; i < draft->setting_count; i++) {
        is_compacted |= draft->settings[i] == &TOPIC_COMPACTED;
    }
    log_error("a topic is missing: %s, with %d partitions%s (%s)", draft->plan->name, draft->plan->partitions,
              is_compacted ? ", and cleanup.policy=compact" : "", draft->reason);
    return error_set(error, ERROR_SETUP,
                     "cannot create the topics above: have the limit raised, or create them with your "
                     "service's own tools");
}

/* Too few brokers may only mean that one is away. Then the brokers' own default is refused, and should be. */
static int choose_replicas(rd_kafka_t *client, const struct topic_plan *plan, int broker_count) {
    int wanted = MIN(broker_count, SAFE_REPLICAS);
    if (wanted <= 1 || topic_broker_default(client, "default.replication.factor") >= wanted) {
        return BROKERS_CHOICE;
    }
    struct draft draft = {plan, BROKERS_CHOICE};
    if (wanted < SAFE_REPLICAS) {
        ask(client, &draft, 1, true);
    }
    return draft.refusal == RD_KAFKA_RESP_ERR_INVALID_REPLICATION_FACTOR ? BROKERS_CHOICE : wanted;
}

bool topic_plans_may_create(rd_kafka_t *client, const struct topic_plan *plans, size_t count,
                            int broker_count, struct error *error) {
    struct draft drafts[MAX_TOPIC_PLANS];
    write_drafts(drafts, plans, count, choose_replicas(client, plans, broker_count));
    ask(client, drafts, count, true);
    return check_right(drafts, count, error);
}

bool topic_plans_create(rd_kafka_t *client, const struct topic_plan *plans, size_t count, int broker_count,
                        struct error *error) {
    struct draft drafts[MAX_TOPIC_PLANS];
    write_drafts(drafts, plans, count, choose_replicas(client, plans, broker_count));
    ask(client, drafts, count, false);
    if (!check_right(drafts, count, error)) {
        return false;
    }
    bool created = true;
    for (size_t i = 0; i < count; i++) {
        if (is_over_a_limit(&drafts[i])) {
            create_within_limits(client, &drafts[i]);
        }
        created &= check_created(&drafts[i], error);
    }
    return created;
}
