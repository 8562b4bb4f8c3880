#include <signal.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/random_id.h"
#include "producer-tools/command.h"
#include "producer-tools/connection.h"
#include "producer-tools/follower.h"
#include "producer-tools/interrupts.h"
#include "producer-tools/job_flags.h"
#include "producer-tools/prompt.h"
#include "producer-tools/publisher.h"
#include "protocol/envelope.h"

enum {
    ID_RANDOM_BYTES = 6,
    LOOK_AGAIN_MS = 1000,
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
    int64_t look_again_ms; /* when to look for a reply topic or partition that was absent; 0 if none was */
};

static bool add_prompt(json_t *job, const struct options *options, struct error *error) {
    bool raw = json_is_true(options_value(options, "raw"));
    struct buffer prompt = {0};
    bool usable = prompt_read(&prompt, options->arguments.count ? options->arguments.items[0] : NULL, error);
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

/* The envelope is read as a worker will read it, so that both agree on where the stream goes. */
static bool compose(struct sending *sending, const struct options *options, struct error *error) {
    char *id = random_id_new("send-", ID_RANDOM_BYTES);
    sending->job = json_pack("{s:s}", "id", id);
    free(id);
    if (!job_flags_apply(sending->job, options, error) || !add_prompt(sending->job, options, error)) {
        return false;
    }
    char *body = json_dumps(sending->job, JSON_COMPACT);
    bool valid = envelope_read(&sending->envelope, body, strlen(body), clock_unix_ms(), error);
    free(body);
    return valid;
}

/* Whether the job's own destination is usable is the worker's decision, so its absence is no failure. */
static bool follow_reply(struct sending *sending, enum reader_start start, struct error *error) {
    struct reply_address reply = {sending->envelope.reply_topic, sending->envelope.reply_partition};
    if (!reader_can_follow(sending->follower.reader, reply)) {
        sending->look_again_ms = clock_monotonic_ms() + LOOK_AGAIN_MS;
        return true;
    }
    sending->look_again_ms = 0;
    return reader_follow(sending->follower.reader, reply, start, error);
}

static bool prepare(struct sending *sending, const struct kafka_settings *kafka, struct error *error) {
    sending->publisher = publisher_new(kafka, error);
    if (!sending->publisher) {
        return false;
    }
    struct follower *follower = &sending->follower;
    follower->brokers = kafka->brokers;
    follower->id = sending->envelope.id;
    follower->reader = reader_new(kafka, follower->id, error);
    /* The usual place is always read: a job whose destination is unusable gets its error there. */
    return follower->reader && reader_follow(follower->reader, USUAL_ADDRESS, READER_FROM_NOW, error) &&
           follow_reply(sending, READER_FROM_NOW, error);
}

static bool await_end(struct sending *sending, const sigset_t *interrupts, struct error *error) {
    struct follower *follower = &sending->follower;
    int64_t deadline_ms = sending->envelope.deadline_ms;
    while (!follower_is_done(follower)) {
        if (interrupts_take(interrupts)) {
            return error_set(error, ERROR_NONE, "interrupted");
        }
        if (deadline_ms && clock_unix_ms() > deadline_ms + SILENCE_MS && follower_is_silent(follower)) {
            return error_set(error, ERROR_DEADLINE_EXCEEDED,
                             "deadline_exceeded: no worker has finished job %s in time", follower->id);
        }
        bool look_again = sending->look_again_ms && clock_monotonic_ms() > sending->look_again_ms;
        if ((look_again && !follow_reply(sending, READER_FROM_START, error)) ||
            !follower_step(follower, error)) {
            return false;
        }
    }
    return true;
}

/* Nobody is left to read the answer, so no worker should spend time on it. */
static void abandon(struct sending *sending) {
    struct follower *follower = &sending->follower;
    struct error error;
    console_make_way(&follower->answer.console);
    if (publisher_cancel(sending->publisher, follower->id, follower->origin, &error)) {
        console_note("cancelled job %s", follower->id);
    } else {
        console_note("error: cannot cancel job %s: %s", follower->id, error.message);
    }
}

static bool publish_and_follow(struct sending *sending, struct error *error) {
    struct follower *follower = &sending->follower;
    sigset_t interrupts = interrupts_hold();
    if (!publisher_write(sending->publisher, follower->origin, TOPIC_REQUESTS, follower->id, sending->job,
                         error)) {
        return false;
    }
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
    sending.follower.answer.console = console_open();
    sending.follower.answer.as_json = json_is_true(options_value(&invocation->options, "json"));
    bool succeeded = compose(&sending, &invocation->options, error) &&
                     prepare(&sending, &invocation->common.kafka, error) &&
                     publish_and_follow(&sending, error);
    answer_free(&sending.follower.answer);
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
