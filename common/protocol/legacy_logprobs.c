#include "protocol/legacy_logprobs.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "protocol/fields.h"
#include "protocol/json_slice.h"
#include "protocol/json_text.h"

/* Borrowed from the entry's text, so that numbers keep their spelling. */
struct entry {
    struct json_slice bytes;
    struct json_slice logprob; /* null for a prompt's first token */
    struct json_slice top;
    struct json_slice offset; /* only a prompt's token has its own */
};

struct lists {
    struct buffer tokens;
    struct buffer logprobs;
    struct buffer tops;
    struct buffer offsets;
};

static bool is_spelt(const struct json_slice *slice, const char *text, size_t length) {
    return slice->length == length && memcmp(slice->text, text, length) == 0;
}

static struct entry read_entry(const struct json_slice *object) {
    struct entry entry = {.bytes = {"[]", 2}, .logprob = {"null", 4}};
    const struct {
        const char *key;
        json_type type;
        struct json_slice *value;
    } members[] = {
        {"\"bytes\"", JSON_ARRAY, &entry.bytes},
        {"\"logprob\"", JSON_REAL, &entry.logprob},
        {"\"top_logprobs\"", JSON_ARRAY, &entry.top},
        {"\"text_offset\"", JSON_REAL, &entry.offset},
    };
    struct json_slice_cursor cursor = {.container = object};
    while (json_slice_type(object) == JSON_OBJECT && json_slice_next(&cursor)) {
        for (size_t i = 0; i < COUNT_OF(members); i++) {
            if (is_spelt(&cursor.key, members[i].key, strlen(members[i].key)) &&
                json_slice_type(&cursor.value) == members[i].type) {
                *members[i].value = cursor.value;
            }
        }
    }
    return entry;
}

static void append_slice(struct buffer *out, const struct json_slice *slice, const char *ending) {
    buffer_append(out, slice->text, slice->length);
    buffer_append_text(out, ending);
}

static void read_bytes(struct buffer *bytes, const struct entry *entry) {
    buffer_truncate(bytes, 0);
    struct json_slice_cursor cursor = {.container = &entry->bytes};
    while (json_slice_next(&cursor)) {
        long double number =
            json_slice_type(&cursor.value) == JSON_REAL ? json_slice_number(&cursor.value) : 0;
        *(unsigned char *)buffer_extend(bytes, 1) = (unsigned char)MIN(MAX(number, 0), UINT8_MAX);
    }
}

static bool are_equal(const struct json_slice *left, const struct json_slice *right) {
    return is_spelt(left, right->text, right->length);
}

/* A vocabulary may have several tokens for the same bytes, and an object cannot have a key twice. The one
 * that was sampled, or else the likeliest, has the text. The next is written as bytes, and any more are left
 * out. */
static void append_alternative(struct buffer *out, const struct entry *entry, int earlier_twins) {
    struct buffer bytes = {0};
    read_bytes(&bytes, entry);
    if (earlier_twins < (text_is_valid(buffer_text(&bytes), bytes.length) ? 2 : 1)) {
        json_text_append_token(out, &bytes, earlier_twins > 0);
        buffer_append_text(out, ":");
        append_slice(out, &entry->logprob, ",");
    }
    buffer_free(&bytes);
}

/* The token that was sampled is always among them. */
static void append_alternatives(struct buffer *out, const struct entry *sampled) {
    struct entry others[MAX_LOGPROB_ALTERNATIVES];
    int count = 0;
    bool has_sampled = false;
    buffer_append_text(out, "{");
    struct json_slice_cursor cursor = {.container = &sampled->top};
    while (sampled->top.text && count < MAX_LOGPROB_ALTERNATIVES && json_slice_next(&cursor)) {
        struct entry entry = read_entry(&cursor.value);
        int twins = are_equal(&entry.bytes, &sampled->bytes);
        if (twins > 0 && !has_sampled && are_equal(&entry.logprob, &sampled->logprob)) {
            has_sampled = true;
            append_alternative(out, sampled, 0);
            continue;
        }
        for (int i = 0; i < count; i++) {
            twins += are_equal(&entry.bytes, &others[i].bytes);
        }
        others[count++] = entry;
        append_alternative(out, &entry, twins);
    }
    if (!has_sampled) {
        append_alternative(out, sampled, 0);
    }
    buffer_truncate(out, out->length - 1);
    buffer_append_text(out, "},");
}

static void append_token(struct lists *lists, const struct entry *entry, size_t *text_offset) {
    struct buffer bytes = {0};
    read_bytes(&bytes, entry);
    json_text_append_token(&lists->tokens, &bytes, false);
    buffer_append_text(&lists->tokens, ",");
    append_slice(&lists->logprobs, &entry->logprob, ",");
    if (json_slice_type(&entry->logprob) == JSON_NULL) {
        buffer_append_text(&lists->tops, "null,");
    } else {
        append_alternatives(&lists->tops, entry);
    }
    if (entry->offset.text) {
        append_slice(&lists->offsets, &entry->offset, ",");
    } else {
        buffer_format(&lists->offsets, "%zu,", text_advance(text_offset, buffer_text(&bytes), bytes.length));
    }
    buffer_free(&bytes);
}

/* Frees `items`, each of which ends in a comma. */
static void write_list(struct buffer *out, const char *opening, struct buffer *items) {
    buffer_format(out, "%s[%.*s]", opening, (int)MAX(items->length, 1) - 1, buffer_text(items));
    buffer_free(items);
}

void legacy_logprobs_write(struct buffer *out, const struct buffer *entries, size_t *text_offset) {
    struct buffer text = {0};
    struct json_slice object;
    struct error error;
    struct lists lists = {0};
    buffer_format(&text, "{\"top_logprobs\":[%s]}", buffer_text(entries));
    if (json_slice_scan_object(&object, text.data, text.length, &error)) {
        struct json_slice all = read_entry(&object).top;
        struct json_slice_cursor cursor = {.container = &all};
        while (json_slice_next(&cursor)) {
            struct entry entry = read_entry(&cursor.value);
            append_token(&lists, &entry, text_offset);
        }
    }
    write_list(out, "{\"tokens\":", &lists.tokens);
    write_list(out, ",\"token_logprobs\":", &lists.logprobs);
    write_list(out, ",\"top_logprobs\":", &lists.tops);
    write_list(out, ",\"text_offset\":", &lists.offsets);
    buffer_append_text(out, "}");
    buffer_free(&text);
}
