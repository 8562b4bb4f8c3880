#include <signal.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/random_id.h"
#include "client/job_client.h"
#include "producer-tools/command.h"
#include "producer-tools/send/prompt_input.h"
#include "producer-tools/shared/follower.h"
#include "producer-tools/shared/interrupts.h"
#include "producer-tools/shared/job_flags.h"
#include "producer-tools/shared/job_format.h"
#include "producer-tools/shared/job_line.h"
#include "producer-tools/shared/namespace.h"
#include "protocol/envelope.h"
#include "protocol/json_text.h"

enum {
    ID_RANDOM_BYTES = 6,
};

static const struct option_spec SPECS[] = {
    {"raw", OPTION_SWITCH, 0, NULL, "Continue the prompt as it is, without the chat template",
     .flag_only = true},
    {"json", OPTION_SWITCH, 0, NULL, "Print the stream's records, one a line", .flag_only = true},
};

struct sending {
    json_t *job;
    struct envelope envelope;
    struct session session;
    struct job_client client;
    struct receipt receipt;
    struct follower follower;
    int64_t deadline_ms; /* monotonic; by when a worker should have said that it has expired, or 0 */
    char origin[ORIGIN_SIZE];
};

static bool add_prompt(json_t *job, const struct options *options, struct error *error) {
    bool raw = json_is_true(options_value(options, "raw"));
    struct buffer prompt = {0};
    bool usable =
        prompt_input_read(&prompt, options->arguments.count ? options->arguments.items[0] : NULL, error);
    if (usable && raw) {
        json_object_set_new(job, "prompt", json_stringn(prompt.data, prompt.length));
    } else if (usable) {
        json_object_set_new(
            job, "messages",
            json_pack("[{s:s, s:s%}]", "role", "user", "content", prompt.data, prompt.length));
    }
    buffer_free(&prompt);
    return usable;
}

/* The envelope is read as a worker will read it, so that both agree on where the stream goes and when it
 * expires. `now_ms` is Unix time. */
static bool read_envelope(struct sending *sending, int64_t now_ms, struct error *error) {
    struct buffer text = {0};
    json_text_append(&text, sending->job);
    struct job_body *body = job_body_new(text.data, text.length);
    envelope_free(&sending->envelope);
    bool valid = envelope_read(&sending->envelope, body, now_ms, error);
    int64_t deadline_ms = sending->envelope.deadline_ms;
    sending->deadline_ms =
        deadline_ms ? MAX(clock_monotonic_ms() + (deadline_ms - now_ms) + SILENCE_MS, 1) : 0;
    job_body_free(body);
    return valid;
}

static bool compose(struct sending *sending, const struct options *options, struct error *error) {
    char *id = random_id_new("send-", ID_RANDOM_BYTES);
    sending->job = json_pack("{s:s}", "id", id);
    free(id);
    if (!job_flags_apply(sending->job, options, error)) {
        return false;
    }
    struct buffer members = {0};
    job_line_append_members(&members, &(struct json_slice){0}, sending->job);
    sending->follower.printer.has_format = job_format_is_given(&members);
    buffer_free(&members);
    return add_prompt(sending->job, options, error) && read_envelope(sending, clock_unix_ms(), error);
}

static void on_record(void *context, struct client_job *job, const struct stream_record *record,
                      bool is_fallback) {
    (void)job;
    (void)is_fallback;
    struct sending *sending = context;
    follower_add(&sending->follower, record);
}

/* Other jobs may have this id, so only the stream of the record that the broker has stored counts. */
static void on_published(void *context, struct client_job *job, rd_kafka_resp_err_t refusal) {
    struct sending *sending = context;
    sending->session.refusal = refusal;
    sending->receipt = producer_receipt(sending->session.link.producer);
    kafka_record_origin(sending->origin, job->watched.partition, job->watched.offset);
    memcpy(job->origin, sending->origin, ORIGIN_SIZE);
}

static void on_lost(void *context, struct client_job *job) {
    struct sending *sending = context;
    struct error error;
    job_client_forget(job);
    error_set(&error, ERROR_INTERNAL, "%s: send it again", JOB_WAS_LOST);
    kafka_link_fail(&sending->session.link, &error);
}

/* Whether the job's own destination is usable is the worker's decision, so its absence is no failure. The
 * usual place is always read: a job whose destination is unusable gets its error there. */
