#include "protocol/prefix_keys.h"

#include <endian.h>
#include <string.h>

#include "base/digest.h"
#include "base/memory.h"

enum {
    BYTES_PER_TOKEN = 4,
    FIRST_STEP = 32,
    STEP_DIVISOR = 6,
    MAX_DEPTH = 4
};

/* In the order in which they come in a prompt. */
static const enum field_id PROMPT_FIELDS[] = {FIELD_SYSTEM, FIELD_TOOLS,     FIELD_MESSAGES,
                                              FIELD_PROMPT, FIELD_TOKEN_IDS, FIELD_INPUT};

static int next_boundary(int tokens) {
    return tokens + MAX(FIRST_STEP, tokens / STEP_DIVISOR);
}

int prefix_keys_tokens(int depth) {
    int tokens = 0;
    for (int i = 0; i < depth; i++) {
        tokens = next_boundary(tokens);
    }
    return tokens;
}

/* The strings and numbers of a value, however its JSON is spaced and escaped. */
static void flatten(struct buffer *out, const struct json_slice *value, int depth, size_t limit) {
    json_type type = json_slice_type(value);
    if (type == JSON_STRING) {
        json_slice_append_text(out, value);
    } else if (type == JSON_REAL) {
        uint32_t token = htole32((uint32_t)strtoul(value->text, NULL, 10));
        buffer_append(out, &token, sizeof token);
    } else if ((type == JSON_ARRAY || type == JSON_OBJECT) && depth < MAX_DEPTH) {
        struct json_slice_cursor cursor = {.container = value};
        while (out->length < limit && json_slice_next(&cursor)) {
            flatten(out, &cursor.value, depth + 1, limit);
        }
    }
}

static void hash_prompt(struct prefix_keys *keys, const struct buffer *prompt, const struct json_slice *salt,
                        const char *adapter) {
    struct digester *digester = digester_new();
    if (adapter) {
        digester_add_field(digester, "adapter", adapter, strlen(adapter));
    }
    digester_add_field(digester, "salt", salt->text, salt->length);
    keys->tokens = (int)(prompt->length / BYTES_PER_TOKEN);
    int start = 0;
    while (keys->count < MAX_PREFIX_KEYS && next_boundary(start) <= keys->tokens) {
        int end = next_boundary(start);
        digester_add(digester, prompt->data + start * BYTES_PER_TOKEN, (end - start) * BYTES_PER_TOKEN);
        struct digest digest = digester_finish(digester);
        memcpy(&keys->keys[keys->count++], digest.bytes, sizeof keys->keys[0]);
        digester_add(digester, &digest, sizeof digest);
        start = end;
    }
    digester_free(digester);
}

void prefix_keys_read(struct prefix_keys *keys, const struct job_body *body, const char *adapter) {
    *keys = (struct prefix_keys){0};
    struct members members = {.field_count = FIELD_COUNT};
    struct error error;
    if (!body || !members_find(&members, body, &error)) {
        return;
    }
    size_t limit = (size_t)prefix_keys_tokens(MAX_PREFIX_KEYS) * BYTES_PER_TOKEN;
    struct buffer prompt = {0};
    for (size_t i = 0; i < COUNT_OF(PROMPT_FIELDS); i++) {
        if (members.values[PROMPT_FIELDS[i]].text) {
            flatten(&prompt, &members.values[PROMPT_FIELDS[i]], 0, limit);
        }
    }
    buffer_truncate(&prompt, limit);
    hash_prompt(keys, &prompt, &members.values[FIELD_CACHE_SALT], adapter);
    buffer_free(&prompt);
}

int prefix_keys_common(const struct prefix_keys *left, const struct prefix_keys *right) {
    int depth = 0;
    while (depth < MIN(left->count, right->count) && left->keys[depth] == right->keys[depth]) {
        depth++;
    }
    return depth;
}
