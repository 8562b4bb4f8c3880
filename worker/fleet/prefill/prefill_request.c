#include "fleet/prefill/prefill_request.h"

#include <string.h>

#include "base/memory.h"
#include "engine/named_adapters.h"
#include "protocol/fields.h"

struct prefill_request_head {
    int32_t first_block;
    int32_t piece_blocks;
    uint32_t priority;
    uint32_t salt_length;
    struct digest adapter;
};

void prefill_request_write(struct buffer *out, const struct prefill_request *prefill_request) {
    struct prefill_request_head head = {prefill_request->first_block, prefill_request->piece_blocks,
                                        prefill_request->priority, prefill_request->cache_salt.length,
                                        prefill_request->adapter_digest};
    buffer_append(out, &head, sizeof head);
    buffer_append(out, buffer_text(&prefill_request->cache_salt), prefill_request->cache_salt.length);
    buffer_append(out, prefill_request->tokens.ids,
                  prefill_request->tokens.count * sizeof *prefill_request->tokens.ids);
}

static size_t max_salt_bytes(void) {
    return (size_t)JOB_FIELDS[FIELD_CACHE_SALT].maximum;
}

static size_t max_blocks(const struct model_info *info) {
    return MIN(info->limits.positions, model_info_kv_tokens(info)) / info->block_size;
}

size_t prefill_request_max_bytes(const struct model_info *info) {
    return sizeof(struct prefill_request_head) + max_salt_bytes() +
           max_blocks(info) * info->block_size * sizeof(int32_t);
}

static bool read_tokens(struct tokens *tokens, const char *bytes, size_t length,
                        const struct model_info *info, struct error *error) {
    for (size_t at = 0; at < length; at += sizeof(int32_t)) {
        int32_t id;
        memcpy(&id, bytes + at, sizeof id);
        if (id < 0 || id >= info->config.vocabulary_size) {
            return error_set(error, ERROR_INTERNAL, "the order has the token id %d, which the model lacks",
                             id);
        }
        tokens_push(tokens, id);
    }
    return true;
}

static bool refuse_malformed(struct error *error) {
    return error_set(error, ERROR_INTERNAL, "the order is malformed");
}

bool prefill_request_read(struct prefill_request *prefill_request, const struct buffer *bytes,
                          const struct model_info *info, struct error *error) {
    struct prefill_request_head head;
    if (bytes->length < sizeof head) {
        return refuse_malformed(error);
    }
    memcpy(&head, bytes->data, sizeof head);
    size_t rest = bytes->length - sizeof head;
    if (head.salt_length > MIN(rest, max_salt_bytes()) || head.priority >= PRIORITY_COUNT ||
        head.piece_blocks < 1) {
        return refuse_malformed(error);
    }
    size_t token_bytes = rest - head.salt_length;
    size_t bytes_per_block = info->block_size * sizeof(int32_t);
    size_t block_count = token_bytes / bytes_per_block;
    if (token_bytes % bytes_per_block != 0 || head.first_block < 0 ||
        head.first_block >= cache_groups_prefix_parts(&info->cache_groups, (int)block_count)) {
        return refuse_malformed(error);
    }
    if (block_count > max_blocks(info)) {
        return error_set(error, ERROR_INTERNAL,
                         "a prompt of %zu tokens does not fit (--max-model-len, --kv-cache-mib)",
                         block_count * info->block_size);
    }
    int adapter = named_adapter_find_digest(info, &head.adapter);
    if (adapter == 0 && memcmp(&head.adapter, &(struct digest){0}, sizeof head.adapter) != 0) {
        return error_set(error, ERROR_INTERNAL,
                         "this worker lacks the job's adapter, or has other files for it (--lora-modules)");
    }
    const char *salt = bytes->data + sizeof head;
    *prefill_request = (struct prefill_request){head.first_block, head.piece_blocks, head.priority,
                                                .adapter_digest = head.adapter, .adapter = adapter};
    buffer_append(&prefill_request->cache_salt, salt, head.salt_length);
    return read_tokens(&prefill_request->tokens, salt + head.salt_length, token_bytes, info, error);
}

struct job *prefill_request_job(const struct prefill_request *prefill_request) {
    struct job *job = memory_new(1, sizeof *job);
    job->choice_count = 1;
    job->is_prefix = true;
    job->priority = prefill_request->priority;
    job->adapter = prefill_request->adapter;
    job->sampling = PLAIN_SAMPLING;
    job->stopping.max_tokens = 1;
    tokens_append(&job->prompt, prefill_request->tokens.ids, prefill_request->tokens.count);
    buffer_append(&job->cache_salt, buffer_text(&prefill_request->cache_salt),
                  prefill_request->cache_salt.length);
    return job;
}

void prefill_request_free(struct prefill_request *prefill_request) {
    buffer_free(&prefill_request->cache_salt);
    tokens_free(&prefill_request->tokens);
}
