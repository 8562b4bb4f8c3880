#include "fleet/routing/advert.h"

#include "base/memory.h"
#include "fleet/block_index.h"
#include "fleet/routing/board.h"

enum {
    TICK_MS = 100,
    TICKS_PER_HEARTBEAT = 10
};

static void send_card(struct advert *advert, const struct card *card) {
    const struct routing_settings *settings = advert->settings;
    struct redis_command command = {0};
    board_write_card(&command, (struct board){settings->namespace, settings->model}, settings->worker, card);
    redis_send(advert->redis, &command, NULL, NULL);
}

static void write_card(struct advert *advert, bool always) {
    struct card card = {0};
    int64_t activity = advert->settings->read_card(advert->settings->context, &card);
    if (!advert->left && (always || activity != advert->activity)) {
        advert->activity = activity;
        send_card(advert, &card);
    }
    card_free(&card);
}

static void tick(void *argument) {
    struct advert *advert = argument;
    bool heartbeat = ++advert->ticks % TICKS_PER_HEARTBEAT == 0;
    write_card(advert, heartbeat);
    if (heartbeat) {
        advert->ticks = 0;
        block_index_renew(advert->index);
    }
}

static void on_prefix_change(void *index, const struct cache_event *event) {
    block_index_note(index, event, 1);
}

void advert_start(struct advert *advert, struct event_base *loop, const struct routing_settings *settings,
                  struct redis *redis) {
    char *key = board_prefixes_key(settings->namespace, settings->worker);
    *advert = (struct advert){.settings = settings, .redis = redis};
    advert->index = block_index_new(loop, redis, key);
    advert->held = (struct held_prefixes){.on_change = on_prefix_change, .context = advert->index};
    advert->timer = watch_interval(loop, TICK_MS, tick, advert);
    free(key);
}

void advert_refresh(struct advert *advert) {
    write_card(advert, true);
}

void advert_rewrite(struct advert *advert) {
    block_index_distrust(advert->index);
    block_index_renew(advert->index);
    advert_refresh(advert);
}

void advert_leave(struct advert *advert) {
    advert->left = true;
    send_card(advert, NULL);
    block_index_withdraw(advert->index);
}

void advert_free(struct advert *advert) {
    watch_free(advert->timer);
    held_prefixes_free(&advert->held);
    block_index_free(advert->index);
}
