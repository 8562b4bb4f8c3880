#include "answer/literal.h"

#include <ctype.h>
#include <string.h>

#include "base/memory.h"
#include "base/wide_json.h"
#include "protocol/json_text.h"

struct character character_at(const char *text, size_t length) {
    struct character first = {text, 1};
    while (first.length < length && (text[first.length] & 0xC0) == 0x80) {
        first.length++;
    }
    return first;
}

void literal_append_escaped(struct buffer *out, const char *text, size_t length) {
    size_t start = out->length;
    json_text_append_string(out, text, length);
    memmove(out->data + start, out->data + start + 1, out->length - start - 1);
    buffer_truncate(out, out->length - 2);
}

static bool begins(const char *whole, const char *part, size_t length) {
    return length <= strlen(whole) && memcmp(whole, part, length) == 0;
}

bool literal_await_end(struct buffer *held, struct buffer *out, const char *end, struct character next) {
    const char *shorter = end + (*end == '\n');
    buffer_append(held, next.bytes, next.length);
    const char *rest = held->data;
    size_t length = held->length;
    while (!begins(end, rest, length) && !begins(shorter, rest, length)) {
        size_t size = character_at(rest, length).length;
        rest += size;
        length -= size;
    }
    bool is_whole = strcmp(rest, end) == 0 || strcmp(rest, shorter) == 0;
    buffer_append(out, held->data, held->length - length);
    memmove(held->data, rest, length);
    buffer_truncate(held, is_whole ? 0 : length);
    return is_whole;
}

static bool is_one_of(struct character next, const char *set) {
    return *next.bytes && strchr(set, *next.bytes);
}

static void enter(struct literal *literal, enum literal_state state) {
    literal->state = state;
    buffer_truncate(&literal->held, 0);
}

static void open_container(struct literal *literal, struct buffer *out, char bracket) {
    literal->at_key = bracket == '{' || (bracket == '(' && literal->closers.length == 0);
    buffer_append_text(out, literal->at_key ? "{" : "[");
    buffer_append_text(&literal->closers, literal->at_key ? "}" : "]");
}

/* Returns whether it took the character. */
static bool begin_item(struct literal *literal, struct buffer *out, struct character next) {
    buffer_append_text(out, literal->after_comma ? ", " : "");
    literal->after_comma = false;
    if (is_one_of(next, "{[(")) {
        open_container(literal, out, *next.bytes);
        return true;
    }
    if (is_one_of(next, "\"'")) {
        literal->quote = *next.bytes;
        buffer_append_text(out, "\"");
        enter(literal, LITERAL_IN_STRING);
        return true;
    }
    bool is_quote = literal->raw_quote && *next.bytes == *literal->raw_quote;
    enter(literal, is_quote ? LITERAL_IN_RAW_QUOTE : LITERAL_IN_WORD);
    return false;
}

static bool read_between(struct literal *literal, struct buffer *out, struct character next) {
    struct buffer *closers = &literal->closers;
    if (closers->length > 0 && is_one_of(next, ")]}")) {
        buffer_append(out, &closers->data[closers->length - 1], 1);
        buffer_truncate(closers, closers->length - 1);
        literal->at_key = literal->after_comma = false;
        literal->state = closers->length > 0 ? LITERAL_BETWEEN : LITERAL_ENDED;
    } else if (closers->length > 0 && *next.bytes == ',') {
        literal->after_comma = true;
        literal->at_key = closers->data[closers->length - 1] == '}';
    } else if (is_one_of(next, ":=")) {
        buffer_append_text(out, ": ");
        literal->at_key = false;
    } else if (!isspace((unsigned char)*next.bytes)) {
        return begin_item(literal, out, next);
    }
    return true;
}

