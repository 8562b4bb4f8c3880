#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "producer-tools/command.h"
#include "producer-tools/shared/bootstrap.h"
#include "producer-tools/shared/follower.h"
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

struct tailing {
    struct reader *reader;
    const char *brokers;
    struct reply_address address;
    const char *id;     /* or NULL */
    const char *origin; /* or NULL */
    bool as_json;
};

static bool show_streams(const struct tailing *tailing, struct error *error) {
    struct console console = console_open();
    struct transcript transcript = {.console = &console};
    struct stream_positions stream_positions = {0};
    enum reader_result result = READER_NOTHING;
    while (result != READER_FAILED && console_flush(&console, error)) {
        struct stream_record record;
        result = reader_next(tailing->reader, &record, error);
        if (result == READER_RECORD) {
            bool counts =
                stream_record_accept(stream_positions_find(&stream_positions, &record), &record, &console);
            if (counts && tailing->as_json) {
                console_write_json(&console, record.bytes, record.size);
            } else if (counts) {
                transcript_add(&transcript, &record);
            }
            stream_record_free(&record);
        }
        transcript_tick(&transcript);
    }
    transcript_free(&transcript);
    stream_positions_free(&stream_positions);
    /* There is no end to reach, so a reader that has had enough, as in `sluice tail | head`, is a success. */
    return error->code == ERROR_NONE;
}

static bool tail_all(const struct tailing *tailing, struct error *error) {
    if (!reader_follow(tailing->reader, tailing->address, READER_FROM_NOW, error)) {
        return false;
    }
    console_note("following %s from now on", reader_topic(tailing->reader, tailing->address));
    return show_streams(tailing, error);
}

/* Reads all that the topic holds, and leaves in `origin` that of the job which began last, if any. */
static bool find_latest(const struct tailing *tailing, char origin[ORIGIN_SIZE], struct error *error) {
    int64_t note_ms = clock_monotonic_ms() + SILENCE_MS;
    bool several = false;
    int64_t began_ms = 0;
    int32_t partition = -1;
    struct stream_record record;
    enum reader_result result;
    while ((result = reader_next(tailing->reader, &record, error)) != READER_AT_END) {
        if (result == READER_FAILED) {
            return false;
        }
        if (result == READER_RECORD) {
            const rd_kafka_message_t *message = reader_message(tailing->reader);
            int64_t written_ms = rd_kafka_message_timestamp(message, NULL);
            several = several || (origin[0] && strcmp(origin, record.origin) != 0);
            if (!origin[0] ||
                (record.seq == 0 && (message->partition == partition || written_ms >= began_ms))) {
                began_ms = written_ms;
                partition = message->partition;
                snprintf(origin, ORIGIN_SIZE, "%s", record.origin);
            }
            stream_record_free(&record);
        }
        if (clock_monotonic_ms() > note_ms) {
            console_note("still searching for job %s", tailing->id);
            note_ms = INT64_MAX;
        }
    }
    if (several) {
        console_note("several jobs have this id; following the latest, %s (--origin picks another)", origin);
    }
    return true;
}

static bool tail_one(const struct tailing *tailing, struct error *error) {
    struct follower follower = {
        .reader = tailing->reader,
        .brokers = tailing->brokers,
        .id = tailing->id,
        .printer = {.console = console_open(), .as_json = tailing->as_json},
    };
    bool working = reader_follow(tailing->reader, tailing->address, READER_FROM_START, error);
    if (tailing->origin) {
        snprintf(follower.origin, sizeof follower.origin, "%s", tailing->origin);
    } else {
        working = working && find_latest(tailing, follower.origin, error);
        reader_rewind(tailing->reader);
    }
    while (working && !follower_is_done(&follower)) {
        working = follower_step(&follower, error);
    }
    answer_printer_free(&follower.printer);
    return working && follower_outcome(&follower, error);
}

static bool run(const struct invocation *invocation, struct error *error) {
    const struct options *options = &invocation->options;
    json_t *partition = options_value(options, "reply-partition");
    struct tailing tailing = {
        .brokers = invocation->common.kafka.brokers,
        .address.topic = json_string_value(options_value(options, "reply-topic")),
        .address.partition = partition ? (int32_t)json_integer_value(partition) : -1,
        .id = options->arguments.count ? options->arguments.items[0] : NULL,
        .origin = json_string_value(options_value(options, "origin")),
        .as_json = json_is_true(options_value(options, "json")),
    };
    if (tailing.origin && !tailing.id) {
        return error_set(error, ERROR_SETUP, "--origin needs the job's ID too");
    }
    if (tailing.id && !stream_check_name(tailing.id, tailing.origin, error)) {
        return false;
    }
    tailing.reader = reader_new(&invocation->common.kafka, tailing.id, error);
    bool succeeded = tailing.reader && (tailing.id ? tail_one : tail_all)(&tailing, error);
    reader_free(tailing.reader);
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
