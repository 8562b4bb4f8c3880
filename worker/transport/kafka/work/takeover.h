/* Takeover: finds out how far earlier owners got with their jobs, and fences those owners out.
 *
 * For all the jobs whose streams share a partition, it reads that partition back once, writes a `resumed`
 * record (the fence) on each stream that has no `done`, and reads on up to the fences. Readers drop whatever
 * a zombie writes after the fence, since its attempt is lower. So the history up to the fence is the one to
 * continue. */
#pragma once

#include "transport/kafka/work/buffered_answer.h"
#include "transport/kafka/work/stream_address.h"

/* One job's stream, as read back from its partition. */
struct scanned_stream {
    struct history history;
    bool begun;      /* it is known to have had a record */
    bool is_journal; /* the two fields below are filled only then */
    struct saved_parts parts;
    json_t *last_record; /* the one with `done`, or NULL */
};

/* Whether retention has removed some of the stream's records. */
bool scanned_stream_is_cut(const struct scanned_stream *stream);

struct takeover;

/* `on_result` is scheduled when recoveries stop being pending. */
struct takeover *takeover_new(const struct kafka_link *link, struct watch *on_result, struct error *error);

/* After every recovery has been freed. */
void takeover_free(struct takeover *takeover);

enum recovery_state {
    RECOVERY_PENDING,
    RECOVERY_COMPLETE,
    RECOVERY_NO_PARTITION, /* its topic exists, but has fewer partitions now */
    RECOVERY_IMPOSSIBLE,   /* its topic cannot be read or written */
};

/* The takeover of one job. The caller sets the first six fields, and reads `stream` once it is complete. */
struct recovery {
    struct address address;
    int64_t since_ms;
    int64_t attempt;
    bool is_orderly;
    bool only_reads; /* it writes no fence */
    struct scanned_stream stream;
    enum recovery_state state;
    bool fenced;
    bool abandoned;
};

/* Takes ownership of what `wanted` points to. The scan lingers for more jobs, or until takeover_start. */
struct recovery *takeover_add(struct takeover *takeover, const struct recovery *wanted);
void takeover_start(struct takeover *takeover);

/* At any time. Takes NULL. */
void recovery_free(struct recovery *recovery);
