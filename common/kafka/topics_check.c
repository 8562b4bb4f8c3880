/* The settings of topics that exist: what is refused, what is altered, and what only earns a warning. */
#include <string.h>

#include "base/buffer.h"
#include "base/log.h"
#include "base/memory.h"
#include "kafka/topics_plan.h"

#define ALTER_COMMAND "kafka-configs.sh --bootstrap-server BROKER --alter --topic"

typedef void configs_request(rd_kafka_t *client, rd_kafka_ConfigResource_t **resources, size_t count,
                             const rd_kafka_AdminOptions_t *options, rd_kafka_queue_t *queue);

/* Destroys the resources. The caller destroys the answer. */
static rd_kafka_event_t *ask(rd_kafka_t *client, configs_request *request,
                             rd_kafka_ConfigResource_t **resources, size_t count) {
    rd_kafka_AdminOptions_t *options = rd_kafka_AdminOptions_new(client, RD_KAFKA_ADMIN_OP_ANY);
    rd_kafka_AdminOptions_set_request_timeout(options, TOPIC_REQUEST_MS, NULL, 0);
    rd_kafka_queue_t *queue = rd_kafka_queue_new(client);
    request(client, resources, count, options, queue);
    rd_kafka_event_t *answer = rd_kafka_queue_poll(queue, -1);
    rd_kafka_queue_destroy(queue);
    rd_kafka_AdminOptions_destroy(options);
    rd_kafka_ConfigResource_destroy_array(resources, count);
    return answer;
}

static rd_kafka_event_t *describe(rd_kafka_t *client, const struct topic_plan *plans, size_t count) {
    rd_kafka_ConfigResource_t *topics[MAX_TOPIC_PLANS];
    for (size_t i = 0; i < count; i++) {
        topics[i] = rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, plans[i].name);
    }
    return ask(client, rd_kafka_DescribeConfigs, topics, count);
}

/* NULL if the request failed. */
static const rd_kafka_ConfigResource_t *resource_at(rd_kafka_event_t *answer, size_t index) {
    size_t count = 0;
    const rd_kafka_ConfigResource_t **resources =
        rd_kafka_event_error(answer) ? NULL
                                     : rd_kafka_DescribeConfigs_result_resources(
                                           rd_kafka_event_DescribeConfigs_result(answer), &count);
    return index < count ? resources[index] : NULL;
}

/* NULL if it is not known. */
static const char *value_of(const rd_kafka_ConfigResource_t *resource, const char *name) {
    size_t count = 0;
    const rd_kafka_ConfigEntry_t **entries =
        resource ? rd_kafka_ConfigResource_configs(resource, &count) : NULL;
    for (size_t i = 0; i < count; i++) {
        if (strcmp(rd_kafka_ConfigEntry_name(entries[i]), name) == 0) {
            return rd_kafka_ConfigEntry_value(entries[i]);
        }
    }
    return NULL;
}

static long number_of(const rd_kafka_ConfigResource_t *resource, const char *name) {
    const char *value = value_of(resource, name);
    return value ? strtol(value, NULL, 10) : 0;
}

long topic_broker_default(rd_kafka_t *client, const char *name) {
    int32_t id = rd_kafka_controllerid(client, TOPIC_REQUEST_MS);
    if (id < 0) {
        return 0;
    }
    char number[16];
    snprintf(number, sizeof number, "%d", id);
    rd_kafka_ConfigResource_t *broker = rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_BROKER, number);
    rd_kafka_event_t *answer = ask(client, rd_kafka_DescribeConfigs, &broker, 1);
    long value = number_of(resource_at(answer, 0), name);
    rd_kafka_event_destroy(answer);
    return value;
}

static bool wants(const struct topic_plan *plan, const struct topic_setting *wanted) {
    const struct topic_setting *const *setting = plan->settings;
    while (*setting && *setting != wanted) {
        setting++;
    }
    return *setting;
}

static bool check_cleanup(const struct topic_plan *plan, const rd_kafka_ConfigResource_t *topic,
                          struct error *error) {
    const char *policy = value_of(topic, TOPIC_COMPACTED.name);
    bool expires = policy && wants(plan, &TOPIC_COMPACTED) && strcasecmp(policy, TOPIC_COMPACTED.value) != 0;
    bool compacts = policy && wants(plan, &TOPIC_UNCOMPACTED) && strcasestr(policy, TOPIC_COMPACTED.value);
    if (!expires && !compacts) {
        return true;
    }
    const char *wanted = expires ? TOPIC_COMPACTED.value : TOPIC_UNCOMPACTED.value;
    return error_set(error, ERROR_SETUP,
                     "the topic %s has cleanup.policy=%s, so %s: run " ALTER_COMMAND
                     " %s --add-config cleanup.policy=%s (or, where that cannot be altered, create the topic "
                     "again with it)",
                     plan->name, policy,
                     expires ? "retention would remove records that are still needed"
                             : "compaction would remove all but the last record of each key",
                     plan->name, wanted);
}

static bool check_every_cleanup(const struct topic_plan *plans, size_t count, rd_kafka_event_t *described,
                                struct error *error) {
    for (size_t i = 0; i < count; i++) {
        if (!check_cleanup(&plans[i], resource_at(described, i), error)) {
            return false;
        }
    }
    return true;
}

bool topic_plans_check_cleanup(rd_kafka_t *client, const struct topic_plan *plans, size_t count,
                               struct error *error) {
    rd_kafka_event_t *described = describe(client, plans, count);
    bool passed = check_every_cleanup(plans, count, described, error);
    rd_kafka_event_destroy(described);
    return passed;
}

