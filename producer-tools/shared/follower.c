#include "producer-tools/shared/follower.h"

#include "base/clock.h"

void follower_add(struct follower *follower, const struct stream_record *record) {
    follower->begun = true;
    follower->waiting_since_ms = 0;
    follower->silence_noted = false;
    answer_printer_add(&follower->printer, record);
}

static void note_silence(struct follower *follower) {
    const struct kafka_link *link = &follower->session->link;
    console_make_way(&follower->printer.console);
    if (!reply_consumer_is_connected(follower->replies)) {
        console_note("waiting for Kafka at %s, which does not answer", link->settings->brokers);
    } else if (follower->begun) {
        console_note("waiting for the rest of job %s: its worker is busy, or has stopped and another is to "
                     "take over",
                     follower->id);
    } else {
        console_note("waiting for a worker to answer job %s on %s: is sluice-worker running, with the same "
                     "--brokers (%s) and --namespace?",
                     follower->id, link->topics[TOPIC_TOKENS], link->settings->brokers);
    }
    follower->silence_noted = true;
}

bool follower_step(struct follower *follower, struct error *error) {
    /* The clock starts here, so that time spent writing to a slow pipe is no silence. */
    if (follower->waiting_since_ms == 0) {
        follower->waiting_since_ms = clock_monotonic_ms();
    }
    if (!session_step(follower->session, error)) {
        return false;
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
