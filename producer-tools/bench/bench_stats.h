/* What a benchmark has measured. A zeroed one is empty. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

/* One request's times, in microseconds. */
struct stopwatch {
    int64_t sent_us;
    int64_t first_us; /* 0 before its first token */
    int64_t latest_us;
};

enum latency {
    LATENCY_FIRST_TOKEN,
    LATENCY_BETWEEN_TOKENS,
    LATENCY_BETWEEN_CHUNKS,
    LATENCY_WHOLE,
    LATENCY_COUNT,
};

struct bench_stats {
    int64_t started_us;
    int64_t ended_us;
    size_t sent_count;
    size_t ended_count;
    size_t failed_count;
    struct error first_failure;
    int64_t prompt_tokens;
    int64_t output_tokens;
    struct samples {
        float *ms;
        size_t count;
        size_t capacity;
    } latencies[LATENCY_COUNT];
};

struct stopwatch bench_stats_send(struct bench_stats *bench_stats);

/* A record or an event with tokens has come. */
void bench_stats_chunk(struct bench_stats *bench_stats, struct stopwatch *watch);

/* Ends a request. `last` is its last record or chunk, which has `usage` or an `error`. */
void bench_stats_end(struct bench_stats *bench_stats, const struct stopwatch *watch, const json_t *last);
void bench_stats_fail(struct bench_stats *bench_stats, const char *cause);

json_t *bench_stats_summarize(struct bench_stats *bench_stats);

/* Appends a summary as a table. */
void bench_stats_describe(struct buffer *out, const json_t *summary);

void bench_stats_free(struct bench_stats *bench_stats);
