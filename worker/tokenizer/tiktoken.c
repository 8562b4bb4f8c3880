#include "tokenizer/tiktoken.h"

#include <openssl/evp.h>
#include <string.h>

#include "base/memory.h"
#include "tokenizer/byte_level.h"

enum {
    MAX_ENCODED_BYTES = 2048
};

static bool read_line(struct vocabulary *vocabulary, const char *line) {
    size_t length = strcspn(line, " \r\n");
    unsigned char bytes[MAX_ENCODED_BYTES];
    bool is_whole = line[length] == ' ' && length > 0 && length % 4 == 0 && length <= sizeof bytes;
    int count = is_whole ? EVP_DecodeBlock(bytes, (const unsigned char *)line, (int)length) : 0;
    count -= count > 0 ? (line[length - 1] == '=') + (line[length - 2] == '=') : 0;
    if (count <= 0 || vocabulary->size > MAX_TOKEN_ID ||
        strtol(line + length, NULL, 10) != (long)vocabulary->size) {
        return false;
    }
    struct buffer spelling = {0};
    byte_level_spell(&spelling, (const char *)bytes, count);
    vocabulary_add(vocabulary, (int32_t)vocabulary->size, (struct piece){spelling.data, spelling.length});
    buffer_free(&spelling);
    return true;
}

/* The two neighbours that make the token of the lowest rank are joined first. So each way to cut a token into
 * two others is a merge. */
static void add_merges(struct tokenizer_json *tokenizer_json, const struct vocabulary *vocabulary,
                       struct piece token) {
    for (size_t left = 1; left < token.length; left++) {
        if (vocabulary_find(vocabulary, token.text, left) != NO_TOKEN &&
            vocabulary_find(vocabulary, token.text + left, token.length - left) != NO_TOKEN) {
            uint32_t start = tokenizer_json->merge_text.length;
            buffer_append(&tokenizer_json->merge_text, token.text, token.length);
            tokenizer_json_add_merge(tokenizer_json, (struct spelt_merge){start, start + left});
        }
    }
}

bool tiktoken_read(struct tokenizer_json *tokenizer_json, struct vocabulary *vocabulary,
                   const struct buffer *text, struct error *error) {
    tokenizer_json->settings = json_pack("{s{s[], sb}}", "model", "merges", "ignore_merges", true);
    for (const char *line = buffer_text(text); *line;) {
        if (!read_line(vocabulary, line)) {
            return error_set(error, ERROR_SETUP, "expected a token in base64, and its rank %zu",
                             vocabulary->size);
        }
        line += strcspn(line, "\r\n");
        line += strspn(line, "\r\n");
    }
    for (size_t id = 0; id < vocabulary->size; id++) {
        add_merges(tokenizer_json, vocabulary, vocabulary_spelling(vocabulary, (int32_t)id));
    }
    return true;
}

void tiktoken_add_special(struct vocabulary *vocabulary, json_t *decoder) {
    const char *key = NULL;
    json_t *token = NULL;
    json_object_foreach (decoder, key, token) {
        long id = strtol(key, NULL, 10);
        const json_t *content = json_object_get(token, "content");
        if (id >= 0 && id <= MAX_TOKEN_ID && !vocabulary_has(vocabulary, id) &&
            json_string_length(content) > 0) {
            vocabulary_add(vocabulary, (int32_t)id,
                           (struct piece){json_string_value(content), json_string_length(content)});
        }
    }
}
