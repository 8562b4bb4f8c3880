/* One job's answer, as an exact reader puts it together. */
#pragma once

#include <jansson.h>

#include "tests/simulator/clients.h"

struct answer {
    /* What the workers did. */
    uint64_t seed;
    unsigned variants_run; /* a bit for each */
    int64_t first_run_us;
    bool was_forwarded;

    /* What was done to the job. Times are 0 for never. */
    const struct log *removed_from; /* which lost its record before it had ended; or NULL */
    int64_t must_tell_us; /* an error must be logged after this, unless the loss has left no trace */
    bool must_count;      /* and a lost job be counted */
    bool lost_work_topic; /* that was deleted before it had ended */
    bool is_cut;          /* some of its stream or its journal has been removed */

    /* The reader's. */
    const struct log *log;
    bool is_redirected;           /* to the tokens topic, since its reply topic is gone */
    const struct process *writer; /* of the present attempt */
    int64_t attempt;
    int64_t next_seq;
    bool is_resuming; /* the latest record was a fence */
    bool done;
    int64_t superseded_us; /* when the present attempt, or `done`, arrived */
    bool has_straggler;
    unsigned variants_read;
    struct answer_choice {
        uint64_t state;
        int length;
        bool finished;
    } choices[MAX_JOB_CHOICES];
};

/* Whether its reader is to get nothing but the answer. Once retention has cut the journal, a job goes on as a
 * stream; and a record that is no JSON cannot say what it wants. */
bool observed_answer_is_whole(const struct answer *answer, const struct client_job *job);

/* Forgets what the reader has. */
void observed_answer_reset(struct answer *answer);

/* Adds a record that counts, other than a fence. */
void observed_answer_add(struct answer *answer, const struct client_job *job, const json_t *record);
