/* Sends a workload, with a fixed number of requests in flight. A request that fails is only counted. */
#pragma once

#include "kafka/client.h"
#include "producer-tools/bench/bench_stats.h"
#include "producer-tools/bench/bench_workload.h"

struct load {
    struct workload workload;
    size_t concurrency;
    struct bench_stats bench_stats;
};

static inline bool load_may_send(const struct load *load) {
    const struct bench_stats *bench_stats = &load->bench_stats;
    return bench_stats->sent_count < load->workload.count &&
           bench_stats->sent_count - bench_stats->ended_count < load->concurrency;
}

static inline bool load_is_done(const struct load *load) {
    return load->bench_stats.ended_count == load->workload.count;
}

bool load_run_kafka(struct load *load, const struct kafka_settings *settings, struct error *error);

/* Connects to `url` alone: no proxy is used, and no redirect followed. `api_key` may be NULL. */
bool load_run_http(struct load *load, const char *url, const char *api_key, struct error *error);
