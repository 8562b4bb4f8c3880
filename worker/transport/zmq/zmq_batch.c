#include "transport/zmq/zmq_batch.h"

#include <endian.h>
#include <msgpack.h>
#include <string.h>

static int append(void *out, const char *bytes, size_t length) {
    buffer_append(out, bytes, length);
    return 0;
}

static void pack_text(msgpack_packer *packer, const char *text) {
    msgpack_pack_str_with_body(packer, text, strlen(text));
}

static void pack_null_member(msgpack_packer *packer, const char *name) {
    pack_text(packer, name);
    msgpack_pack_nil(packer);
}

/* The number that Kafka's events spell in hex. Some readers take only msgpack's 64-bit form. */
static void pack_hash(msgpack_packer *packer, const struct digest *hash) {
    uint64_t start;
    memcpy(&start, hash->bytes, sizeof start);
    msgpack_pack_fix_uint64(packer, be64toh(start));
}

enum {
    COMMON_MEMBERS = 3,
    STORED_MEMBERS = 5 /* that pack_stored_members adds */
};

static void pack_stored_members(msgpack_packer *packer, const struct cache_event *run, size_t count,
                                int block_size) {
    pack_text(packer, "parent_block_hash");
    if (run->has_parent) {
        pack_hash(packer, &run->parent);
    } else {
        msgpack_pack_nil(packer);
    }
    pack_text(packer, "token_ids");
    msgpack_pack_array(packer, count * block_size);
    for (size_t i = 0; i < count * block_size; i++) {
        msgpack_pack_int32(packer, run[i / block_size].tokens[i % block_size]);
    }
    pack_text(packer, "block_size");
    msgpack_pack_int(packer, block_size);
    pack_null_member(packer, "lora_id");
    pack_text(packer, "lora_name");
    if (run->adapter) {
        pack_text(packer, run->adapter);
    } else {
        msgpack_pack_nil(packer);
    }
}

/* As vLLM's: an entry for each block, with the salt in the first of a chain. vLLM lists an adapter's name
 * too, but llm-d looks prompts up without it, and would then match none of the adapter's blocks. */
static void pack_extra_keys(msgpack_packer *packer, const struct buffer *salt, size_t count) {
    pack_text(packer, "extra_keys");
    msgpack_pack_array(packer, count);
    msgpack_pack_array(packer, 1);
    msgpack_pack_str_with_body(packer, salt->data, salt->length);
    for (size_t i = 1; i < count; i++) {
        msgpack_pack_nil(packer);
    }
}

static void begin_event(msgpack_packer *packer, const char *type, size_t members) {
    msgpack_pack_map(packer, members);
    pack_text(packer, "type");
    pack_text(packer, type);
}

static void pack_run(msgpack_packer *packer, const struct kv_event_source *source,
                     const struct cache_event *run, size_t count) {
    bool stored = run->kind == CACHE_BLOCK_STORED;
    bool salted = run->salt.length > 0;
    begin_event(packer, kv_events_type(run), COMMON_MEMBERS + (stored ? STORED_MEMBERS : 0) + salted);
    pack_text(packer, "block_hashes");
    msgpack_pack_array(packer, count);
    for (size_t i = 0; i < count; i++) {
        pack_hash(packer, &run[i].hash);
    }
    if (stored) {
        pack_stored_members(packer, run, count, source->block_size);
    }
    if (salted) {
        pack_extra_keys(packer, &run->salt, count);
    }
    pack_text(packer, "medium");
    pack_text(packer, kv_events_medium(source, run->tier));
}

static msgpack_packer begin_batch(struct buffer *out, int64_t unix_ms, size_t event_count) {
    msgpack_packer packer = {out, append};
    msgpack_pack_array(&packer, 3);
    msgpack_pack_double(&packer, (double)unix_ms / 1000);
    msgpack_pack_array(&packer, event_count);
    return packer;
}

static void end_batch(msgpack_packer *packer) {
    msgpack_pack_int(packer, 0); /* the data-parallel rank */
}

void zmq_batch_write(struct buffer *out, const struct kv_event_source *source, int64_t unix_ms,
                     const struct cache_event *events, size_t count) {
    size_t run_count = 0;
    for (size_t at = 0; at < count; at += kv_events_run_length(events + at, count - at)) {
        run_count++;
    }
    msgpack_packer packer = begin_batch(out, unix_ms, run_count);
    for (size_t at = 0; at < count;) {
        size_t length = kv_events_run_length(events + at, count - at);
        pack_run(&packer, source, events + at, length);
        at += length;
    }
    end_batch(&packer);
}

void zmq_batch_write_cleared(struct buffer *out, int64_t unix_ms) {
    msgpack_packer packer = begin_batch(out, unix_ms, 1);
    begin_event(&packer, "AllBlocksCleared", 1);
    end_batch(&packer);
}
