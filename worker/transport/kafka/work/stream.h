/* One attempt at a job's stream: it gathers outputs into records, numbers them, and ends the job. */
#pragma once

#include <sys/queue.h>

#include "protocol/history.h"
#include "service/service.h"
#include "transport/kafka/work/address.h"

/* What a worker's streams share. They are flushed together, so that their records travel together. */
struct streams {
    const struct kafka_link *link;
    const char *model;
    const struct tokenizer *tokenizer;
    const struct model_facts *facts;
    struct fingerprints fingerprints; /* but for the adapter */
    int interval_ms;
    struct watch *on_delivery; /* scheduled whenever a record is acknowledged or refused */
    struct watch *flush_timer; /* calls streams_flush */
    LIST_HEAD(, stream) gathering;
    int64_t jobs_done;
    int64_t jobs_failed;
};

/* The argument is the `struct streams`. */
void streams_flush(void *argument);

/* Whether the producer holds as much as it should. */
bool streams_are_backed_up(const struct streams *streams);

struct stream;

/* Takes `history` over and goes on from it. `job` outlives the stream. */
struct stream *stream_new(struct streams *streams, const struct forward *job,
                          const struct kafka_record *request, struct history *history, int64_t attempt);

/* Takes NULL. */
void stream_free(struct stream *stream);

/* The history with all that has been added since, sent or not. */
const struct history *stream_history(const struct stream *stream);

int64_t stream_attempt(const struct stream *stream);

/* Finds the job's adapter among this worker's. Fails if it is not there, or is not what the stream began
 * with. */
bool stream_find_adapter(struct stream *stream, int *adapter, struct error *error);

void stream_accept(struct stream *stream, const struct job_terms *terms);
void stream_add(struct stream *stream, const struct output *output);

/* Ends every unfinished choice with `error`, or with NULL as cancelled. */
void stream_abort(struct stream *stream, const struct error *error);

/* Says that the job is about to run alone. */
void stream_note_alone(struct stream *stream);

/* Sends what is gathered. If that is nothing and takeovers are counting against the job, an empty record
 * tells the next owner that this worker survived it. */
void stream_checkpoint(struct stream *stream);

bool stream_has_begun(const struct stream *stream); /* some record with a `seq` is acknowledged */
bool stream_is_idle(const struct stream *stream);   /* all that was sent is acknowledged */
bool stream_is_stalled(const struct stream *stream);

/* Why a record was refused for good, after which the stream is of no use; 0 if none was. */
rd_kafka_resp_err_t stream_refusal(const struct stream *stream);
