/* Writes one attempt at a job's stream: batches the engine's outputs into records, numbers them, and ends the
 * job with `done`.
 *
 * An unstreamed job ("stream": false) saves its progress in the journal topic, which only workers read, and
 * its reader gets the whole answer at the end. A short job whose answer fits one record skips the journal. */
#pragma once

#include <sys/queue.h>

#include "registry/registry.h"
#include "service/lifecycle.h"
#include "transport/kafka/work/takeover.h"

/* What a worker's streams share. They are flushed together, so that their records share produce requests. */
struct streams {
    const struct kafka_link *link;
    const char *model;
    const struct tokenizer *tokenizer;
    const struct model_info *info;
    const struct registry *registry;
    struct fingerprints fingerprints; /* without the adapter's and the prompt's */
    int interval_ms;
    struct watch *on_delivery; /* scheduled whenever a record is acknowledged or refused */
    struct watch *flush_timer; /* calls streams_flush */
    LIST_HEAD(, stream) unflushed;
    size_t held_bytes;                /* of unstreamed answers */
    const struct stream *over_budget; /* the only large one to run while that is too much; or NULL */
    size_t blocked_bytes;             /* unacknowledged, for blocked destinations */
    int64_t jobs_done;
    int64_t jobs_failed;
    int64_t jobs_lost;    /* of the failed, those that were removed from Kafka unanswered */
    int64_t jobs_inexact; /* of the done */
};

/* The argument is the `struct streams`. */
void streams_flush(void *argument);

/* Back-pressure: whether the producer has too many unacknowledged bytes, blocked destinations aside. */
bool streams_are_backed_up(const struct streams *streams);

struct stream;

/* Takes ownership of `history`, and continues from it. `job` outlives the stream. */
struct stream *stream_new(struct streams *streams, const struct forward *job,
                          const struct kafka_record *request, struct history *history, int64_t attempt);

/* Makes a new stream write to the journal. After a takeover, `journal` is what was read back, whose parts it
 * takes ownership of; otherwise NULL. `next_seq` is for the reader's next record. */
void stream_use_journal(struct stream *stream, struct scanned_stream *journal, int64_t next_seq);

/* Takes NULL. */
void stream_free(struct stream *stream);

/* The history with all that has been added since, sent or not. */
const struct history *stream_history(const struct stream *stream);

struct lifecycle *stream_lifecycle(struct stream *stream);
int64_t stream_attempt(const struct stream *stream);

/* Finds the job's adapter among this worker's. Fails if it is not there, or with ERROR_MODEL_CHANGED if this
 * worker's model is not the one that the stream began with. */
bool stream_match_model(struct stream *stream, int *adapter, struct error *error);

/* The digest of the profile that the job is pinned to; NULL if that is this worker's own. */
const char *stream_foreign_profile(const struct stream *stream);

/* Fails with ERROR_MODEL_CHANGED if the prompt is not the one that the stream began with. */
bool stream_accept(struct stream *stream, const struct job_info *info, const struct job_body *body,
                   struct error *error);

void stream_add(struct stream *stream, const struct output *output);

/* Saves it as progress, within a few seconds. */
void stream_add_partial_result(struct stream *stream, const struct partial_result *result);

/* Discards an unstreamed job's saved output, so that it starts again here. False if it has none, or if some
 * has been delivered or was computed here. */
bool stream_restart(struct stream *stream);

/* Ends every unfinished choice with `error`, or with NULL as cancelled. */
void stream_abort(struct stream *stream, const struct error *error);

/* Records that the job is about to run in isolation. */
void stream_note_alone(struct stream *stream);

/* Whether it has run here long enough to be cleared of the earlier crashes. That takes one token; or some
 * seconds, if its answer could exhaust the worker's memory. */
bool stream_has_survived(const struct stream *stream);

/* Flushes. If there was nothing to flush and crashes are counted against the job, an empty record tells the
 * next owner that this worker survived it. */
void stream_note_alive(struct stream *stream);

bool stream_has_ended(const struct stream *stream);
bool stream_has_begun(const struct stream *stream); /* its reader's topic has a record of a running job */
bool stream_is_idle(const struct stream *stream);   /* all that was sent is acknowledged */
bool stream_is_stalled(const struct stream *stream);

/* The bytes that its reader's partition has left unacknowledged for some seconds; usually 0. */
size_t stream_blocked_bytes(const struct stream *stream);

/* The error of a delivery that failed permanently, after which the stream is unusable; or 0. */
rd_kafka_resp_err_t stream_refusal(const struct stream *stream);

/* The rest concerns unstreamed jobs, but may be called for any. */

/* Whether it must pause, because the worker's buffered answers take too much memory. */
bool stream_lacks_memory(struct stream *stream);

/* Fails if its buffered answer is over the limit for one job. */
bool stream_check_size(const struct stream *stream, struct error *error);

/* An answer of several records is sent once the journal has all of it, and a commit has shown since then that
 * the job is still this worker's. Call stream_deliver after that commit, and until the answer is delivered.
 */
bool stream_awaits_commit(const struct stream *stream);
void stream_deliver(struct stream *stream, bool committed);
bool stream_is_delivered(const struct stream *stream);
