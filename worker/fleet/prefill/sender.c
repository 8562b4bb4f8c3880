#include "fleet/prefill/sender.h"

#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/tcp.h"
#include "fleet/prefill/kv_link.h"
#include "fleet/prefill/prefill_request.h"

enum {
    LOOK_AGAIN_MS = 2,
    ASSUMED_REQUESTS_PER_STEP = 2
};

enum sender_state {
    SENDER_AWAITING_CHALLENGE,
    SENDER_AWAITING_WELCOME,
    SENDER_AWAITING_REQUEST,
    SENDER_COUNTING, /* the engine looks up what is cached */
    SENDER_SENDING,
};

struct sender {
    struct prefill_pool *pool;
    struct engine *engine;
    const struct sender_listener *listener;
    void *context;
    uint64_t handle;
    char *entry;
    enum sender_state state;
    struct kv_link *kv_link;
    struct handshake handshake;
    struct watch *timer; /* for the request to come, and then for the next look at the cache */

    struct prefill_request prefill_request;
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
    struct sender *sender = context;
    warn(sender->handshake.address, reason);
    sender->pool->failed_prefills++;
    sender->listener->on_ended(sender->context, sender->handle);
}

/* With nothing known to be computed it asks for one block, and the reply tells how far the job is. */
static void ask_for_piece(struct sender *sender) {
    int most = MIN(sender->prefill_request.piece_blocks, engine_piece_blocks(sender->engine));
    int count = MIN(sender->computed_blocks - sender->next_block, most);
    sender->asked_after_job = sender->job == 0;
    engine_export_blocks(sender->engine, sender->handle, sender->next_block, MAX(count, 1));
}

static void on_timer(void *context) {
    struct sender *sender = context;
    if (sender->state == SENDER_SENDING) {
        ask_for_piece(sender);
    } else {
        give_up(sender, "it does not answer");
    }
}

static void on_flushed(void *context) {
    struct sender *sender = context;
    if (sender->state != SENDER_SENDING) {
        return;
    }
    if (sender->next_block < sender->block_count) {
        ask_for_piece(sender);
    } else {
        sender->pool->prefills++;
        sender->listener->on_ended(sender->context, sender->handle);
    }
}

static void on_job_output(void *context, const struct output *output) {
    (void)output;
    struct sender *sender = context;
    sender->job = 0;
}

static void on_job_error(void *sender, const struct error *error) {
    give_up(sender, error->message);
}

static void start_sending(struct sender *sender) {
    static const struct job_callbacks listener = {.on_output = on_job_output, .on_error = on_job_error};
    if (sender->computed_blocks < sender->block_count) {
        sender->job = service_submit_job(sender->pool->service, sender->unsubmitted_job, &listener, sender);
        sender->unsubmitted_job = NULL;
    }
    sender->state = SENDER_SENDING;
    ask_for_piece(sender);
}

void sender_take_reply(struct sender *sender, struct prefix_reply *reply) {
    sender->computed_blocks = reply->cached_blocks;
    if (sender->state == SENDER_COUNTING) {
        start_sending(sender);
    } else if (reply->status == PREFIX_OK) {
        sender->next_block += reply->copied_blocks;
        sender->pool->blocks += reply->copied_blocks;
        kv_link_send(sender->kv_link, FRAME_BLOCKS, &reply->bytes);
    } else if (!sender->asked_after_job) {
        watch_schedule(sender->timer, LOOK_AGAIN_MS);
    } else {
        give_up(sender, "its blocks have been evicted (--kv-cache-mib)");
        return;
    }
    sender->listener->on_progress(sender->context);
}

static bool take_challenge(struct sender *sender, const struct buffer *challenge, struct error *error) {
    struct buffer hello = {0};
    if (!handshake_hello(&sender->handshake, &hello, challenge, sender->entry, error)) {
        return false;
    }
    kv_link_send(sender->kv_link, FRAME_HELLO, &hello);
    kv_link_expect(sender->kv_link, FRAME_WELCOME, HANDSHAKE_MAX_BYTES);
    return true;
}

