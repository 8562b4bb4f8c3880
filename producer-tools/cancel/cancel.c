#include "base/memory.h"
#include "producer-tools/command.h"
#include "producer-tools/shared/bootstrap.h"
#include "producer-tools/shared/namespace.h"
#include "producer-tools/shared/sync_producer.h"

static const struct option_spec SPECS[] = {
    {"origin", OPTION_TEXT, 0, "PARTITION:OFFSET", "Cancel only the job of this request record",
     .flag_only = true},
};

static bool find_namespace(rd_kafka_t *client, const struct kafka_settings *kafka, struct error *error) {
    return connection_open(client, kafka, error) &&
           (namespace_exists(client, kafka->namespace) ||
            namespace_explain_missing(client, kafka->namespace, error));
}

static bool run(const struct invocation *invocation, struct error *error) {
    if (invocation->options.arguments.count == 0) {
        return error_set(error, ERROR_SETUP, "name the job to cancel: sluice cancel ID");
    }
    const char *id = invocation->options.arguments.items[0];
    const char *origin = json_string_value(options_value(&invocation->options, "origin"));
    if (!stream_check_name(id, origin, error)) {
        return false;
    }
    struct publisher *publisher = publisher_new(&invocation->common.kafka, error);
    bool asked = publisher && find_namespace(publisher_client(publisher), &invocation->common.kafka, error) &&
                 publisher_cancel(publisher, id, origin, error);
    if (asked) {
        console_note("asked the workers to cancel job %s", id);
    }
    publisher_free(publisher);
    return asked;
}

const struct command COMMAND_CANCEL = {
    .name = "cancel",
    .usage = "[options] ID",
    .summary = "Cancels the jobs with this id, queued or running.",
    .max_arguments = 1,
    .table = {"Options (flags only)", SPECS, COUNT_OF(SPECS)},
    .run = run,
};
