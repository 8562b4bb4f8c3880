#include "base/memory.h"
#include "producer-tools/command.h"
#include "producer-tools/shared/namespace.h"
#include "producer-tools/shared/session.h"
#include "producer-tools/shared/stream_text.h"

static const struct option_spec SPECS[] = {
    {"origin", OPTION_TEXT, 0, "PARTITION:OFFSET", "Cancel only the job of this request record",
     .flag_only = true},
};

static bool find_namespace(rd_kafka_t *client, const char *namespace, struct error *error) {
    return namespace_exists(client, namespace) || namespace_explain_missing(client, namespace, error);
}

static bool run(const struct invocation *invocation, struct error *error) {
    if (invocation->options.arguments.count == 0) {
        return error_set(error, ERROR_SETUP, "name the job to cancel: sluice cancel ID");
    }
    const char *id = invocation->options.arguments.items[0];
    const char *origin = json_string_value(options_value(&invocation->options, "origin"));
    if (!stream_text_check_name(id, origin, error)) {
        return false;
    }
    const struct kafka_settings *kafka = &invocation->common.kafka;
    struct session session = {0};
    bool asked = session_open(&session, kafka, &ONE_OFF_WRITES, error) &&
                 find_namespace(session_client(&session), kafka->namespace, error) &&
                 session_cancel(&session, id, origin, error);
    if (asked) {
        console_note("asked the workers to cancel job %s", id);
    }
    session_close(&session);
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
