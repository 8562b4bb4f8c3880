#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "kafka/feed.h"
#include "producer-tools/command.h"
#include "producer-tools/models/model_change.h"
#include "producer-tools/models/model_list.h"
#include "producer-tools/shared/console.h"
#include "producer-tools/shared/namespace.h"
#include "producer-tools/shared/session.h"

static const struct option_spec SPECS[] = {
    {"json", OPTION_SWITCH, 0, NULL, "Print the list as data", .flag_only = true},
    {"unset", OPTION_SWITCH, 0, NULL, "With default, or with alias NAME: take it away", .flag_only = true},
};

struct reading {
    struct registry *registry;
    bool has_newer;
};

static void on_record(void *context, const char *value, size_t length, int64_t timestamp_ms) {
    struct reading *reading = context;
    reading->has_newer |= registry_apply(reading->registry, value, length, timestamp_ms) == STORED_NEWER;
}

static bool read_registry(struct registry *registry, struct session *session, struct error *error) {
    const char *topic = session->link.topics[TOPIC_MODELS];
    struct reading reading = {registry};
    struct feed *feed = feed_new(&session->link, &(struct feed_source){topic, on_record, &reading}, 1, error);
    if (!feed) {
        return false;
    }
    int64_t deadline_ms = clock_monotonic_ms() + REQUEST_MS;
    bool read = true;
    while (read && !feed_has_caught_up(feed)) {
        read = clock_monotonic_ms() < deadline_ms
                   ? session_step(session, error)
                   : error_set(error, ERROR_SETUP, "cannot read %s: check the broker and our rights to it",
                               topic);
    }
    feed_free(feed);
    return read && (!reading.has_newer ||
                    error_set(error, ERROR_SETUP,
                              "a later version of Sluice has written to %s: upgrade this command", topic));
}

/* A namespace without topics has no models, and is given no topic to say so. */
static bool load_registry(struct registry *registry, struct session *session, rd_kafka_t *client,
                          bool is_changing, struct error *error) {
    const char *namespace = session->link.settings->namespace;
    if (!namespace_exists(client, namespace)) {
        return !is_changing || namespace_explain_missing(client, namespace, error);
    }
    return topics_ensure(client, namespace, &(enum topic_kind){TOPIC_MODELS}, 1, error) &&
           read_registry(registry, session, error);
}

/* Without a producer, so that it needs no right to write. */
static bool list(struct registry *registry, const struct common_settings *settings, bool as_json,
                 struct error *error) {
    struct session session = {0};
    rd_kafka_t *client = kafka_client_new(&settings->kafka, RD_KAFKA_CONSUMER, NULL, 0, error);
    if (!client) {
        return false;
    }
    bool listed = session_connect(client, &settings->kafka, error) &&
                  session_open(&session, &settings->kafka, NULL, error) &&
                  load_registry(registry, &session, client, false, error) &&
                  model_list_print(registry, client, settings, as_json, error);
    session_close(&session);
    kafka_client_free(client);
    return listed;
}

static bool store(struct session *session, const struct model_change *change, struct error *error) {
    const struct registry_record *record = &change->record;
    outbox_send(
        session->outbox, session->link.topics[TOPIC_MODELS], RD_KAFKA_PARTITION_UA,
        &(struct kafka_record){record->key, strlen(record->key), record->value.data, record->value.length});
    bool stored = session_flush(session, TOPIC_MODELS, error);
    if (stored) {
        console_note("%s", change->outcome);
    }
    return stored;
}

static bool apply(struct registry *registry, struct model_change *change, const struct kafka_settings *kafka,
                  struct error *error) {
    struct session session = {.written_kind = TOPIC_MODELS};
    bool applied = session_open(&session, kafka, &ONE_OFF_WRITES, error) &&
                   load_registry(registry, &session, session_client(&session), true, error) &&
                   model_change_plan(change, registry, error) && store(&session, change, error);
    session_close(&session);
    return applied;
}

static bool run(const struct invocation *invocation, struct error *error) {
    const struct options *options = &invocation->options;
    bool as_json = json_is_true(options_value(options, "json"));
    bool unset = json_is_true(options_value(options, "unset"));
    struct model_change change = {0};
    if ((options->arguments.count > 0 || unset) &&
        !model_change_read(&change, &options->arguments, unset, error)) {
        return false;
    }
    struct registry registry = {0};
    bool done = change.verb ? apply(&registry, &change, &invocation->common.kafka, error)
                            : list(&registry, &invocation->common, as_json, error);
    model_change_free(&change);
    registry_free(&registry);
    return done;
}

const struct command COMMAND_MODELS = {
    .name = "models",
    .usage = "[options] [default NAME | alias NAME MODEL | retire NAME | restore MODEL]",
    .summary = "Lists the models, or changes which name leads to which.",
    .max_arguments = 3,
    .table = {"Options (flags only)", SPECS, COUNT_OF(SPECS)},
    .run = run,
};
