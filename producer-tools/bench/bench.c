#include "base/memory.h"
#include "producer-tools/bench/load.h"
#include "producer-tools/command.h"
#include "producer-tools/shared/bulk_client.h"
#include "producer-tools/shared/console.h"

static const struct option_spec SPECS[] = {
    {"url", OPTION_TEXT, 0, "URL", "An OpenAI-compatible server to measure, in place of Kafka",
     .flag_only = true},
    {"api-key", OPTION_TEXT, 0, "KEY", "That server's key", .flag_only = true},
    {"model", OPTION_TEXT, 0, "NAME", "The model to ask", .flag_only = true},
    {"requests", OPTION_INTEGER, 0, "N", "How many to send: by default 64, or all of --jobs", NULL, 1,
     10000000, .flag_only = true},
    {"concurrency", OPTION_INTEGER, 0, "N", "How many are in flight", "16", 1, 50000, .flag_only = true},
    {"prompt-tokens", OPTION_TEXT, 0, "N[-N]", "Each prompt's own tokens", "128", .flag_only = true},
    {"output-tokens", OPTION_TEXT, 0, "N[-N]", "Each answer's tokens", "128", .flag_only = true},
    {"prefix-tokens", OPTION_INTEGER, 0, "N", "Shared tokens before each prompt's own", "0", 0, 1 << 20,
     .flag_only = true},
    {"prefixes", OPTION_INTEGER, 0, "N", "How many such prefixes take turns", "1", 1, INT32_MAX,
     .flag_only = true},
    {"token-ids", OPTION_TEXT, 0, "ID[-ID],...", "The tokens that prompts are drawn from", "1000-9999",
     .flag_only = true},
    {"seed", OPTION_INTEGER, 0, "N", "Draws the same jobs again; a server may have them cached", NULL, 0,
     INT32_MAX, .flag_only = true},
    {"jobs", OPTION_TEXT, 0, "FILE", "Sends these JSON lines in place of drawn jobs", .flag_only = true},
    {"json", OPTION_SWITCH, 0, NULL, "Print the figures as data", .flag_only = true},
};

static json_t *overrides_of(const struct options *options) {
    json_t *overrides =
        json_pack("{s:b, s:{s:b}, s:n, s:n, s:O*}", "stream", true, "stream_options", "include_usage", true,
                  "url", "method", "model", options_value(options, "model"));
    bulk_client_reserve_fields(overrides);
    return overrides;
}

static bool report(struct bench_stats *bench_stats, bool as_json, struct error *error) {
    struct console console = console_open();
    json_t *summary = bench_stats_summarize(bench_stats);
    if (as_json) {
        console_write_value(&console, summary);
    } else {
        struct buffer table = {0};
        bench_stats_describe(&table, summary);
        console_write(&console, table.data, table.length);
        buffer_free(&table);
    }
    json_decref(summary);
    return console_flush(&console, error) &&
           (bench_stats->failed_count == 0 ||
            error_set(error, ERROR_SETUP, "%zu of %zu requests failed; the first: %s",
                      bench_stats->failed_count, bench_stats->ended_count,
                      bench_stats->first_failure.message));
}

static bool run(const struct invocation *invocation, struct error *error) {
    const struct options *options = &invocation->options;
    const char *url = json_string_value(options_value(options, "url"));
    const char *api_key = json_string_value(options_value(options, "api-key"));
    struct load load = {
        .workload.overrides = overrides_of(options),
        .concurrency = (size_t)json_integer_value(options_value(options, "concurrency")),
    };
    bool succeeded = workload_fill(&load.workload, options, error) &&
                     (url ? load_run_http(&load, url, api_key, error)
                          : load_run_kafka(&load, &invocation->common.kafka, error)) &&
                     report(&load.bench_stats, json_is_true(options_value(options, "json")), error);
    workload_free(&load.workload);
    bench_stats_free(&load.bench_stats);
    return succeeded;
}

const struct command COMMAND_BENCH = {
    .name = "bench",
    .usage = "[options]",
    .summary = "Measures throughput and latency, over Kafka or any OpenAI-compatible URL.",
    .table = {"Options (flags only)", SPECS, COUNT_OF(SPECS)},
    .run = run,
};
