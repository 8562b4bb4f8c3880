/* Sends a workload, with a fixed number of requests in flight. A request that fails is only counted. */
#pragma once

#include "kafka/client.h"
#include "producer-tools/bench/tally.h"
#include "producer-tools/bench/workload.h"

struct load {
    struct workload workload;
    size_t concurrency;
    struct tally tally;
};

static inline bool load_may_send(const struct load *load) {
    const struct tally *tally = &load->tally;
    return tally->sent_count < load->workload.count &&
           tally->sent_count - tally->ended_count < load->concurrency;
}

static inline bool load_is_done(const struct load *load) {
    return load->tally.ended_count == load->workload.count;
}

bool load_run_kafka(struct load *load, const struct kafka_settings *settings, struct error *error);

/* Connects to `url` alone: no proxy is used, and no redirect followed. `api_key` may be NULL. */
bool load_run_http(struct load *load, const char *url, const char *api_key, struct error *error);
