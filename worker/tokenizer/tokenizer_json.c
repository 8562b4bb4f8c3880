#include "tokenizer/tokenizer_json.h"

#include <ctype.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

struct reader {
    const struct buffer *text; /* its final NUL stops every scan */
    const char *at;
    struct tokenizer_json *tokenizer_json;
    struct vocabulary *vocabulary;
    json_t *model;
    struct error *error;
};

/* Reads the value of an object's member. */
typedef bool member_reader(struct reader *reader, const struct buffer *key);

static size_t bytes_left(const struct reader *reader) {
    return reader->text->data + reader->text->length - reader->at;
}

static bool add_line_to_error(const struct reader *reader) {
    int line = 1;
    for (const char *at = reader->text->data; at < reader->at; at++) {
        line += *at == '\n';
    }
    return error_prefix(reader->error, "line %d", line);
}

static bool fail_expecting(const struct reader *reader, const char *what) {
    const char *problem = bytes_left(reader) > 0 ? "expected" : "the file is cut short: expected";
    return error_set(reader->error, ERROR_SETUP, "%s %s", problem, what);
}

static char peek(struct reader *reader) {
    while (*reader->at == ' ' || *reader->at == '\n' || *reader->at == '\r' || *reader->at == '\t') {
        reader->at++;
    }
    return *reader->at;
}

static bool accept(struct reader *reader, char mark) {
    bool found = peek(reader) == mark;
    reader->at += found;
    return found;
}

static bool expect(struct reader *reader, char mark) {
    return accept(reader, mark) || fail_expecting(reader, (char[]){'\'', mark, '\'', '\0'});
}

static json_t *read_value(struct reader *reader) {
    json_error_t problem;
    json_t *value = json_loadb(reader->at, bytes_left(reader),
                               JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, &problem);
    reader->at += problem.position;
    if (!value) {
        error_set(reader->error, ERROR_SETUP, "invalid JSON: %s", problem.text);
    }
    return value;
}

static bool append_string(struct reader *reader, struct buffer *out) {
    if (peek(reader) != '"') {
        return fail_expecting(reader, "a string");
    }
    const char *start = reader->at + 1;
    size_t length = strcspn(start, "\"\\\n");
    if (start[length] == '"') {
        buffer_append(out, start, length);
        reader->at = start + length + 1;
        return text_is_valid(start, length) || fail_expecting(reader, "UTF-8");
    }
    json_t *escaped = read_value(reader);
    if (!escaped) {
        return false;
    }
    buffer_append(out, json_string_value(escaped), json_string_length(escaped));
    json_decref(escaped);
    return true;
}

static bool read_object(struct reader *reader, member_reader *read_member) {
    if (!expect(reader, '{')) {
        return false;
    }
    if (accept(reader, '}')) {
        return true;
    }
    struct buffer key = {0};
    bool ok;
    do {
        buffer_truncate(&key, 0);
        ok = append_string(reader, &key) && expect(reader, ':') && read_member(reader, &key);
    } while (ok && accept(reader, ','));
    buffer_free(&key);
    return ok && expect(reader, '}');
}

static bool read_token(struct reader *reader, const struct buffer *spelling) {
    char *end = NULL;
    long id = isdigit((unsigned char)peek(reader)) ? strtol(reader->at, &end, 10) : NO_TOKEN;
    if (id < 0 || id > MAX_TOKEN_ID) {
        return error_set(reader->error, ERROR_SETUP, "expected an id from 0 to %d for the token \"%s\"",
                         MAX_TOKEN_ID, spelling->data);
    }
    if (vocabulary_has(reader->vocabulary, id)) {
        return error_set(reader->error, ERROR_SETUP, "two tokens have the id %ld", id);
    }
    reader->at = end;
    vocabulary_add(reader->vocabulary, id, (struct piece){spelling->data, spelling->length});
    return true;
}

/* The older spelling, "left right", with which the merges' text now ends. */
static bool split_joined_merge(struct reader *reader, struct spelt_merge *merge) {
    struct buffer *text = &reader->tokenizer_json->merge_text;
    char *space = memchr(text->data + merge->start, ' ', text->length - merge->start);
    if (!space) {
        return fail_expecting(reader, "a merge of two tokens with a space between them");
    }
    merge->middle = space - text->data;
    memmove(space, space + 1, text->length - merge->middle - 1);
    buffer_truncate(text, text->length - 1);
    return true;
}

static bool read_joined_merge(struct reader *reader, struct spelt_merge *merge) {
    return append_string(reader, &reader->tokenizer_json->merge_text) && split_joined_merge(reader, merge);
}

