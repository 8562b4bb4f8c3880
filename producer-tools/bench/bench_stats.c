#include "producer-tools/bench/bench_stats.h"

#include <math.h>

#include "base/clock.h"
#include "base/memory.h"

static const struct {
    const char *key;
    const char *title;
} LATENCIES[LATENCY_COUNT] = {
    [LATENCY_FIRST_TOKEN] = {"first_token_ms", "first token"},
    [LATENCY_BETWEEN_TOKENS] = {"between_tokens_ms", "between tokens"},
    [LATENCY_BETWEEN_CHUNKS] = {"between_chunks_ms", "between chunks"},
    [LATENCY_WHOLE] = {"request_ms", "whole request"},
};

static const struct {
    const char *key;
    size_t percent;
} PERCENTILES[] = {{"p50", 50}, {"p90", 90}, {"p99", 99}, {"max", 100}};

static void add_sample(struct bench_stats *bench_stats, enum latency latency, double microseconds) {
    struct samples *samples = &bench_stats->latencies[latency];
    samples->ms = memory_grow(samples->ms, &samples->capacity, samples->count + 1, sizeof *samples->ms);
    samples->ms[samples->count++] = (float)(microseconds / 1000);
}

struct stopwatch bench_stats_send(struct bench_stats *bench_stats) {
    int64_t now_us = clock_monotonic_us();
    if (bench_stats->sent_count++ == 0) {
        bench_stats->started_us = now_us;
    }
    return (struct stopwatch){.sent_us = now_us};
}

void bench_stats_chunk(struct bench_stats *bench_stats, struct stopwatch *watch) {
    int64_t now_us = clock_monotonic_us();
    if (watch->first_us) {
        add_sample(bench_stats, LATENCY_BETWEEN_CHUNKS, (double)(now_us - watch->latest_us));
    } else {
        watch->first_us = now_us;
        add_sample(bench_stats, LATENCY_FIRST_TOKEN, (double)(now_us - watch->sent_us));
    }
    watch->latest_us = now_us;
}

static void count_end(struct bench_stats *bench_stats) {
    bench_stats->ended_count++;
    bench_stats->ended_us = clock_monotonic_us();
}

void bench_stats_fail(struct bench_stats *bench_stats, const char *cause) {
    count_end(bench_stats);
    if (bench_stats->failed_count++ == 0) {
        error_set(&bench_stats->first_failure, ERROR_INTERNAL, "%s", cause);
    }
}

void bench_stats_end(struct bench_stats *bench_stats, const struct stopwatch *watch, const json_t *last) {
    const json_t *error = json_object_get(last, "error");
    const json_t *usage = json_object_get(last, "usage");
    if (json_is_object(error) || !json_is_object(usage)) {
        const char *message = json_string_value(json_object_get(error, "message"));
        bench_stats_fail(bench_stats, message ? message : "the stream ended without its usage");
        return;
    }
    count_end(bench_stats);
    json_int_t tokens = json_integer_value(json_object_get(usage, "completion_tokens"));
    bench_stats->output_tokens += tokens;
    bench_stats->prompt_tokens += json_integer_value(json_object_get(usage, "prompt_tokens"));
    add_sample(bench_stats, LATENCY_WHOLE, (double)(bench_stats->ended_us - watch->sent_us));
    if (tokens > 1 && watch->first_us) {
        add_sample(bench_stats, LATENCY_BETWEEN_TOKENS,
                   (double)(watch->latest_us - watch->first_us) / (double)(tokens - 1));
    }
}

static int compare_floats(const void *left, const void *right) {
    return (*(const float *)left > *(const float *)right) - (*(const float *)left < *(const float *)right);
}

static json_t *rounded(double value) {
    return json_real(round(value * 1000) / 1000);
}

/* By nearest rank. */
static json_t *percentiles_of(struct samples *samples) {
    if (samples->count == 0) {
        return json_null();
    }
    qsort(samples->ms, samples->count, sizeof *samples->ms, compare_floats);
    json_t *figures = json_object();
    for (size_t i = 0; i < COUNT_OF(PERCENTILES); i++) {
        size_t rank = (samples->count * PERCENTILES[i].percent + 99) / 100;
        json_object_set_new(figures, PERCENTILES[i].key, rounded(samples->ms[rank - 1]));
    }
    return figures;
}

json_t *bench_stats_summarize(struct bench_stats *bench_stats) {
    double seconds = (double)MAX(bench_stats->ended_us - bench_stats->started_us, 1) / 1e6;
    json_t *summary = json_pack(
        "{s:I, s:I, s:f, s:I, s:I, s:o, s:o, s:o}", "requests", (json_int_t)bench_stats->ended_count,
        "failed", (json_int_t)bench_stats->failed_count, "seconds", seconds, "prompt_tokens",
        (json_int_t)bench_stats->prompt_tokens, "output_tokens", (json_int_t)bench_stats->output_tokens,
        "requests_per_s", rounded((double)(bench_stats->ended_count - bench_stats->failed_count) / seconds),
        "prompt_tokens_per_s", rounded((double)bench_stats->prompt_tokens / seconds), "output_tokens_per_s",
        rounded((double)bench_stats->output_tokens / seconds));
    for (int i = 0; i < LATENCY_COUNT; i++) {
        json_object_set_new(summary, LATENCIES[i].key, percentiles_of(&bench_stats->latencies[i]));
    }
    return summary;
}

static double figure(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

void bench_stats_describe(struct buffer *out, const json_t *summary) {
    buffer_format(out, "%.0f requests in %.2f s, %.0f failed\n\n", figure(summary, "requests"),
                  figure(summary, "seconds"), figure(summary, "failed"));
    buffer_format(out, "%-16s%10.1f /s\n%-16s%10.1f /s\n%-16s%10.1f /s\n\n%-16s", "requests",
                  figure(summary, "requests_per_s"), "prompt tokens", figure(summary, "prompt_tokens_per_s"),
                  "output tokens", figure(summary, "output_tokens_per_s"), "ms");
    for (size_t i = 0; i < COUNT_OF(PERCENTILES); i++) {
        buffer_format(out, "%10s", PERCENTILES[i].key);
    }
    for (int latency = 0; latency < LATENCY_COUNT; latency++) {
        const json_t *figures = json_object_get(summary, LATENCIES[latency].key);
        if (json_is_null(figures)) {
            continue;
        }
        buffer_format(out, "\n%-16s", LATENCIES[latency].title);
        for (size_t i = 0; i < COUNT_OF(PERCENTILES); i++) {
            buffer_format(out, "%10.1f", figure(figures, PERCENTILES[i].key));
        }
    }
    buffer_append_text(out, "\n");
}

void bench_stats_free(struct bench_stats *bench_stats) {
    for (int i = 0; i < LATENCY_COUNT; i++) {
        free(bench_stats->latencies[i].ms);
    }
}
