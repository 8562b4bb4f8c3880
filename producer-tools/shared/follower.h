/* Shows one job's stream to its end, and says what it waits for. */
#pragma once

#include "client/reply_consumer.h"
#include "producer-tools/shared/answer_printer.h"
#include "producer-tools/shared/session.h"

/* Zeroed but for the first group of members, and what struct answer_printer needs. */
struct follower {
    struct session *session;
    const struct reply_consumer *replies;
    const char *id;

    struct answer_printer printer;
    bool begun;               /* a record has come */
    int64_t waiting_since_ms; /* when the wait for the next began; 0 before it has */
    bool silence_noted;
};

/* Takes the stream's next record, during a step. */
void follower_add(struct follower *follower, const struct stream_record *record);

/* As session_step, and it also fails when the output has. */
bool follower_step(struct follower *follower, struct error *error);

/* Whether no record has come for SILENCE_MS. */
bool follower_is_silent(const struct follower *follower);

bool follower_is_done(const struct follower *follower);

/* Once it is done: whether the job has succeeded. */
bool follower_outcome(const struct follower *follower, struct error *error);
