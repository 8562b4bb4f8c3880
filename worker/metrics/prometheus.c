/* A worker's figures in Prometheus's text format. docs/metrics.md lists them. */
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "engine/named_adapters.h"
#include "metrics/metrics.h"

/* One line. The rows of a family follow each other, and only the first has a name. */
struct row {
    const char *name; /* a counter's ends in _total */
    const char *help;
    double value;
    const char *labels; /* besides model_name; or NULL */
};

struct page {
    struct buffer *out;
    struct buffer model_label;
};

static void append_label(struct buffer *out, const char *name, const char *value) {
    buffer_format(out, "%s%s=\"", out->length > 0 ? "," : "", name);
    for (const char *at = value; *at; at++) {
        if (strchr("\\\"\n", *at)) {
            buffer_append_text(out, "\\");
        }
        buffer_append(out, *at == '\n' ? "n" : at, 1);
    }
    buffer_append_text(out, "\"");
}

static void begin_family(struct page *page, const char *name, const char *type, const char *help) {
    buffer_format(page->out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void write_sample(struct page *page, const char *name, const char *suffix, const char *labels,
                         double value) {
    buffer_format(page->out, "%s%s{%s%s%s} %.15g\n", name, suffix, page->model_label.data, labels ? "," : "",
                  labels ? labels : "", value);
}

static void write_rows(struct page *page, const struct row *rows, size_t count) {
    const char *name = NULL;
    for (const struct row *row = rows; row < rows + count; row++) {
        if (row->name) {
            name = row->name;
            begin_family(page, name, strcmp(strrchr(name, '_'), "_total") == 0 ? "counter" : "gauge",
                         row->help);
        }
        write_sample(page, name, "", row->labels, row->value);
    }
}

static void write_histogram(struct page *page, const char *name, const char *help,
                            const struct histogram *histogram) {
    begin_family(page, name, "histogram", help);
    int64_t count = 0;
    for (int i = 0; i < HISTOGRAM_BOUND_COUNT; i++) {
        char *bound = memory_format("le=\"%g\"", HISTOGRAM_BOUNDS_S[i]);
        count += histogram->buckets[i];
        write_sample(page, name, "_bucket", bound, count);
        free(bound);
    }
    count += histogram->buckets[HISTOGRAM_BOUND_COUNT];
    write_sample(page, name, "_bucket", "le=\"+Inf\"", count);
    write_sample(page, name, "_sum", NULL, histogram->sum_s);
    write_sample(page, name, "_count", NULL, count);
}

static void append_adapters_label(struct buffer *out, const char *name, const struct model_info *info,
                                  uint64_t set) {
    struct buffer names = {0};
    named_adapters_join(&names, info, set);
    append_label(out, name, buffer_text(&names));
    buffer_free(&names);
}

static void write_engine(struct page *page, const struct metrics_source *source) {
    const struct model_info *info = source->info;
    struct engine_stats stats = service_stats(source->service);
    char *cache = memory_format(
        "block_size=\"%d\",cache_dtype=\"%s\",num_gpu_blocks=\"%d\",enable_prefix_caching=\"%s\"",
        info->block_size, info->kv_fp8 ? "fp8" : "auto", info->block_count,
        source->prefix_caching ? "True" : "False");
    struct buffer adapters = {0};
    buffer_format(&adapters, "max_lora=\"%d\"", named_adapter_count(info));
    append_adapters_label(&adapters, "running_lora_adapters", info, stats.running_adapters);
    append_adapters_label(&adapters, "waiting_lora_adapters", info, stats.waiting_adapters);
    const struct row rows[] = {
        {"vllm:num_requests_running", "Sequences that the engine is running.", stats.running_sequences},
        {"vllm:num_requests_waiting", "Sequences that wait for room in the engine.",
         MAX(stats.waiting_sequences, engine_stats_unstarted(&stats))},
        {"vllm:kv_cache_usage_perc", "The share of the KV pool that sequences hold, from 0 to 1.",
         (double)stats.active_blocks / info->block_count},
        {"vllm:cache_config_info", "The shape of the KV pool.", 1, cache},
        {"vllm:lora_requests_info", "The adapters in use, as of this Unix time.",
         (double)clock_unix_ms() / 1000, adapters.data},
        {"vllm:num_preemptions_total", "Sequences that gave their KV blocks up to others.",
         stats.preemptions},
        {"vllm:spec_decode_num_draft_tokens_total", "Tokens that were guessed ahead.", stats.drafted_tokens},
        {"vllm:spec_decode_num_accepted_tokens_total", "Those that were right.", stats.kept_tokens},
    };
    write_rows(page, rows, COUNT_OF(rows));
    buffer_free(&adapters);
    free(cache);
}

static void write_jobs(struct page *page, const struct metrics_source *source) {
    const struct job_totals *totals = service_totals(source->service);
    const struct row rows[] = {
        {"vllm:prompt_tokens_total", "Tokens in prompts.", totals->prompt_tokens},
        {"vllm:generation_tokens_total", "Tokens generated.", totals->output_tokens},
        {"vllm:prefix_cache_queries_total", "Prompt tokens looked for in the cache.",
         source->prefix_caching ? totals->prompt_tokens : 0},
        {"vllm:prefix_cache_hits_total", "Prompt tokens found in the cache.", totals->cached_tokens},
        {"vllm:request_success_total", "Jobs that have ended.",
         totals->finished[FINISH_STOP] + totals->finished[FINISH_TOOL_CALLS], "finished_reason=\"stop\""},
        {.value = totals->finished[FINISH_LENGTH], .labels = "finished_reason=\"length\""},
        {.value = totals->finished[FINISH_ERROR], .labels = "finished_reason=\"error\""},
    };
    write_rows(page, rows, COUNT_OF(rows));
    write_histogram(page, "vllm:request_queue_time_seconds", "From a job's arrival to its first step.",
                    &totals->queue_time);
    write_histogram(page, "vllm:time_to_first_token_seconds", "From a job's arrival to its first token.",
                    &totals->first_token);
    write_histogram(page, "vllm:inter_token_latency_seconds", "From one token to the next.",
                    &totals->between_tokens);
    write_histogram(page, "vllm:e2e_request_latency_seconds", "From a job's arrival to its last token.",
                    &totals->whole_time);
}

static void write_kafka(struct page *page, const struct metrics_source *source) {
    struct work_status work = kafka_transport_status(source->kafka);
    int64_t oldest_age_ms = work.oldest_queued_ms > 0 ? MAX(clock_unix_ms() - work.oldest_queued_ms, 0) : 0;
    const struct row rows[] = {
        {"sluice_queued_jobs", "This worker's jobs that have not started, those still in Kafka too.",
         work.queued_jobs[PRIORITY_INTERACTIVE], "priority=\"interactive\""},
        {.value = work.queued_jobs[PRIORITY_BATCH], .labels = "priority=\"batch\""},
        {"sluice_oldest_queued_job_seconds", "The age of the oldest of them that it has read.",
         (double)oldest_age_ms / 1000},
        {"sluice_partitions", "The partitions of the work topic that this worker has.", work.partitions},
        {"sluice_kafka_jobs_total", "Jobs from Kafka that it has ended.", work.jobs_done, "outcome=\"done\""},
        {.value = work.jobs_failed, .labels = "outcome=\"failed\""},
        {"sluice_lost_jobs_total",
         "Of the failed, those that were removed from Kafka before they were answered.", work.jobs_lost},
        {"sluice_inexact_jobs_total", "Of the done, those that were continued with other arithmetic.",
         work.jobs_inexact},
        {"sluice_takeovers_total", "Unfinished jobs that it took over from another worker.", work.takeovers},
        {"sluice_moved_jobs_total", "Waiting jobs that it passed to another worker.", work.moves},
        {"sluice_routed_jobs_total", "Jobs that it chose a worker for.", work.routed[ROUTED_BY_CACHE],
         "decided_by=\"cache\""},
        {.value = work.routed[ROUTED_BY_LOAD], .labels = "decided_by=\"load\""},
        {.value = work.routed[ROUTED_BLINDLY], .labels = "decided_by=\"blind\""},
    };
    write_rows(page, rows, COUNT_OF(rows));
}

void prometheus_write(struct buffer *out, const struct metrics_source *source) {
    struct page page = {out};
    append_label(&page.model_label, "model_name", source->model_name);
    write_engine(&page, source);
    write_jobs(&page, source);
    if (source->kafka) {
        write_kafka(&page, source);
    }
    buffer_free(&page.model_label);
}
