/* Follows one job's stream to its end, and shows it. */
#pragma once

#include "producer-tools/shared/answer_printer.h"
#include "producer-tools/shared/reader.h"

/* Zeroed but for the first group of members, and what struct answer needs. */
struct follower {
    struct reader *reader; /* made for `id` */
    const char *brokers;
    const char *id;
    char origin[ORIGIN_SIZE]; /* if empty, it becomes that of the first record */

    struct printer printer;
    bool begun;               /* a record has come */
    int64_t waiting_since_ms; /* when the wait for the next began; 0 before it has */
    bool silence_noted;
};

/* Waits a moment for a record and shows it. After a silence it says what it waits for.
 * False when reading or writing has failed. */
bool follower_step(struct follower *follower, struct error *error);

/* Whether no record has come for SILENCE_MS. */
bool follower_is_silent(const struct follower *follower);

bool follower_is_done(const struct follower *follower);

/* Once it is done: whether the job has succeeded. */
bool follower_outcome(const struct follower *follower, struct error *error);
