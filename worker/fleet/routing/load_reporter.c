#include "fleet/routing/load_reporter.h"

#include "base/memory.h"
#include "fleet/block_index.h"
#include "fleet/routing/routing_table.h"

enum {
    TICK_MS = 100,
    TICKS_PER_HEARTBEAT = 10
};

static void send_report(struct load_reporter *reporter, const struct load_report *report) {
    const struct routing_settings *settings = reporter->settings;
    struct redis_command command = {0};
    routing_table_write_report(&command, (struct routing_table){settings->namespace, settings->model},
                               settings->worker, report);
    redis_send(reporter->redis, &command, NULL, NULL);
}

static void write_report(struct load_reporter *reporter, bool always) {
    struct load_report report = {0};
    int64_t activity = reporter->settings->read_load(reporter->settings->context, &report);
    if (!reporter->left && (always || activity != reporter->activity)) {
        reporter->activity = activity;
        send_report(reporter, &report);
    }
    load_report_free(&report);
}

static void tick(void *argument) {
    struct load_reporter *reporter = argument;
    bool heartbeat = ++reporter->ticks % TICKS_PER_HEARTBEAT == 0;
    write_report(reporter, heartbeat);
    if (heartbeat) {
        reporter->ticks = 0;
        block_index_renew(reporter->index);
    }
}

static void on_prefix_change(void *index, const struct cache_event *event) {
    block_index_note(index, event, 1);
}

void load_reporter_start(struct load_reporter *reporter, struct event_base *loop,
                         const struct routing_settings *settings, struct redis *redis) {
    char *key = routing_table_prefixes_key(settings->namespace, settings->worker);
    *reporter = (struct load_reporter){.settings = settings, .redis = redis};
    reporter->index = block_index_new(loop, redis, key);
    reporter->held = (struct cached_prefixes){.on_change = on_prefix_change, .context = reporter->index};
    reporter->timer = watch_interval(loop, TICK_MS, tick, reporter);
    free(key);
}

void load_reporter_refresh(struct load_reporter *reporter) {
    write_report(reporter, true);
}

void load_reporter_rewrite(struct load_reporter *reporter) {
    block_index_distrust(reporter->index);
    block_index_renew(reporter->index);
    load_reporter_refresh(reporter);
}

void load_reporter_leave(struct load_reporter *reporter) {
    reporter->left = true;
    send_report(reporter, NULL);
    block_index_withdraw(reporter->index);
}

void load_reporter_free(struct load_reporter *reporter) {
    watch_free(reporter->timer);
    cached_prefixes_free(&reporter->held);
    block_index_free(reporter->index);
}
