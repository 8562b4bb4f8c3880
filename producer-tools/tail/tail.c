#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "producer-tools/command.h"
#include "producer-tools/shared/follower.h"
#include "producer-tools/shared/namespace.h"
#include "producer-tools/tail/stream_positions.h"
#include "producer-tools/tail/transcript.h"

static const struct option_spec SPECS[] = {
    {"json", OPTION_SWITCH, 0, NULL, "Print the records, one a line", .flag_only = true},
    {"origin", OPTION_TEXT, 0, "PARTITION:OFFSET", "With ID: the job of this request record (the latest)",
     .flag_only = true},
    {"reply-topic", OPTION_TEXT, 0, "TOPIC", "The topic to read (llm.tokens)", .flag_only = true},
    {"reply-partition", OPTION_INTEGER, 0, "N", "Read only this partition", .maximum = INT32_MAX,
     .flag_only = true},
};

/* The search for the job that began last, among those with the id. */
struct search {
    bool has_several;
    int64_t began_ms;
    int32_t partition;
};

struct tailing {
    struct session session;
    struct reply_consumer replies;
    struct reply_address address;
    const char *id;           /* or NULL */
    char origin[ORIGIN_SIZE]; /* if empty, it becomes that of the first record */
    bool as_json;
    void (*take)(struct tailing *tailing, const struct stream_record *record,
                 const struct kafka_message *message);

    /* With an id: */
    struct search search;
    struct follower follower;

    /* Without: */
    struct console console;
    struct transcript transcript;
    struct stream_positions positions;
};

/* Comparing keys first spares the parsing of every other job's records. */
static void on_reply(void *context, const struct kafka_message *message, bool is_fallback) {
    (void)is_fallback;
    struct tailing *tailing = context;
    const struct kafka_record *reply = &message->record;
    const char *id = tailing->id;
    bool is_anothers =
        id && reply->key && (reply->key_length != strlen(id) || memcmp(reply->key, id, strlen(id)) != 0);
    struct stream_record record;
    if (is_anothers || !stream_record_read(&record, reply->value, reply->value_length)) {
        return;
    }
    if (!id || strcmp(record.id, id) == 0) {
        tailing->take(tailing, &record, message);
    }
    stream_record_free(&record);
}

static void show_any(struct tailing *tailing, const struct stream_record *record,
                     const struct kafka_message *message) {
    (void)message;
    bool counts =
        stream_text_accept(stream_positions_find(&tailing->positions, record), record, &tailing->console);
    if (counts && tailing->as_json) {
        console_write_json(&tailing->console, record->bytes, record->size);
    } else if (counts) {
        transcript_add(&tailing->transcript, record);
    }
}

static bool tail_all(struct tailing *tailing, struct error *error) {
    const char *topic = tailing->address.topic;
    console_note("following %s from now on", topic ? topic : tailing->session.link.topics[TOPIC_TOKENS]);
    tailing->console = console_open();
    tailing->transcript.console = &tailing->console;
    tailing->take = show_any;
    while (console_flush(&tailing->console, error) && session_step(&tailing->session, error)) {
        transcript_tick(&tailing->transcript);
    }
    transcript_free(&tailing->transcript);
    stream_positions_free(&tailing->positions);
    /* There is no end to reach, so a reader that has had enough, as in `sluice tail | head`, is a success. */
    return error->code == ERROR_NONE;
}

static void note_start(struct tailing *tailing, const struct stream_record *record,
                       const struct kafka_message *message) {
    struct search *search = &tailing->search;
    search->has_several |= tailing->origin[0] && strcmp(tailing->origin, record->origin) != 0;
    bool is_later = message->partition == search->partition || message->timestamp_ms >= search->began_ms;
    if (!tailing->origin[0] || (record->seq == 0 && is_later)) {
        search->began_ms = message->timestamp_ms;
        search->partition = message->partition;
        snprintf(tailing->origin, ORIGIN_SIZE, "%s", record->origin);
    }
}

