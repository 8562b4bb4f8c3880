#include "grammar/distinct.h"

#include <ctype.h>
#include <jansson.h>
#include <string.h>

#include "base/memory.h"

struct distinct_scope {
    int32_t outer;
    size_t first_item;
};

struct distinct_item {
    int32_t scope;
    bool is_longest;
    size_t start; /* in `texts` */
    size_t length;
};

static void spell(struct distinct *distinct, char byte) {
    buffer_truncate(&distinct->spelling, distinct->at.spelling_length++);
    buffer_append(&distinct->spelling, &byte, 1);
}

/* The item so far, which is between characters. Only what is new of it is decoded. */
static struct word decode(struct distinct *distinct) {
    struct distinct_place *at = &distinct->at;
    struct buffer *texts = &distinct->texts;
    struct word spelt = {buffer_text(&distinct->spelling) + at->decoded_length,
                         at->spelling_length - at->decoded_length};
    buffer_truncate(texts, at->texts_length);
    if (memchr(spelt.text, '\\', spelt.length)) {
        buffer_format(texts, "\"%.*s\"", (int)spelt.length, spelt.text);
        json_t *string = json_loads(texts->data + at->texts_length, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
        buffer_truncate(texts, at->texts_length);
        buffer_append(texts, string ? json_string_value(string) : "", json_string_length(string));
        json_decref(string);
    } else {
        buffer_append(texts, spelt.text, spelt.length);
    }
    at->decoded_length = at->spelling_length;
    at->texts_length = texts->length;
    return (struct word){buffer_text(texts) + at->item_start, texts->length - at->item_start};
}

/* Steps `number` on to the next finished item of this scope that begins with `start`. */
static bool find_item(const struct distinct *distinct, size_t *number, struct word start,
                      struct word *found) {
    for (*number = MAX(*number, distinct->scopes[distinct->at.scope].first_item);
         *number < distinct->at.item_count; ++*number) {
        const struct distinct_item *item = &distinct->items[*number];
        *found = (struct word){buffer_text(&distinct->texts) + item->start, item->length};
        if (item->scope == distinct->at.scope && item->length >= start.length &&
            memcmp(found->text, start.text, start.length) == 0) {
            return true;
        }
    }
    return false;
}

/* False if it is a repeat. */
static bool finish_item(struct distinct *distinct) {
    struct distinct_place *at = &distinct->at;
    struct word text = decode(distinct);
    struct word other;
    for (size_t i = 0; find_item(distinct, &i, text, &other); i++) {
        if (other.length == text.length) {
            return false;
        }
    }
    distinct->items =
        memory_grow(distinct->items, &distinct->item_capacity, at->item_count + 1, sizeof *distinct->items);
    distinct->items[at->item_count++] =
        (struct distinct_item){at->scope, at->is_longest, at->item_start, text.length};
    at->in_item = false;
    return true;
}

static size_t shared_length(struct word left, struct word right) {
    size_t length = 0;
    while (length < MIN(left.length, right.length) && left.text[length] == right.text[length]) {
        length++;
    }
    return length;
}

/* Completions of `start` can run out only if an earlier item with that prefix has the greatest length. */
static bool has_room(const struct distinct *distinct, struct word start) {
    struct word item;
    for (size_t i = 0; find_item(distinct, &i, start, &item); i++) {
        if (distinct->items[i].is_longest) {
            return false;
        }
    }
    return true;
}

/* The finished items that begin with the text so far form a trie. A node with n possible next steps adds n -
 * 1 completions. If there are more completions than items, one of them is new. */
static bool has_new_ending(struct distinct *distinct, const struct terminal *terminal,
                           struct terminal_cursor cursor) {
    struct word start = decode(distinct);
    if ((size_t)terminal_count_ways(terminal, cursor.state, cursor.length) > distinct->at.item_count ||
        has_room(distinct, start)) {
        return true;
    }
    distinct->alike =
        memory_grow(distinct->alike, &distinct->alike_capacity, distinct->at.item_count, sizeof start);
    struct word *items = distinct->alike;
    size_t count = 0;
    struct word found;
    for (size_t i = 0; find_item(distinct, &i, start, &found); i++) {
        items[count] = found;
        count += language_has(&terminal->language, found);
    }
    words_sort(items, count);
    size_t endings = 1;
    for (size_t i = 0; i < count && endings <= count; i++) {
        const char *first_new = items[i].text + (i > 0 ? shared_length(items[i], items[i - 1]) + 1 : 0);
        const char *at = items[i].text + start.length;
        for (int32_t state = cursor.state, length = cursor.length;; length++) {
            endings += at >= first_new ? terminal_count_ways(terminal, state, length) - 1 : 0;
            if (at == items[i].text + items[i].length) {
                break;
            }
            state = dfa_find_edge(&terminal->language.dfa, state, charset_read(&at))->target;
        }
    }
    return endings > count;
}

/* In the middle of a character, it tries the ways to finish that. */
static bool can_be_new(struct distinct *distinct, const struct terminal *terminal,
                       struct terminal_cursor cursor) {
    if (terminal_is_between_characters(terminal, &cursor)) {
        return has_new_ending(distinct, terminal, cursor);
    }
    struct distinct_place before = distinct->at;
    bool can = false;
    for (int byte = 0; byte <= UINT8_MAX && !can; byte++) {
        struct terminal_cursor next = cursor;
        if (terminal_read(terminal, &next, byte, &(struct char_range){0, UINT8_MAX}) == TERMINAL_GOES_ON) {
            spell(distinct, byte);
            can = can_be_new(distinct, terminal, next);
            distinct->at = before;
        }
    }
    return can;
}

/* False if the DISTINCT terminals that take the byte are left with repeats only. */
static bool read_in_item(struct distinct *distinct, const struct lazy_dfa *dfa, int32_t state, uint8_t byte) {
    struct distinct_place *at = &distinct->at;
    if (!at->in_item) {
        at->item_start = at->texts_length;
        at->decoded_length = at->spelling_length + (byte == '"');
        at->has_room = false;
    }
    spell(distinct, byte);
    at->in_item = at->is_longest = false;
    bool has_way = at->has_room;
    bool are_endless = true;
    bool is_between = false;
    struct state_view view = lazy_dfa_view(dfa, state);
    for (size_t i = 0; i < view.count; i++) {
        struct frame frame = lazy_dfa_frame(dfa, view.frames[i]);
        const struct rule *rule = &dfa->rules->all[frame.rule];
        if (rule->role == DISTINCT && terminal_read(rule->terminal, &frame.cursor, byte,
                                                    &(struct char_range){0, UINT8_MAX}) == TERMINAL_GOES_ON) {
            at->in_item = true;
            are_endless &= rule->terminal->is_endless;
            is_between = terminal_is_between_characters(rule->terminal, &frame.cursor);
            at->is_longest |= is_between && !rule->terminal->is_endless &&
                              !terminal_takes_any(rule->terminal, &frame.cursor, 0, LAST_CODE_POINT);
            has_way =
                has_way || rule->terminal->is_endless || can_be_new(distinct, rule->terminal, frame.cursor);
        }
    }
    if (!at->in_item) {
        at->spelling_length--;
        return true;
    }
    at->has_room |= are_endless;
    if (is_between) {
        struct word start = decode(distinct);
        at->has_room = at->has_room || has_room(distinct, start);
    }
    return has_way;
}

static bool opens_distinct(const struct lazy_dfa *dfa, int32_t state) {
    struct state_view view = lazy_dfa_view(dfa, state);
    for (size_t i = 0; i < view.count; i++) {
        if (dfa->rules->all[lazy_dfa_frame(dfa, view.frames[i]).rule].role == BEFORE_DISTINCT) {
            return true;
        }
    }
    return false;
}

static void read_syntax(struct distinct *distinct, uint8_t byte) {
    struct distinct_place *at = &distinct->at;
    if (at->in_string) {
        at->in_string = at->is_escaped || byte != '"';
        at->is_escaped = !at->is_escaped && byte == '\\';
    } else if (byte == '[' || byte == '{') {
        distinct->scopes = memory_grow(distinct->scopes, &distinct->scope_capacity, ++at->scope_count + 1,
                                       sizeof *distinct->scopes);
        distinct->scopes[at->scope_count] = (struct distinct_scope){at->scope, at->item_count};
        at->scope = at->scope_count;
    } else if (byte == ']' || byte == '}') {
        at->scope = distinct->scopes[at->scope].outer;
    } else {
        at->in_string = byte == '"';
    }
}

/* `state` is the one before the byte. */
static bool read_byte(struct distinct *distinct, const struct lazy_dfa *dfa, int32_t state, uint8_t byte) {
    const struct distinct_place *at = &distinct->at;
    if (at->scope == 0 && ((byte != '[' && byte != '{') || !opens_distinct(dfa, state))) {
        return true;
    }
    bool ends_item = at->in_item && (at->in_string ? byte == '"' && !at->is_escaped : !isdigit(byte));
    bool may_be_in_item = at->in_item || (!at->in_string && (byte == '"' || byte == '-' || isdigit(byte)));
    bool is_taken =
        ends_item ? finish_item(distinct) : !may_be_in_item || read_in_item(distinct, dfa, state, byte);
    read_syntax(distinct, byte);
    return is_taken && state != OVERFLOWED_STATE;
}

static bool read_bytes(struct distinct *distinct, struct lazy_dfa *dfa, int32_t state, struct word bytes) {
    for (size_t i = 0; i < bytes.length; i++) {
        if (!read_byte(distinct, dfa, state, bytes.text[i])) {
            return false;
        }
        state = lazy_dfa_after_byte(dfa, state, bytes.text[i]);
    }
    return true;
}

static struct word bytes_of(const struct token_index *index, int32_t token) {
    return (struct word){index->bytes.data + index->starts[token],
                         index->starts[token + 1] - index->starts[token]};
}

bool distinct_accept(struct distinct *distinct, struct lazy_dfa *dfa, int32_t state,
                     const struct token_index *index, int32_t token) {
    struct distinct_place before = distinct->at;
    bool is_taken = read_bytes(distinct, dfa, state, bytes_of(index, token));
    distinct->at = is_taken ? distinct->at : before;
    return is_taken;
}

/* Whether only a token with a quote or a comma can be refused. */
static bool cannot_repeat(const struct distinct_place *at) {
    return at->scope == 0 || (at->in_string && (!at->in_item || at->has_room));
}

/* By the first two bytes of a token. */
struct prefix_memo {
    uint32_t tried[(UINT16_MAX + 1) / 32];
    uint32_t ruled_out[(UINT16_MAX + 1) / 32];
};

/* Most tokens differ from every finished item within two bytes, and need not be read to their end. */
static bool rules_out_repeat(struct distinct *distinct, struct lazy_dfa *dfa, int32_t state,
                             struct word bytes, struct prefix_memo *prefix_memo) {
    if (!distinct->at.in_string || bytes.length < 2) {
        return false;
    }
    int prefix = (uint8_t)bytes.text[0] << 8 | (uint8_t)bytes.text[1];
    uint32_t bit = 1U << prefix % 32;
    if (!(prefix_memo->tried[prefix / 32] & bit)) {
        struct distinct_place before = distinct->at;
        prefix_memo->tried[prefix / 32] |= bit;
        if (read_bytes(distinct, dfa, state, (struct word){bytes.text, 2}) && cannot_repeat(&distinct->at)) {
            prefix_memo->ruled_out[prefix / 32] |= bit;
        }
        distinct->at = before;
    }
    return prefix_memo->ruled_out[prefix / 32] & bit;
}

bool distinct_filter(struct distinct *distinct, struct lazy_dfa *dfa, int32_t state,
                     const struct token_index *index, uint32_t *allowed) {
    struct distinct_place before = distinct->at;
    struct prefix_memo prefix_memo = {0};
    uint32_t any = 0;
    for (size_t word = 0; word < index->word_count; word++) {
        for (uint32_t left = allowed[word] & (cannot_repeat(&before) ? index->punctuated[word] : UINT32_MAX);
             left; left &= left - 1) {
            int32_t token = word * 32 + __builtin_ctz(left);
            uint32_t bit = 1U << token % 32;
            struct word bytes = bytes_of(index, token);
            if (index->punctuated[word] & bit ||
                !rules_out_repeat(distinct, dfa, state, bytes, &prefix_memo)) {
                allowed[word] &= read_bytes(distinct, dfa, state, bytes) ? UINT32_MAX : ~bit;
                distinct->at = before;
            }
        }
        any |= allowed[word];
    }
    return any != 0;
}

void distinct_free(struct distinct *distinct) {
    buffer_free(&distinct->spelling);
    buffer_free(&distinct->texts);
    free(distinct->scopes);
    free(distinct->items);
    free(distinct->alike);
}
