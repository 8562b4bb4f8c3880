#include "fleet/prefill/delivery.h"

#include <string.h>

#include "base/endpoint.h"
#include "base/log.h"
#include "base/memory.h"
#include "fleet/prefill/link.h"
#include "fleet/prefill/order.h"

enum {
    LOOK_AGAIN_MS = 2,
    GUESSED_ORDERS_PER_STEP = 2
};

enum delivery_state {
    DELIVERY_AWAITING_CHALLENGE,
    DELIVERY_AWAITING_WELCOME,
    DELIVERY_AWAITING_ORDER,
    DELIVERY_COUNTING, /* the engine looks up what is cached */
    DELIVERY_SENDING,
};

struct delivery {
    struct prefill_pool *pool;
    struct engine *engine;
    const struct delivery_listener *listener;
    void *context;
    uint64_t ticket;
    char *entry;
    enum delivery_state state;
    struct link *link;
    struct handshake handshake;
    struct watch *timer; /* for the order to come, and then for the next look at the cache */

    struct order order;
    struct job *unsubmitted_job;
    uint64_t job; /* 0 unless it is running */
    bool asked_after_job;
    int block_count;
    int computed_blocks;
    int next_block;
};

static void warn(const char *address, const char *reason) {
    log_warning("gave up a prefill for %s: %s", address, reason);
}

static void give_up(void *context, const char *reason) {
    struct delivery *delivery = context;
    warn(delivery->handshake.address, reason);
    delivery->pool->failed_prefills++;
    delivery->listener->on_ended(delivery->context, delivery->ticket);
}

/* With nothing known to be computed it asks for one block, and the reply tells how far the job is. */
static void ask_for_piece(struct delivery *delivery) {
    int most = MIN(delivery->order.piece_blocks, engine_piece_blocks(delivery->engine));
    int count = MIN(delivery->computed_blocks - delivery->next_block, most);
    delivery->asked_after_job = delivery->job == 0;
    engine_export_blocks(delivery->engine, delivery->ticket, delivery->next_block, MAX(count, 1));
}

static void on_timer(void *context) {
    struct delivery *delivery = context;
    if (delivery->state == DELIVERY_SENDING) {
        ask_for_piece(delivery);
    } else {
        give_up(delivery, "it does not answer");
    }
}

static void on_flushed(void *context) {
    struct delivery *delivery = context;
    if (delivery->state != DELIVERY_SENDING) {
        return;
    }
    if (delivery->next_block < delivery->block_count) {
        ask_for_piece(delivery);
    } else {
        delivery->pool->prefills++;
        delivery->listener->on_ended(delivery->context, delivery->ticket);
    }
}

static void on_job_output(void *context, const struct output *output) {
    (void)output;
    struct delivery *delivery = context;
    delivery->job = 0;
}

static void on_job_error(void *delivery, const struct error *error) {
    give_up(delivery, error->message);
}

static void start_sending(struct delivery *delivery) {
    static const struct job_listener listener = {.on_output = on_job_output, .on_error = on_job_error};
    if (delivery->computed_blocks < delivery->block_count) {
        delivery->job =
            service_submit_job(delivery->pool->service, delivery->unsubmitted_job, &listener, delivery);
        delivery->unsubmitted_job = NULL;
    }
    delivery->state = DELIVERY_SENDING;
    ask_for_piece(delivery);
}

static void send_piece(struct delivery *delivery, struct buffer *piece) {
    int count = (int)(piece->length / engine_block_bytes(delivery->engine));
    delivery->next_block += count;
    delivery->pool->blocks += count;
    link_send(delivery->link, FRAME_BLOCKS, piece);
}

void delivery_take_reply(struct delivery *delivery, struct chain_reply *reply) {
    delivery->computed_blocks = reply->cached_blocks;
    if (delivery->state == DELIVERY_COUNTING) {
        start_sending(delivery);
    } else if (reply->status == CHAIN_OK) {
        send_piece(delivery, &reply->bytes);
    } else if (!delivery->asked_after_job) {
        watch_schedule(delivery->timer, LOOK_AGAIN_MS);
    } else {
        give_up(delivery, "its blocks have been evicted (--kv-cache-mib)");
        return;
    }
    delivery->listener->on_progress(delivery->context);
}

