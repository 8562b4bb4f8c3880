/* Shows one job's stream: its text on standard output, choice after choice, or its records as they are. */
#pragma once

#include "base/buffer.h"
#include "job/job.h"
#include "producer-tools/stream.h"

/* Zeroed but for `console` and `as_json`. */
struct answer {
    struct console console;
    bool as_json;
    struct stream_place place;
    int shown_choice; /* the one being written; later ones are held until it has finished */
    struct {
        struct buffer held;
        bool begun;
        bool finished;
    } choices[MAX_CHOICES];
    struct error failure; /* unless ERROR_NONE, why the job has no whole answer */
};

/* Takes the stream's next record. After the one that is done, `place.rule.done` is set. */
void answer_add(struct answer *answer, const struct stream_record *record);

void answer_free(struct answer *answer);
