/* Finds out how far other workers got with their jobs, and shuts those workers out.
 *
 * For all the jobs whose streams share a partition, it reads that partition back once; fences each stream
 * that has no `done` with a `resumed` record; and reads on to the fences. Whatever an earlier attempt writes
 * after its fence is stale to every exact reader, so the history up to the fence is the one to continue. */
#pragma once

#include "transport/kafka/work/scan.h"
#include "transport/kafka/work/stream_address.h"

struct takeover;

/* `on_result` is scheduled when recoveries stop being pending. */
struct takeover *takeover_new(const struct kafka_link *link, struct watch *on_result, struct error *error);

/* After every recovery has been freed. */
void takeover_free(struct takeover *takeover);

enum recovery_state {
    RECOVERY_PENDING,
    RECOVERY_COMPLETE,
    RECOVERY_NO_PARTITION, /* its topic exists, with fewer */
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

/* Takes over what `wanted` owns. Reading waits a moment for more jobs, or until takeover_start. */
struct recovery *takeover_add(struct takeover *takeover, const struct recovery *wanted);
void takeover_start(struct takeover *takeover);

/* At any time. Takes NULL. */
void recovery_free(struct recovery *recovery);
