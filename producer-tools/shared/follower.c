#include "producer-tools/shared/follower.h"

#include <string.h>

#include "base/clock.h"
#include "producer-tools/shared/bootstrap.h"

static void take_record(struct follower *follower, const struct stream_record *record) {
    if (!follower->origin[0]) {
        snprintf(follower->origin, sizeof follower->origin, "%s", record->origin);
    }
    if (strcmp(record->origin, follower->origin) == 0) {
        follower->begun = true;
        follower->waiting_since_ms = 0;
        follower->silence_noted = false;
        answer_printer_add(&follower->printer, record);
    }
}

static void note_silence(struct follower *follower) {
    const char *topic = reader_topic(follower->reader, USUAL_ADDRESS);
    console_make_way(&follower->printer.console);
    if (!reader_is_connected(follower->reader)) {
        console_note("waiting for Kafka at %s, which does not answer", follower->brokers);
    } else if (follower->begun) {
        console_note("waiting for the rest of job %s: its worker is busy, or has stopped and another is to "
                     "take over",
                     follower->id);
    } else {
        console_note("waiting for a worker to answer job %s on %s: is sluice-worker running, with the same "
                     "--brokers (%s) and --namespace?",
                     follower->id, topic, follower->brokers);
    }
    follower->silence_noted = true;
}

bool follower_step(struct follower *follower, struct error *error) {
    /* The clock starts here, so that time spent writing to a slow pipe is no silence. */
    if (follower->waiting_since_ms == 0) {
        follower->waiting_since_ms = clock_monotonic_ms();
    }
    struct stream_record record;
    enum reader_result result = reader_next(follower->reader, &record, error);
    if (result == READER_FAILED) {
        return false;
    }
    if (result == READER_RECORD) {
        take_record(follower, &record);
        stream_record_free(&record);
    }
    if (!follower->silence_noted && follower_is_silent(follower)) {
        note_silence(follower);
    }
    return console_flush(&follower->printer.console, error);
}

bool follower_is_silent(const struct follower *follower) {
    return follower->waiting_since_ms != 0 && clock_monotonic_ms() - follower->waiting_since_ms >= SILENCE_MS;
}

bool follower_is_done(const struct follower *follower) {
    return follower->printer.rule.done;
}

bool follower_outcome(const struct follower *follower, struct error *error) {
    *error = follower->printer.failure;
    return error->code == ERROR_NONE;
}