/* The newer spelling: ["left", "right"]. */
static bool read_listed_merge(struct reader *reader, struct spelt_merge *merge) {
    struct buffer *text = &reader->tokenizer_json->merge_text;
    if (!append_string(reader, text)) {
        return false;
    }
    merge->middle = text->length;
    return expect(reader, ',') && append_string(reader, text) && expect(reader, ']');
}

void tokenizer_json_add_merge(struct tokenizer_json *tokenizer_json, struct spelt_merge merge) {
    merge.end = tokenizer_json->merge_text.length;
    tokenizer_json->merges = memory_grow(tokenizer_json->merges, &tokenizer_json->merge_capacity,
                                         tokenizer_json->merge_count + 1, sizeof merge);
    tokenizer_json->merges[tokenizer_json->merge_count++] = merge;
}

static bool read_merges(struct reader *reader) {
    struct tokenizer_json *tokenizer_json = reader->tokenizer_json;
    if (!expect(reader, '[')) {
        return false;
    }
    if (accept(reader, ']')) {
        return true;
    }
    do {
        struct spelt_merge merge = {.start = tokenizer_json->merge_text.length};
        if (!(accept(reader, '[') ? read_listed_merge(reader, &merge) : read_joined_merge(reader, &merge))) {
            return false;
        }
        tokenizer_json_add_merge(tokenizer_json, merge);
    } while (accept(reader, ','));
    return expect(reader, ']');
}

static bool keep_value(struct reader *reader, json_t *object, const struct buffer *key) {
    return json_object_set_new(object, key->data, read_value(reader)) == 0;
}

static bool read_model_member(struct reader *reader, const struct buffer *key) {
    /* Other kinds of model have a list here. It is kept, so that they are refused by name later. */
    if (strcmp(key->data, "vocab") == 0 && peek(reader) == '{') {
        return read_object(reader, read_token);
    }
    if (strcmp(key->data, "merges") == 0) {
        json_object_set_new(reader->model, "merges", json_array());
        return read_merges(reader);
    }
    return keep_value(reader, reader->model, key);
}

static bool read_top_member(struct reader *reader, const struct buffer *key) {
    if (strcmp(key->data, "model") == 0) {
        return read_object(reader, read_model_member);
    }
    return keep_value(reader, reader->tokenizer_json->settings, key);
}

static bool expect_end(struct reader *reader) {
    peek(reader);
    return bytes_left(reader) == 0 || fail_expecting(reader, "the end of the file");
}

bool tokenizer_json_read(struct tokenizer_json *tokenizer_json, struct vocabulary *vocabulary,
                         const struct buffer *text, struct error *error) {
    struct reader reader = {
        .text = text,
        .at = text->data,
        .tokenizer_json = tokenizer_json,
        .vocabulary = vocabulary,
        .model = json_object(),
        .error = error,
    };
    tokenizer_json->settings = json_pack("{s:o}", "model", reader.model);
    return (read_object(&reader, read_top_member) && expect_end(&reader)) || add_line_to_error(&reader);
}

bool tokenizer_json_read_vocabulary(struct tokenizer_json *tokenizer_json, struct vocabulary *vocabulary,
                                    const struct buffer *text, struct error *error) {
    struct reader reader = {text, text->data, tokenizer_json, vocabulary, .error = error};
    tokenizer_json->settings = json_pack("{s{s[]}}", "model", "merges");
    return (read_object(&reader, read_token) && expect_end(&reader)) || add_line_to_error(&reader);
}

bool tokenizer_json_read_merges(struct tokenizer_json *tokenizer_json, struct vocabulary *vocabulary,
                                const struct buffer *text, struct error *error) {
    struct reader reader = {text, text->data, tokenizer_json, vocabulary, .error = error};
    while (bytes_left(&reader) > 0) {
        size_t length = strcspn(reader.at, "\r\n");
        if (strncmp(reader.at, "#version", strlen("#version")) != 0) {
            struct spelt_merge merge = {.start = tokenizer_json->merge_text.length};
            buffer_append(&tokenizer_json->merge_text, reader.at, length);
            if (!split_joined_merge(&reader, &merge)) {
                return add_line_to_error(&reader);
            }
            tokenizer_json_add_merge(tokenizer_json, merge);
        }
        reader.at += length + strspn(reader.at + length, "\r\n");
    }
    return true;
}

void tokenizer_json_free(struct tokenizer_json *tokenizer_json) {
    json_decref(tokenizer_json->settings);
    free(tokenizer_json->merges);
    buffer_free(&tokenizer_json->merge_text);
}