static bool take_welcome(struct sender *sender, const struct buffer *welcome, struct error *error) {
    kv_link_expect(sender->kv_link, FRAME_REQUEST, prefill_request_max_bytes(sender->pool->info));
    return handshake_finish(&sender->handshake, welcome, error);
}

static bool take_request(struct sender *sender, const struct buffer *bytes, struct error *error) {
    struct prefill_request *prefill_request = &sender->prefill_request;
    if (!prefill_request_read(prefill_request, bytes, sender->pool->info, error)) {
        return false;
    }
    sender->block_count = (int)prefill_request->tokens.count / sender->pool->info->block_size;
    sender->next_block = prefill_request->first_block;
    watch_free(sender->timer);
    sender->timer = watch_timer(sender->pool->loop, on_timer, sender);
    kv_link_expect(sender->kv_link, FRAME_NONE, 0); /* to see it hang up */
    sender->unsubmitted_job = prefill_request_job(prefill_request);
    engine_hash_prompt(sender->engine, sender->unsubmitted_job);
    engine_hold_prefix(sender->engine, sender->handle, sender->unsubmitted_job, sender->block_count);
    return true;
}

static void on_frame(void *context, struct buffer *payload) {
    static bool (*const steps[])(struct sender *, const struct buffer *, struct error *) = {
        [SENDER_AWAITING_CHALLENGE] = take_challenge,
        [SENDER_AWAITING_WELCOME] = take_welcome,
        [SENDER_AWAITING_REQUEST] = take_request,
    };
    struct sender *sender = context;
    struct error error;
    if (steps[sender->state](sender, payload, &error)) {
        sender->state++;
    } else {
        give_up(sender, error.message);
    }
}

struct sender *sender_new(struct prefill_pool *pool, const char *entry, uint64_t handle,
                          const struct sender_listener *listener, void *context) {
    static const struct kv_link_listener kv_link_listener = {on_frame, on_flushed, give_up};
    const size_t address_at = PREFILL_NAME_LENGTH + 1;
    size_t length = strlen(entry);
    if (length <= address_at || length >= address_at + TCP_ADDRESS_SIZE) {
        log_warning("passed over a malformed entry in the prefill queue");
        return NULL;
    }
    struct error error;
    int descriptor = tcp_dial(entry + address_at, &error);
    if (descriptor < 0) {
        warn(entry + address_at, error.message);
        return NULL;
    }
    struct sender *sender = memory_new(1, sizeof *sender);
    *sender = (struct sender){pool, service_engine(pool->service), listener, context, handle};
    sender->entry = memory_copy_text(entry);
    sender->handshake = (struct handshake){&pool->credentials, sender->entry + address_at};
    sender->kv_link = kv_link_new(pool->loop, descriptor, &kv_link_listener, sender);
    sender->timer = watch_timer(pool->loop, on_timer, sender);
    kv_link_expect(sender->kv_link, FRAME_CHALLENGE, HANDSHAKE_MAX_BYTES);
    watch_schedule(sender->timer, HANDSHAKE_TIMEOUT_MS);
    return sender;
}

void sender_free(struct sender *sender) {
    service_withdraw(sender->pool->service, sender->job);
    engine_withdraw(sender->engine, sender->handle);
    kv_link_free(sender->kv_link);
    watch_free(sender->timer);
    job_free(sender->unsubmitted_job);
    prefill_request_free(&sender->prefill_request);
    free(sender->entry);
    free(sender);
}

enum priority sender_priority(const struct sender *sender) {
    return sender->state < SENDER_COUNTING ? PRIORITY_INTERACTIVE : sender->prefill_request.priority;
}

int sender_load(const struct sender *sender) {
    const struct model_info *info = sender->pool->info;
    if (sender->state < SENDER_COUNTING) {
        return MAX(info->limits.rows / ASSUMED_REQUESTS_PER_STEP, 1);
    }
    bool is_computed = sender->state == SENDER_SENDING && sender->job == 0;
    return is_computed ? 0 : (sender->block_count - sender->computed_blocks) * info->block_size;
}
