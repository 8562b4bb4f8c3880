#include <signal.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "http/api.h"
#include "producer-tools/command.h"
#include "producer-tools/gateway/relay.h"

enum {
    CHECK_MS = 10,
    FLUSH_MS = 2000
};

static const int STOP_SIGNALS[] = {SIGTERM, SIGINT};

struct gateway {
    struct event_base *loop;
    struct http_settings http;
    struct relay relay;
    struct api *api;
    struct watch *check; /* of what it waits for: the broker's first answers, or its last */
    struct event *signals[COUNT_OF(STOP_SIGNALS)];
    bool stopping;
    int64_t flush_deadline_ms;
    struct error *error;
};

static void await(struct gateway *gateway, void (*check)(void *context)) {
    watch_free(gateway->check);
    gateway->check = check ? watch_interval(gateway->loop, CHECK_MS, check, gateway) : NULL;
}

static void check_connected(void *context) {
    struct gateway *gateway = context;
    const struct relay *relay = &gateway->relay;
    if (relay_is_connected(relay)) {
        log_info("ready: the gateway to %s is on http://%s, and reads partition %d of %s",
                 relay->link.topics[TOPIC_REQUESTS], api_address(gateway->api),
                 relay->client.replies.partition, relay->client.replies.topic);
        await(gateway, NULL);
    }
}

static void check_flushed(void *context) {
    struct gateway *gateway = context;
    if (relay_is_flushed(&gateway->relay) || clock_monotonic_ms() > gateway->flush_deadline_ms) {
        log_info("stopped");
        event_base_loopbreak(gateway->loop);
    }
}

/* The jobs of any clients that are left get their cancels now. */
static void on_api_stopped(void *context) {
    struct gateway *gateway = context;
    api_free(gateway->api);
    gateway->api = NULL;
    gateway->flush_deadline_ms = clock_monotonic_ms() + FLUSH_MS;
    await(gateway, check_flushed);
}

static void on_stop_signal(evutil_socket_t number, short what, void *context) {
    (void)number;
    (void)what;
    struct gateway *gateway = context;
    if (!gateway->stopping) {
        log_info("stopping: open answers have %d s to finish", gateway->http.shutdown_timeout_s);
        gateway->stopping = true;
        await(gateway, NULL);
        api_stop(gateway->api, on_api_stopped, gateway);
    } else if (gateway->api) {
        on_api_stopped(gateway);
    }
}

static void on_failure(void *context, const struct error *error) {
    struct gateway *gateway = context;
    *gateway->error = *error;
    event_base_loopexit(gateway->loop, NULL);
}

static void run_until_stopped(struct gateway *gateway) {
    for (size_t i = 0; i < COUNT_OF(STOP_SIGNALS); i++) {
        gateway->signals[i] = evsignal_new(gateway->loop, STOP_SIGNALS[i], on_stop_signal, gateway);
        event_add(gateway->signals[i], NULL);
    }
    await(gateway, check_connected);
    event_base_dispatch(gateway->loop);
    await(gateway, NULL);
    for (size_t i = 0; i < COUNT_OF(STOP_SIGNALS); i++) {
        event_free(gateway->signals[i]);
    }
}

static bool run(const struct invocation *invocation, struct error *error) {
    if (!options_value(&invocation->options, "http")) {
        return error_set(error, ERROR_SETUP, "say where to listen, as in: sluice gateway --http 8000");
    }
    struct gateway gateway = {.loop = event_base_new(), .error = error};
    struct options lists = {0};
    options_store(
        &lists, &invocation->options,
        &(struct option_table){.specs = HTTP_SPECS, .count = HTTP_SPEC_COUNT, .target = &gateway.http});
    gateway.relay.link = (struct kafka_link){gateway.loop, &invocation->common.kafka,
                                             .on_failure = on_failure, .context = &gateway};
    const struct api_settings wanted = {&gateway.http, {&RELAY_EXECUTOR_OPS, &gateway.relay}};
    gateway.api = api_new(gateway.loop, &wanted, error);
    if (gateway.api && relay_open(&gateway.relay, error)) {
        error->code = ERROR_NONE;
        run_until_stopped(&gateway);
    }
    api_free(gateway.api);
    relay_close(&gateway.relay);
    event_base_free(gateway.loop);
    options_free(&lists);
    return error->code == ERROR_NONE;
}

const struct command COMMAND_GATEWAY = {
    .name = "gateway",
    .usage = "--http [HOST:]PORT [options]",
    .summary = "Serves the OpenAI API in front of the queue.",
    .table = {"HTTP", HTTP_SPECS, HTTP_SPEC_COUNT},
    .run = run,
};