static bool follow_replies(struct sending *sending, struct error *error) {
    struct reply_consumer *replies = &sending->client.replies;
    struct reply_address own = {sending->envelope.reply_topic, sending->envelope.reply_partition};
    const char *id = sending->follower.id;
    return ((!own.topic && own.partition < 0) ||
            reply_consumer_follow(replies, own, REPLIES_FROM_NOW_OR_LATER, id, error)) &&
           reply_consumer_follow(replies, USUAL_ADDRESS, REPLIES_FROM_NOW, id, error);
}

static bool prepare(struct sending *sending, const struct kafka_settings *kafka, struct error *error) {
    static const struct job_handler handler = {
        .on_record = on_record, .on_published = on_published, .on_lost = on_lost};
    struct session *session = &sending->session;
    sending->follower.session = session;
    sending->follower.replies = &sending->client.replies;
    sending->follower.id = json_string_value(json_object_get(sending->job, "id"));
    return session_open(session, kafka, &ONE_OFF_WRITES, error) &&
           namespace_await(session_client(session), kafka->namespace, sending->deadline_ms, error) &&
           job_client_open(&sending->client, &session->link, NULL, &handler, sending, error) &&
           session_ensure_topic(session, TOPIC_TOKENS, error) && follow_replies(sending, error) &&
           session_ensure_topic(session, TOPIC_REQUESTS, error);
}

static bool publish(struct sending *sending, struct error *error) {
    struct buffer body = {0};
    json_text_append(&body, sending->job);
    job_client_publish(job_client_job(&sending->client, sending->follower.id), body.data + 1, body.length - 2,
                       NULL);
    buffer_free(&body);
    return session_flush(&sending->session, TOPIC_REQUESTS, error) &&
           read_envelope(sending, sending->receipt.timestamp_ms, error);
}

static bool await_end(struct sending *sending, const sigset_t *interrupts, struct error *error) {
    struct follower *follower = &sending->follower;
    while (!follower_is_done(follower)) {
        if (interrupts_take(interrupts)) {
            return error_set(error, ERROR_NONE, "interrupted");
        }
        if (sending->deadline_ms && clock_monotonic_ms() > sending->deadline_ms &&
            follower_is_silent(follower)) {
            return error_set(error, ERROR_DEADLINE_EXCEEDED,
                             "deadline_exceeded: no worker has finished job %s in time", follower->id);
        }
        if (!follower_step(follower, error)) {
            return false;
        }
    }
    return true;
}

/* Nobody is left to read the answer, so no worker should spend time on it. */
static void abandon(struct sending *sending) {
    struct follower *follower = &sending->follower;
    struct error error;
    console_make_way(&follower->printer.console);
    consumer_stop(sending->client.replies.consumer);
    if (session_cancel(&sending->session, follower->id, sending->origin, &error)) {
        console_note("cancelled job %s", follower->id);
    } else {
        console_note("error: cannot cancel job %s: %s", follower->id, error.message);
    }
}

static bool publish_and_follow(struct sending *sending, struct error *error) {
    struct follower *follower = &sending->follower;
    sigset_t interrupts = interrupts_hold();
    if (!publish(sending, error)) {
        return false;
    }
    job_client_start(&sending->client);
    bool ended = await_end(sending, &interrupts, error);
    /* From here a second Ctrl-C ends the process at once. */
    pthread_sigmask(SIG_UNBLOCK, &interrupts, NULL);
    if (!follower_is_done(follower)) {
        abandon(sending);
    }
    return ended && follower_outcome(follower, error);
}

static bool run(const struct invocation *invocation, struct error *error) {
    struct sending sending = {0};
    sending.follower.printer.console = console_open();
    sending.follower.printer.as_json = json_is_true(options_value(&invocation->options, "json"));
    bool succeeded = compose(&sending, &invocation->options, error) &&
                     prepare(&sending, &invocation->common.kafka, error) &&
                     publish_and_follow(&sending, error);
    answer_printer_free(&sending.follower.printer);
    job_client_close(&sending.client);
    session_close(&sending.session);
    envelope_free(&sending.envelope);
    json_decref(sending.job);
    return succeeded;
}

const struct command COMMAND_SEND = {
    .name = "send",
    .usage = "[options] [PROMPT]",
    .summary = "Publishes one chat job, from PROMPT or standard input, and streams the answer.",
    .max_arguments = 1,
    .table = {"Options (flags only)", SPECS, COUNT_OF(SPECS)},
    .takes_job_fields = true,
    .run = run,
};
