/* The inside of a stream, shared by stream.c and the part for unstreamed jobs, stream_journal.c. */
#pragma once

#include "transport/kafka/work/stream.h"

enum delivery_phase {
    DELIVERY_NONE, /* the job is streamed */
    DELIVERY_HOLDING,
    DELIVERY_DIRECT, /* as one record */
    DELIVERY_SAVING, /* its end is on the way to the journal, or awaits a commit */
    DELIVERY_SENDING,
};

struct stream {
    LIST_ENTRY(stream) in_unflushed;
    bool unflushed;
    struct streams *shared;
    const struct forward *job;
    struct address address; /* the reader's, or the journal's */
    int64_t attempt;
    struct history history;
    struct delta *deltas; /* [delta_count] for each choice, once the job is accepted */
    size_t delta_count;
    struct fingerprints fingerprints;
    bool has_sent_fingerprints;
    bool tells_prompt_usage;
    int64_t first_output_ms; /* in this attempt, on the monotonic clock; 0 for none */
    bool is_unproven;
    bool coalesces_records; /* into as few as possible, for an unstreamed job without a journal */
    struct saved_scores unsent_scores;
    int64_t scores_due_ms;

    struct summary summary;
    json_t *warnings;
    struct error error;
    struct record last; /* the final record, once it has a summary */

    struct outbox *outbox;
    int64_t progress_ms; /* of the last acknowledgement, or of the first send after being idle */
    bool begun;
    rd_kafka_resp_err_t refusal;

    enum delivery_phase phase;
    struct buffered_answer buffered;
    size_t held_bytes; /* as counted in `shared` */
    size_t last_bytes; /* an estimate for the last part, until it has been written */
    int64_t save_ms;   /* when its progress is next written */
};

/* stream.c */
size_t stream_send(struct stream *stream, struct record *record);
void stream_summarise(struct stream *stream);
void stream_note_wait(struct stream *stream);

/* stream_journal.c */
void journal_keep_part(struct stream *stream, size_t choice, struct delta *part, size_t bytes);
bool journal_is_due(struct stream *stream);
void journal_end(struct stream *stream, struct delta *part);
void journal_drop_parts(struct stream *stream);