static bool take_challenge(struct delivery *delivery, const struct buffer *challenge, struct error *error) {
    struct buffer hello = {0};
    if (!handshake_hello(&delivery->handshake, &hello, challenge, delivery->entry, error)) {
        return false;
    }
    link_send(delivery->link, FRAME_HELLO, &hello);
    link_expect(delivery->link, FRAME_WELCOME, HANDSHAKE_MAX_BYTES);
    return true;
}

static bool take_welcome(struct delivery *delivery, const struct buffer *welcome, struct error *error) {
    link_expect(delivery->link, FRAME_ORDER, order_max_bytes(delivery->pool->facts));
    return handshake_finish(&delivery->handshake, welcome, error);
}

static bool take_order(struct delivery *delivery, const struct buffer *bytes, struct error *error) {
    struct order *order = &delivery->order;
    if (!order_read(order, bytes, delivery->pool->facts, error)) {
        return false;
    }
    delivery->block_count = (int)order->tokens.count / delivery->pool->facts->block_size;
    delivery->next_block = order->first_block;
    watch_free(delivery->timer);
    delivery->timer = watch_timer(delivery->pool->loop, on_timer, delivery);
    link_expect(delivery->link, FRAME_NONE, 0); /* to see it hang up */
    delivery->unsubmitted_job = order_job(order);
    engine_hash_prompt(delivery->engine, delivery->unsubmitted_job);
    engine_hold_chain(delivery->engine, delivery->ticket, delivery->unsubmitted_job, delivery->block_count);
    return true;
}

static void on_frame(void *context, struct buffer *payload) {
    static bool (*const steps[])(struct delivery *, const struct buffer *, struct error *) = {
        [DELIVERY_AWAITING_CHALLENGE] = take_challenge,
        [DELIVERY_AWAITING_WELCOME] = take_welcome,
        [DELIVERY_AWAITING_ORDER] = take_order,
    };
    struct delivery *delivery = context;
    struct error error;
    if (steps[delivery->state](delivery, payload, &error)) {
        delivery->state++;
    } else {
        give_up(delivery, error.message);
    }
}

struct delivery *delivery_new(struct prefill_pool *pool, const char *entry, uint64_t ticket,
                              const struct delivery_listener *listener, void *context) {
    static const struct link_listener link_listener = {on_frame, on_flushed, give_up};
    const size_t address_at = ERRAND_NAME_LENGTH + 1;
    size_t length = strlen(entry);
    if (length <= address_at || length >= address_at + ENDPOINT_ADDRESS_SIZE) {
        log_warning("passed over a malformed entry in the prefill queue");
        return NULL;
    }
    struct error error;
    int descriptor = endpoint_dial(entry + address_at, &error);
    if (descriptor < 0) {
        warn(entry + address_at, error.message);
        return NULL;
    }
    struct delivery *delivery = memory_new(1, sizeof *delivery);
    *delivery = (struct delivery){pool, service_engine(pool->service), listener, context, ticket};
    delivery->entry = memory_copy_text(entry);
    delivery->handshake = (struct handshake){&pool->credentials, delivery->entry + address_at};
    delivery->link = link_new(pool->loop, descriptor, &link_listener, delivery);
    delivery->timer = watch_timer(pool->loop, on_timer, delivery);
    link_expect(delivery->link, FRAME_CHALLENGE, HANDSHAKE_MAX_BYTES);
    watch_schedule(delivery->timer, HANDSHAKE_TIMEOUT_MS);
    return delivery;
}

void delivery_free(struct delivery *delivery) {
    service_withdraw(delivery->pool->service, delivery->job);
    engine_withdraw(delivery->engine, delivery->ticket);
    link_free(delivery->link);
    watch_free(delivery->timer);
    job_free(delivery->unsubmitted_job);
    order_free(&delivery->order);
    free(delivery->entry);
    free(delivery);
}

enum priority delivery_priority(const struct delivery *delivery) {
    return delivery->state < DELIVERY_COUNTING ? PRIORITY_INTERACTIVE : delivery->order.priority;
}

int delivery_load(const struct delivery *delivery) {
    const struct model_facts *facts = delivery->pool->facts;
    if (delivery->state < DELIVERY_COUNTING) {
        return MAX(facts->limits.rows / GUESSED_ORDERS_PER_STEP, 1);
    }
    bool is_computed = delivery->state == DELIVERY_SENDING && delivery->job == 0;
    return is_computed ? 0 : (delivery->block_count - delivery->computed_blocks) * facts->block_size;
}
