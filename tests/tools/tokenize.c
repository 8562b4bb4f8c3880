/* tokenize MODEL: answers each line of JSON on standard input with a line of JSON.
 *
 *   {"parts": [TEXT, USER_TEXT, TEXT, ...], "add_special_tokens": B, "max_tokens": N}
 *       ->  {"ids", "us"} or {"error"}
 *   {"ids": [...], "prompt": [...], "skip_special_tokens": B}
 *       ->  {"pieces"}: one for each id, and one for the end
 *   {}  ->  {"size", "fingerprint", "us"}, with the time that loading took
 */
#include <jansson.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "hub/hub.h"
#include "tokenizer/detokenizer.h"

static json_t *encode(const struct tokenizer *tokenizer, json_t *request) {
    struct buffer text = {0};
    struct buffer from_user = {0};
    size_t index;
    json_t *part;
    json_array_foreach (json_object_get(request, "parts"), index, part) {
        buffer_append(&text, json_string_value(part), json_string_length(part));
        memset(buffer_extend(&from_user, json_string_length(part)), index % 2, json_string_length(part));
    }
    struct encoding encoding = {
        .text = text.data,
        .length = text.length,
        .from_user = from_user.data,
        .add_special_tokens = json_is_true(json_object_get(request, "add_special_tokens")),
        .max_tokens = json_integer_value(json_object_get(request, "max_tokens")),
    };
    struct tokens tokens = {0};
    struct error error;
    int64_t start_us = clock_monotonic_us();
    bool ok = tokenizer_encode(tokenizer, &tokens, &encoding, &error);
    json_int_t elapsed_us = clock_monotonic_us() - start_us;
    json_t *ids = json_array();
    for (size_t i = 0; i < tokens.count; i++) {
        json_array_append_new(ids, json_integer(tokens.ids[i]));
    }
    tokens_free(&tokens);
    buffer_free(&text);
    buffer_free(&from_user);
    return json_pack("{s:o, s:I, s:s*}", "ids", ids, "us", elapsed_us, "error", ok ? NULL : error.message);
}

static struct tokens read_tokens(json_t *request, const char *key) {
    struct tokens tokens = {0};
    size_t index;
    json_t *id;
    json_array_foreach (json_object_get(request, key), index, id) {
        tokens_push(&tokens, json_integer_value(id));
    }
    return tokens;
}

/* A piece that is not valid UTF-8 becomes null. */
static void move_piece(json_t *pieces, struct buffer *piece) {
    json_t *text = json_stringn(buffer_text(piece), piece->length);
    json_array_append_new(pieces, text ? text : json_null());
    buffer_free(piece);
}

static json_t *decode(const struct tokenizer *tokenizer, json_t *request) {
    struct tokens prompt = read_tokens(request, "prompt");
    struct tokens answer = read_tokens(request, "ids");
    struct detokenizer *detokenizer =
        detokenizer_new(tokenizer, &prompt, json_is_true(json_object_get(request, "skip_special_tokens")));
    json_t *pieces = json_array();
    struct buffer piece = {0};
    for (size_t i = 0; i < answer.count; i++) {
        detokenizer_push(detokenizer, &piece, answer.ids[i]);
        move_piece(pieces, &piece);
    }
    detokenizer_finish(detokenizer, &piece);
    move_piece(pieces, &piece);
    detokenizer_free(detokenizer);
    tokens_free(&prompt);
    tokens_free(&answer);
    return json_pack("{s:o}", "pieces", pieces);
}

static json_t *answer(const struct tokenizer *tokenizer, json_t *request, json_int_t load_us) {
    if (json_object_get(request, "parts")) {
        return encode(tokenizer, request);
    }
    if (json_object_get(request, "ids")) {
        return decode(tokenizer, request);
    }
    struct digest digest = tokenizer_fingerprint(tokenizer);
    char fingerprint[DIGEST_TEXT_SIZE];
    digest_format(fingerprint, &digest);
    return json_pack("{s:i, s:s, s:I}", "size", tokenizer_size(tokenizer), "fingerprint", fingerprint, "us",
                     load_us);
}

int main(int count, char **arguments) {
    if (count != 2) {
        fputs("usage: tokenize MODEL\n", stderr);
        return 2;
    }
    struct error error;
    int64_t start_us = clock_monotonic_us();
    struct checkpoint_source *source =
        hub_resolve(&(struct hub_request){arguments[1], .offline = true}, &error);
    struct tokenizer *tokenizer = source ? tokenizer_load(source, &error) : NULL;
    int64_t load_us = clock_monotonic_us() - start_us;
    if (!tokenizer) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    json_t *request;
    while ((request = json_loadf(stdin, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL))) {
        json_t *reply = answer(tokenizer, request, load_us);
        json_dumpf(reply, stdout, JSON_COMPACT);
        putchar('\n');
        json_decref(reply);
        json_decref(request);
    }
    tokenizer_free(tokenizer);
    source->ops->close(source);
    return 0;
}