/* AlterConfigs replaces all of a topic's own settings, so they are given again. NULL if one is hidden. */
static rd_kafka_ConfigResource_t *copy_with(const rd_kafka_ConfigResource_t *topic,
                                            const struct topic_setting *setting) {
    rd_kafka_ConfigResource_t *copy =
        rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, rd_kafka_ConfigResource_name(topic));
    rd_kafka_ConfigResource_set_config(copy, setting->name, setting->value);
    size_t count;
    const rd_kafka_ConfigEntry_t **entries = rd_kafka_ConfigResource_configs(topic, &count);
    for (size_t i = 0; i < count; i++) {
        const char *name = rd_kafka_ConfigEntry_name(entries[i]);
        rd_kafka_ConfigSource_t source = rd_kafka_ConfigEntry_source(entries[i]);
        bool is_own = source == RD_KAFKA_CONFIG_SOURCE_DYNAMIC_TOPIC_CONFIG ||
                      source == RD_KAFKA_CONFIG_SOURCE_UNKNOWN_CONFIG;
        if (is_own && strcmp(name, setting->name) != 0 &&
            rd_kafka_ConfigResource_set_config(copy, name, rd_kafka_ConfigEntry_value(entries[i]))) {
            rd_kafka_ConfigResource_destroy(copy);
            return NULL;
        }
    }
    return copy;
}

/* The topics that stay dated by their producers. */
struct undated {
    struct buffer names;
    struct buffer refusal; /* empty if a command would mend them all */
};

static void date_on_arrival(rd_kafka_t *client, const rd_kafka_ConfigResource_t *topic,
                            struct undated *undated) {
    const char *name = rd_kafka_ConfigResource_name(topic);
    rd_kafka_ConfigResource_t *changed = copy_with(topic, &TOPIC_DATED_ON_ARRIVAL);
    if (!changed) {
        buffer_format(&undated->names, " %s", name);
        return;
    }
    rd_kafka_event_t *answer = ask(client, rd_kafka_AlterConfigs, &changed, 1);
    rd_kafka_resp_err_t code = rd_kafka_event_error(answer);
    const char *reason = rd_kafka_event_error_string(answer);
    if (!code) {
        size_t count;
        const rd_kafka_ConfigResource_t **results =
            rd_kafka_AlterConfigs_result_resources(rd_kafka_event_AlterConfigs_result(answer), &count);
        code = count > 0 ? rd_kafka_ConfigResource_error(results[0]) : 0;
        reason = code ? rd_kafka_ConfigResource_error_string(results[0]) : NULL;
    }
    if (code) {
        buffer_format(&undated->names, " %s", name);
    } else {
        log_info("gave the topic %s %s=%s", name, TOPIC_DATED_ON_ARRIVAL.name, TOPIC_DATED_ON_ARRIVAL.value);
    }
    if (code && code != RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED && undated->refusal.length == 0) {
        buffer_append_text(&undated->refusal, reason ? reason : rd_kafka_err2str(code));
    }
    rd_kafka_event_destroy(answer);
}

static void warn_of_undated(const struct undated *undated) {
    static const char danger[] = "timeouts and retention go by producers' clocks";
    const struct topic_setting *setting = &TOPIC_DATED_ON_ARRIVAL;
    if (undated->refusal.length > 0) {
        log_warning("%s in%s, since Kafka refuses %s=%s (%s): set it with your service's own tools", danger,
                    undated->names.data, setting->name, setting->value, undated->refusal.data);
    } else if (undated->names.length > 0) {
        log_warning("%s in topics that this user cannot alter; run: for topic in%s; do " ALTER_COMMAND
                    " $topic --add-config %s=%s; done",
                    danger, undated->names.data, setting->name, setting->value);
    }
}

/* The limit is the operator's choice, so it is not altered. */
static void warn_of_size(const struct topic_plan *plan, const rd_kafka_ConfigResource_t *topic) {
    long limit = number_of(topic, "max.message.bytes");
    if (limit > 0 && limit < plan->least_batch_bytes) {
        log_warning("the topic %s has max.message.bytes=%ld, so records may be refused: run " ALTER_COMMAND
                    " %s --add-config max.message.bytes=%d",
                    plan->name, limit, plan->name, plan->least_batch_bytes);
    }
}

bool topic_plans_mend(rd_kafka_t *client, const struct topic_plan *plans, size_t count, const char **unread,
                      struct error *error) {
    rd_kafka_event_t *described = describe(client, plans, count);
    bool passed = check_every_cleanup(plans, count, described, error);
    struct undated undated = {0};
    for (size_t i = 0; passed && i < count; i++) {
        const rd_kafka_ConfigResource_t *topic = resource_at(described, i);
        if (unread && topic &&
            rd_kafka_ConfigResource_error(topic) == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED) {
            *unread = plans[i].name;
        }
        const char *dating = value_of(topic, TOPIC_DATED_ON_ARRIVAL.name);
        if (dating && strcmp(dating, TOPIC_DATED_ON_ARRIVAL.value) != 0) {
            date_on_arrival(client, topic, &undated);
        }
        warn_of_size(&plans[i], topic);
    }
    warn_of_undated(&undated);
    buffer_free(&undated.names);
    buffer_free(&undated.refusal);
    rd_kafka_event_destroy(described);
    return passed;
}
