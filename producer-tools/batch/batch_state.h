/* OUTPUT.progress: what a run must know to continue, besides the rows that it has written. */
#pragma once

#include "producer-tools/batch/input.h"
#include "producer-tools/batch/output_file.h"
#include "producer-tools/shared/bulk_client.h"

struct batch_state {
    char *path;
    char input[DIGEST_TEXT_SIZE];
    char options[DIGEST_TEXT_SIZE]; /* those that shape the rows */
    json_t *max_tokens;             /* among them, borrowed from the settings; or NULL */
    bool is_csv;                    /* not if the first release began the output, whatever its name */
    char name[RUN_NAME_SIZE];
    int64_t since_ms;  /* no job without a row has an earlier timestamp in Kafka; 0 if none was published */
    int64_t sent_line; /* Kafka has had every job up to this line that has no row */
    int32_t reply_partition; /* negative before one is chosen */
    bool is_cancelling; /* the jobs without a row may have been cancelled, so their answers do not count */
};

/* Reads the state, or begins one for a new output. Refuses an output of another input or other options.
 * Call batch_state_free whatever the result. */
bool batch_state_open(struct batch_state *state, const struct batch_settings *settings,
                      const struct input_survey *survey, const struct output_file *output,
                      struct error *error);

/* Replaces the file in one step. */
bool batch_state_save(const struct batch_state *state, struct error *error);

/* Takes a new name, so that no job published so far counts any more. */
bool batch_state_renew(struct batch_state *state, struct error *error);

void batch_state_free(struct batch_state *state);
