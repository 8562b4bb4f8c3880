#include "protocol/legacy_logprobs.h"

#include <string.h>

#include "base/memory.h"
#include "protocol/excerpt.h"

/* Borrowed from the entry's text, so that numbers keep their spelling. */
struct entry {
    struct excerpt token;
    struct excerpt logprob;
    struct excerpt top;
};

struct lists {
    struct buffer tokens;
    struct buffer logprobs;
    struct buffer tops;
    struct buffer offsets;
};

static bool is_spelt(const struct excerpt *excerpt, const char *text, size_t length) {
    return excerpt->length == length && memcmp(excerpt->text, text, length) == 0;
}

static struct entry read_entry(const struct excerpt *object) {
    static const struct excerpt empty = {"\"\"", 2};
    struct entry entry = {.token = empty, .logprob = {"0", 1}};
    const struct {
        const char *key;
        json_type type;
        struct excerpt *value;
    } members[] = {
        {"\"token\"", JSON_STRING, &entry.token},
        {"\"logprob\"", JSON_REAL, &entry.logprob},
        {"\"top_logprobs\"", JSON_ARRAY, &entry.top},
    };
    struct excerpt_cursor cursor = {.container = object};
    while (excerpt_type(object) == JSON_OBJECT && excerpt_next(&cursor)) {
        for (size_t i = 0; i < COUNT_OF(members); i++) {
            if (is_spelt(&cursor.key, members[i].key, strlen(members[i].key)) &&
                excerpt_type(&cursor.value) == members[i].type) {
                *members[i].value = cursor.value;
            }
        }
    }
    return entry;
}

static void append_excerpt(struct buffer *out, const struct excerpt *excerpt, const char *ending) {
    buffer_append(out, excerpt->text, excerpt->length);
    buffer_append_text(out, ending);
}

/* The token that was drawn is always among them. */
static void append_alternatives(struct buffer *out, const struct entry *drawn) {
    bool has_drawn = false;
    buffer_append_text(out, "{");
    struct excerpt_cursor cursor = {.container = &drawn->top};
    while (drawn->top.text && excerpt_next(&cursor)) {
        struct entry other = read_entry(&cursor.value);
        has_drawn |= is_spelt(&other.token, drawn->token.text, drawn->token.length);
        append_excerpt(out, &other.token, ":");
        append_excerpt(out, &other.logprob, ",");
    }
    if (!has_drawn) {
        append_excerpt(out, &drawn->token, ":");
        append_excerpt(out, &drawn->logprob, ",");
    }
    buffer_truncate(out, out->length - 1);
    buffer_append_text(out, "},");
}

static size_t count_characters(const struct excerpt *string) {
    struct buffer text = {0};
    excerpt_append_string(&text, string);
    size_t count = 0;
    for (size_t i = 0; i < text.length; i++) {
        count += (text.data[i] & 0xC0) != 0x80;
    }
    buffer_free(&text);
    return count;
}

/* Frees `items`, each of which ends in a comma. */
static void write_list(struct buffer *out, const char *opening, struct buffer *items) {
    buffer_format(out, "%s[%.*s]", opening, (int)MAX(items->length, 1) - 1, buffer_text(items));
    buffer_free(items);
}

void legacy_logprobs_write(struct buffer *out, const struct buffer *entries, size_t *text_offset) {
    struct buffer text = {0};
    struct excerpt object;
    struct error error;
    struct lists lists = {0};
    buffer_format(&text, "{\"top_logprobs\":[%s]}", buffer_text(entries));
    if (excerpt_scan_object(&object, text.data, text.length, &error)) {
        struct excerpt all = read_entry(&object).top;
        struct excerpt_cursor cursor = {.container = &all};
        while (excerpt_next(&cursor)) {
            struct entry entry = read_entry(&cursor.value);
            append_excerpt(&lists.tokens, &entry.token, ",");
            append_excerpt(&lists.logprobs, &entry.logprob, ",");
            append_alternatives(&lists.tops, &entry);
            buffer_format(&lists.offsets, "%zu,", *text_offset);
            *text_offset += count_characters(&entry.token);
        }
    }
    write_list(out, "{\"tokens\":", &lists.tokens);
    write_list(out, ",\"token_logprobs\":", &lists.logprobs);
    write_list(out, ",\"top_logprobs\":", &lists.tops);
    write_list(out, ",\"text_offset\":", &lists.offsets);
    buffer_append_text(out, "}");
    buffer_free(&text);
}