static void end_word(struct literal *literal, struct buffer *out) {
    static const char *const words[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    struct buffer *word = &literal->held;
    while (word->length > 0 && isspace((unsigned char)word->data[word->length - 1])) {
        buffer_truncate(word, word->length - 1);
    }
    const char *text = buffer_text(word);
    size_t length = word->length;
    for (size_t i = 0; i < COUNT_OF(words) && length == strlen(text); i++) {
        text = strcmp(text, words[i][0]) == 0 ? words[i][1] : text;
    }
    json_t *value = literal->at_key ? NULL : wide_json_load(text, length, JSON_DECODE_ANY, NULL);
    if (value) {
        buffer_append(out, text, length);
    } else {
        json_text_append_string(out, buffer_text(word), length);
        literal->has_bare_string |= !literal->at_key;
    }
    json_decref(value);
    enter(literal, LITERAL_BETWEEN);
}

static bool read_word(struct literal *literal, struct buffer *out, struct character next) {
    if (is_one_of(next, literal->at_key ? ":=" : ",)]}")) {
        end_word(literal, out);
        return false;
    }
    if (is_one_of(next, "<,)}")) {
        literal->state = LITERAL_MALFORMED;
    }
    buffer_append(&literal->held, next.bytes, next.length);
    return true;
}

static bool read_raw_quote(struct literal *literal, struct buffer *out, struct character next) {
    buffer_append(&literal->held, next.bytes, next.length);
    if (!begins(literal->raw_quote, literal->held.data, literal->held.length)) {
        literal->state = LITERAL_MALFORMED;
    } else if (!literal->raw_quote[literal->held.length]) {
        buffer_append_text(out, "\"");
        enter(literal, LITERAL_IN_RAW_STRING);
    }
    return true;
}

static bool read_raw_string(struct literal *literal, struct buffer *out, struct character next) {
    struct buffer text = {0};
    bool has_ended = literal_await_end(&literal->held, &text, literal->raw_quote, next);
    literal_append_escaped(out, buffer_text(&text), text.length);
    buffer_free(&text);
    if (has_ended) {
        buffer_append_text(out, "\"");
        enter(literal, LITERAL_BETWEEN);
    }
    return true;
}

static bool read_string(struct literal *literal, struct buffer *out, struct character next) {
    if (*next.bytes == '\\' || *next.bytes == literal->quote) {
        enter(literal, *next.bytes == '\\' ? LITERAL_IN_ESCAPE : LITERAL_AFTER_QUOTE);
        buffer_append(&literal->held, next.bytes, 1);
    } else {
        literal_append_escaped(out, next.bytes, next.length);
    }
    return true;
}

/* What is held was the string's own text after all. */
static bool resume_string(struct literal *literal, struct buffer *out) {
    literal_append_escaped(out, literal->held.data, literal->held.length);
    enter(literal, LITERAL_IN_STRING);
    return false;
}

static void append_code_point(struct buffer *out, unsigned long code) {
    if (code > 0xFFFF) {
        code = MIN(code, 0x10FFFF) - 0x10000;
        buffer_format(out, "\\u%04lx", 0xD800 + (code >> 10));
        code = 0xDC00 + (code & 0x3FF);
    }
    buffer_format(out, "\\u%04lx", code);
}

static bool read_escape(struct literal *literal, struct buffer *out, struct character next) {
    struct buffer *held = &literal->held;
    if (held->length == 1 ? !is_one_of(next, "'\"\\/bfnrtxuU") : !isxdigit((unsigned char)*next.bytes)) {
        return resume_string(literal, out);
    }
    buffer_append(held, next.bytes, 1);
    char letter = held->data[1];
    size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (held->length < 2 + digits) {
        return true;
    }
    if (digits > 0) {
        append_code_point(out, strtoul(held->data + 2, NULL, 16));
    } else {
        buffer_append_text(out, letter == '\'' ? "'" : held->data);
    }
    enter(literal, LITERAL_IN_STRING);
    return true;
}

/* Some templates escape nothing, so a quote ends a string only where one can end. */
static bool read_after_quote(struct literal *literal, struct buffer *out, struct character next) {
    if (isspace((unsigned char)*next.bytes)) {
        buffer_append(&literal->held, next.bytes, 1);
        return true;
    }
    if (!is_one_of(next, literal->at_key ? ":=" : ",)]}")) {
        return resume_string(literal, out);
    }
    buffer_append_text(out, "\"");
    enter(literal, LITERAL_BETWEEN);
    return false;
}

/* With false the state has changed, and the character is still to be read. */
static bool (*const READERS[])(struct literal *literal, struct buffer *out, struct character next) = {
    [LITERAL_BETWEEN] = read_between,         [LITERAL_IN_WORD] = read_word,
    [LITERAL_IN_RAW_QUOTE] = read_raw_quote,  [LITERAL_IN_RAW_STRING] = read_raw_string,
    [LITERAL_IN_STRING] = read_string,        [LITERAL_IN_ESCAPE] = read_escape,
    [LITERAL_AFTER_QUOTE] = read_after_quote,
};

void literal_add(struct literal *literal, struct buffer *out, struct character next) {
    while (!READERS[literal->state](literal, out, next)) {
    }
}

void literal_free(struct literal *literal) {
    buffer_free(&literal->closers);
    buffer_free(&literal->held);
    *literal = (struct literal){0};
}
