#include "fleet/routing/load_reporter.h"

#include "base/memory.h"
#include "fleet/block_index.h"
#include "fleet/routing/routing_table.h"

enum {
    TICK_MS = 100,
    TICKS_PER_HEARTBEAT = 10
};

static void send_report(struct load_reporter *load_reporter, const struct load_report *load_report) {
    const struct routing_settings *settings = load_reporter->settings;
    struct redis_command command = {0};
    routing_table_write_report(&command, (struct routing_table){settings->namespace, settings->model},
                               settings->worker, load_report);
    redis_send(load_reporter->redis, &command, NULL, NULL);
}

static void write_report(struct load_reporter *load_reporter, bool always) {
    struct load_report load_report = {0};
    int64_t activity = load_reporter->settings->read_load(load_reporter->settings->context, &load_report);
    if (!load_reporter->left && (always || activity != load_reporter->activity)) {
        load_reporter->activity = activity;
        send_report(load_reporter, &load_report);
    }
    load_report_free(&load_report);
}

static void tick(void *argument) {
    struct load_reporter *load_reporter = argument;
    bool heartbeat = ++load_reporter->ticks % TICKS_PER_HEARTBEAT == 0;
    write_report(load_reporter, heartbeat);
    if (heartbeat) {
        load_reporter->ticks = 0;
        block_index_renew(load_reporter->index);
    }
}

static void on_prefix_change(void *index, const struct cache_event *event) {
    block_index_note(index, event, 1);
}

void load_reporter_start(struct load_reporter *load_reporter, struct event_base *loop,
                         const struct routing_settings *settings, struct redis *redis) {
    char *key = routing_table_prefixes_key(settings->namespace, settings->worker);
    *load_reporter = (struct load_reporter){.settings = settings, .redis = redis};
    load_reporter->index = block_index_new(loop, redis, key);
    load_reporter->held =
        (struct cached_prefixes){.on_change = on_prefix_change, .context = load_reporter->index};
    load_reporter->timer = watch_interval(loop, TICK_MS, tick, load_reporter);
    free(key);
}

void load_reporter_refresh(struct load_reporter *load_reporter) {
    write_report(load_reporter, true);
}

void load_reporter_rewrite(struct load_reporter *load_reporter) {
    block_index_distrust(load_reporter->index);
    block_index_renew(load_reporter->index);
    load_reporter_refresh(load_reporter);
}

void load_reporter_leave(struct load_reporter *load_reporter) {
    load_reporter->left = true;
    send_report(load_reporter, NULL);
    block_index_withdraw(load_reporter->index);
}

void load_reporter_free(struct load_reporter *load_reporter) {
    watch_free(load_reporter->timer);
    cached_prefixes_free(&load_reporter->held);
    block_index_free(load_reporter->index);
}
