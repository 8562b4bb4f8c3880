#include "metrics/metrics.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "metrics/host_meter.h"
#include "metrics/nvml.h"
#include "protocol/json_text.h"

static const char JSON_TYPE[] = "application/json";

struct metrics {
    struct event_base *loop;
    struct metrics_source source; /* zeroed until it starts */
    struct host_meter host;
    struct nvml *nvml; /* NULL unless the model is on a GPU whose state can be read */

    struct watch *summary_timer;
    struct job_totals summarised;
    int64_t summarised_ms;
};

static void log_summary(void *context) {
    struct metrics *metrics = context;
    const struct job_totals *now = service_totals(metrics->source.service);
    struct engine_stats stats = service_stats(metrics->source.service);
    int64_t prompt_tokens = now->prompt_tokens - metrics->summarised.prompt_tokens;
    int64_t cached_tokens = now->cached_tokens - metrics->summarised.cached_tokens;
    int64_t output_tokens = now->output_tokens - metrics->summarised.output_tokens;
    double seconds = (double)(clock_monotonic_ms() - metrics->summarised_ms) / 1000;
    metrics->summarised = *now;
    metrics->summarised_ms = clock_monotonic_ms();
    if (prompt_tokens + output_tokens == 0 && stats.running_sequences + stats.waiting_sequences == 0) {
        return;
    }
    log_info("%.1f prompt tokens/s (%" PRId64 "%% cached), %.1f output tokens/s, %d running, %d waiting, "
             "KV cache %.1f%% in use",
             prompt_tokens / seconds, 100 * cached_tokens / MAX(prompt_tokens, 1), output_tokens / seconds,
             stats.running_sequences, stats.waiting_sequences,
             100.0 * stats.active_blocks / metrics->source.info->block_count);
}

struct metrics *metrics_new(struct event_base *loop) {
    struct metrics *metrics = memory_new(1, sizeof *metrics);
    metrics->loop = loop;
    return metrics;
}

void metrics_start(struct metrics *metrics, const struct metrics_source *source) {
    metrics->source = *source;
    metrics->summarised_ms = clock_monotonic_ms();
    if (source->summary_interval_s > 0) {
        metrics->summary_timer =
            watch_interval(metrics->loop, source->summary_interval_s * 1000, log_summary, metrics);
    }
    if (strcmp(source->info->medium, "GPU") == 0) {
        struct error error;
        metrics->nvml = nvml_open("libnvidia-ml.so.1", &error);
        if (!metrics->nvml) {
            log_info("the JSON metrics will show the processor, not the GPU: %s", error.message);
        }
    }
}

static void write_machine(struct metrics *metrics, struct buffer *out) {
    json_t *state =
        json_pack("{s:o?, s:o?}", "cpu_info", metrics->nvml ? NULL : host_read_cpu(&metrics->host),
                  "gpu_info", metrics->nvml ? nvml_read_gpus(metrics->nvml) : NULL);
    json_text_append(out, state);
    json_decref(state);
}

const char *metrics_write(struct metrics *metrics, struct buffer *out, const char *accept) {
    if (accept && strcasestr(accept, JSON_TYPE)) {
        write_machine(metrics, out);
        return JSON_TYPE;
    }
    if (metrics->source.service) {
        prometheus_write(out, &metrics->source);
    }
    return "text/plain; version=0.0.4; charset=utf-8";
}

void metrics_free(struct metrics *metrics) {
    if (metrics) {
        watch_free(metrics->summary_timer);
        nvml_close(metrics->nvml);
        free(metrics);
    }
}
