/* One job's stream, read record by record under the exact reader's rule. */
#pragma once

#include "protocol/delta.h"
#include "protocol/stream_record.h"

struct usage {
    int64_t prompt_tokens;
    int64_t completion_tokens;
    int64_t cached_tokens;
};

/* How a job ended. */
struct outcome {
    struct error error; /* ERROR_NONE when it succeeded, or was cancelled */
    struct usage usage;
    bool is_inexact;  /* a worker with other arithmetic continued it */
    json_t *warnings; /* an array, or NULL */
};

/* Fills a zeroed one from a stream's last record. */
void outcome_read(struct outcome *outcome, const json_t *record);

/* Zeroed before the first record. */
struct stream_decoder {
    struct reader_rule rule; /* with `done` set, the rest below is final */
    struct outcome outcome;
    char *model; /* NULL unless the last record names one */
};

/* Takes the stream's next record, from stream_record_read. With true, it adds to `*choice` what is now in
 * `delta`, which was empty. A gap in `seq` ends the stream with an error. */
bool stream_decoder_add(struct stream_decoder *decoder, const struct stream_record *record, size_t *choice,
                        struct delta *delta);

void stream_decoder_free(struct stream_decoder *decoder);
