#include <signal.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/random_id.h"
#include "producer-tools/command.h"
#include "producer-tools/send/prompt_input.h"
#include "producer-tools/shared/bootstrap.h"
#include "producer-tools/shared/follower.h"
#include "producer-tools/shared/interrupts.h"
#include "producer-tools/shared/job_flags.h"
#include "producer-tools/shared/job_format.h"
#include "producer-tools/shared/job_line.h"
#include "producer-tools/shared/loss_watch.h"
#include "producer-tools/shared/namespace.h"
#include "producer-tools/shared/sync_producer.h"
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
    struct publisher *publisher;
    struct follower follower;
    int64_t deadline_ms; /* monotonic; by when a worker should have said that it has expired, or 0 */
    struct loss_watch *losses;
    struct watched_job watched;
    bool is_lost;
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

/* Whether the job's own destination is usable is the worker's decision, so its absence is no failure. */
static bool follow_reply(struct sending *sending, struct error *error) {
    struct reply_address reply = {sending->envelope.reply_topic, sending->envelope.reply_partition};
    if ((reply.topic || reply.partition >= 0) && !reader_can_follow(sending->follower.reader, reply)) {
        reader_expect(sending->follower.reader, reply);
        return true;
    }
    return reader_follow(sending->follower.reader, reply, READER_FROM_NOW, error);
}

static bool has_read_until(void *context, int64_t when_ms) {
    struct sending *sending = context;
    return sources_have_read_until(reader_sources(sending->follower.reader), when_ms);
}

static void on_lost(void *context, struct watched_job *job) {
    (void)job;
    struct sending *sending = context;
    sending->is_lost = true;
}

static bool prepare(struct sending *sending, const struct kafka_settings *kafka, struct error *error) {
    static const struct loss_handler handler = {.has_read_until = has_read_until, .on_lost = on_lost};
    sending->publisher = publisher_new(kafka, error);
    rd_kafka_t *client = sending->publisher ? publisher_client(sending->publisher) : NULL;
    if (!client || !connection_open(client, kafka, error) ||
        !namespace_await(client, kafka->namespace, sending->deadline_ms, error)) {
        return false;
    }
    struct follower *follower = &sending->follower;
    follower->brokers = kafka->brokers;
    follower->id = json_string_value(json_object_get(sending->job, "id"));
    follower->reader = reader_new(kafka, follower->id, error);
    sending->losses = loss_watch_new(kafka, &handler, sending);
    bool is_usual = !sending->envelope.reply_topic && sending->envelope.reply_partition < 0;
    /* The usual place is always read: a job whose destination is unusable gets its error there. */
    return follower->reader && follow_reply(sending, error) &&
           (is_usual || reader_follow(follower->reader, USUAL_ADDRESS, READER_FROM_NOW, error));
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
        loss_watch_poll(sending->losses);
        if (sending->is_lost) {
            return error_set(error, ERROR_INTERNAL, "%s: send it again", JOB_WAS_LOST);
        }
        if (!follower_step(follower, error)) {
            return false;
        }
        sending->watched.heard_ms =
            follower->waiting_since_ms ? follower->waiting_since_ms : clock_monotonic_ms();
    }
    return true;
}

/* Nobody is left to read the answer, so no worker should spend time on it. */
static void abandon(struct sending *sending) {
    struct follower *follower = &sending->follower;
    struct error error;
    console_make_way(&follower->printer.console);
    if (publisher_cancel(sending->publisher, follower->id, follower->origin, &error)) {
        console_note("cancelled job %s", follower->id);
    } else {
        console_note("error: cannot cancel job %s: %s", follower->id, error.message);
    }
}

static bool publish_and_follow(struct sending *sending, struct error *error) {
    struct follower *follower = &sending->follower;
    sigset_t interrupts = interrupts_hold();
    struct receipt receipt;
    if (!publisher_write(sending->publisher, &receipt, TOPIC_REQUESTS, follower->id, sending->job, error) ||
        !read_envelope(sending, receipt.timestamp_ms, error)) {
        return false;
    }
    kafka_record_origin(follower->origin, receipt.partition, receipt.offset);
    sending->watched = (struct watched_job){
        .partition = receipt.partition, .offset = receipt.offset, .arrived_ms = receipt.arrived_ms};
    loss_watch_add(sending->losses, &sending->watched);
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
    loss_watch_free(sending.losses);
    reader_free(sending.follower.reader);
    publisher_free(sending.publisher);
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