/* Reads all that the topic holds, and sets the origin to that of the job which began last, if any. */
static bool find_latest(struct tailing *tailing, struct error *error) {
    int64_t note_ms = clock_monotonic_ms() + SILENCE_MS;
    tailing->take = note_start;
    while (!consumer_has_ended(tailing->replies.consumer)) {
        if (!session_step(&tailing->session, error)) {
            return false;
        }
        if (clock_monotonic_ms() > note_ms) {
            console_note("still searching for job %s", tailing->id);
            note_ms = INT64_MAX;
        }
    }
    if (tailing->search.has_several) {
        console_note("several jobs have this id; following the latest, %s (--origin picks another)",
                     tailing->origin);
    }
    consumer_rewind(tailing->replies.consumer);
    return true;
}

static void show_own(struct tailing *tailing, const struct stream_record *record,
                     const struct kafka_message *message) {
    (void)message;
    if (!tailing->origin[0]) {
        snprintf(tailing->origin, ORIGIN_SIZE, "%s", record->origin);
    }
    if (strcmp(record->origin, tailing->origin) == 0) {
        follower_add(&tailing->follower, record);
    }
}

static bool tail_one(struct tailing *tailing, struct error *error) {
    struct follower *follower = &tailing->follower;
    *follower = (struct follower){
        .session = &tailing->session,
        .replies = &tailing->replies,
        .id = tailing->id,
        .printer = {.console = console_open(), .as_json = tailing->as_json},
    };
    bool working = tailing->origin[0] || find_latest(tailing, error);
    tailing->take = show_own;
    while (working && !follower_is_done(follower)) {
        working = follower_step(follower, error);
    }
    answer_printer_free(&follower->printer);
    return working && follower_outcome(follower, error);
}

static bool start_reading(struct tailing *tailing, const struct kafka_settings *kafka, struct error *error) {
    if (!session_open(&tailing->session, kafka, NULL, error) ||
        !reply_consumer_open(&tailing->replies, &tailing->session.link, NULL, on_reply, tailing, error)) {
        return false;
    }
    rd_kafka_t *client = consumer_client(tailing->replies.consumer);
    if (!session_connect(client, kafka, error) || !namespace_await(client, kafka->namespace, 0, error) ||
        !topics_ensure(client, kafka->namespace, &(enum topic_kind){TOPIC_TOKENS}, 1, error) ||
        !reply_consumer_follow(&tailing->replies, tailing->address,
                               tailing->id ? REPLIES_FROM_START : REPLIES_FROM_NOW, tailing->id, error)) {
        return false;
    }
    consumer_start(tailing->replies.consumer);
    return true;
}

static bool run(const struct invocation *invocation, struct error *error) {
    const struct options *options = &invocation->options;
    json_t *partition = options_value(options, "reply-partition");
    const char *origin = json_string_value(options_value(options, "origin"));
    struct tailing tailing = {
        .address.topic = json_string_value(options_value(options, "reply-topic")),
        .address.partition = partition ? (int32_t)json_integer_value(partition) : -1,
        .id = options->arguments.count ? options->arguments.items[0] : NULL,
        .as_json = json_is_true(options_value(options, "json")),
    };
    if (origin && !tailing.id) {
        return error_set(error, ERROR_SETUP, "--origin needs the job's ID too");
    }
    if (tailing.id && !stream_text_check_name(tailing.id, origin, error)) {
        return false;
    }
    snprintf(tailing.origin, ORIGIN_SIZE, "%s", origin ? origin : "");
    bool succeeded = start_reading(&tailing, &invocation->common.kafka, error) &&
                     (tailing.id ? tail_one : tail_all)(&tailing, error);
    reply_consumer_close(&tailing.replies);
    session_close(&tailing.session);
    return succeeded;
}

const struct command COMMAND_TAIL = {
    .name = "tail",
    .usage = "[options] [ID]",
    .summary = "Follows every stream from now on, or one job from its start.",
    .max_arguments = 1,
    .table = {"Options (flags only)", SPECS, COUNT_OF(SPECS)},
    .run = run,
};
