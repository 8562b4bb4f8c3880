#include "base/memory.h"
#include "kafka/feed.h"
#include "producer-tools/command.h"
#include "producer-tools/models/model_change.h"
#include "producer-tools/models/model_list.h"
#include "producer-tools/shared/bootstrap.h"
#include "producer-tools/shared/namespace.h"
#include "producer-tools/shared/sync_producer.h"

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

static void on_deadline(void *is_late) {
    *(bool *)is_late = true;
}

static bool catch_up(const struct kafka_link *link, const struct feed_source *source, struct error *error) {
    struct feed *feed = feed_new(link, source, 1, error);
    if (!feed) {
        return false;
    }
    bool is_late = false;
    struct watch *deadline = watch_interval(link->loop, REQUEST_MS, on_deadline, &is_late);
    while (!feed_has_caught_up(feed) && !is_late) {
        event_base_loop(link->loop, EVLOOP_ONCE);
    }
    watch_free(deadline);
    feed_free(feed);
    return !is_late || error_set(error, ERROR_SETUP, "cannot read %s: check the broker and our rights to it",
                                 source->topic);
}

static bool read_registry(struct registry *registry, const struct kafka_settings *settings,
                          struct error *error) {
    struct kafka_link link = {.loop = event_base_new(), .settings = settings};
    struct reading reading = {registry};
    char *topic = topic_name(settings->namespace, TOPIC_MODELS);
    bool read = catch_up(&link, &(struct feed_source){topic, on_record, &reading}, error);
    if (read && reading.has_newer) {
        read = error_set(error, ERROR_SETUP,
                         "a later version of Sluice has written to %s: upgrade this command", topic);
    }
    free(topic);
    event_base_free(link.loop);
    return read;
}

/* A namespace without topics has no models, and is given no topic to say so. */
static bool load_registry(struct registry *registry, rd_kafka_t *client, const struct kafka_settings *kafka,
                          bool is_changing, struct error *error) {
    if (!connection_open(client, kafka, error)) {
        return false;
    }
    if (!namespace_exists(client, kafka->namespace)) {
        return !is_changing || namespace_explain_missing(client, kafka->namespace, error);
    }
    return connection_prepare(client, kafka, TOPIC_MODELS, error) && read_registry(registry, kafka, error);
}

static bool store(struct publisher *publisher, const struct model_change *change, struct error *error) {
    json_t *value = json_loads(change->record.value.data, 0, NULL);
    bool stored =
        publisher_write(publisher, &(struct receipt){0}, TOPIC_MODELS, change->record.key, value, error);
    json_decref(value);
    if (stored) {
        console_note("%s", change->outcome);
    }
    return stored;
}

static bool run(const struct invocation *invocation, struct error *error) {
    const struct options *options = &invocation->options;
    const struct kafka_settings *kafka = &invocation->common.kafka;
    bool unset = json_is_true(options_value(options, "unset"));
    struct model_change change = {0};
    if ((options->arguments.count > 0 || unset) &&
        !model_change_read(&change, &options->arguments, unset, error)) {
        return false;
    }
    struct registry registry = {0};
    struct publisher *publisher = publisher_new(kafka, error);
    bool done = publisher && load_registry(&registry, publisher_client(publisher), kafka, change.verb, error);
    if (done && change.verb) {
        done = model_change_plan(&change, &registry, error) && store(publisher, &change, error);
    } else if (done) {
        done = model_list_print(&registry, publisher_client(publisher), &invocation->common,
                                json_is_true(options_value(options, "json")), error);
    }
    model_change_free(&change);
    registry_free(&registry);
    publisher_free(publisher);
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
