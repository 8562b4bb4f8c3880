#include "base/memory.h"
#include "grammar/compiled_grammar.h"
#include "grammar/distinct.h"

enum {
    /* Once a run of whitespace has either, no more is skipped. */
    MAX_SPACE_BYTES = 100,
    MAX_SPACE_LINES = 3
};

struct grammar_matcher {
    struct grammar *grammar;
    int32_t state; /* UNKNOWN_STATE until first used */
    int space_bytes;
    int space_lines;
    struct distinct distinct;
    LIST_ENTRY(grammar_matcher) link;
};

struct grammar_matcher *grammar_matcher_new(struct grammar *grammar) {
    struct grammar_matcher *matcher = memory_new(1, sizeof *matcher);
    matcher->grammar = grammar_retain(grammar);
    pthread_mutex_lock(&grammar->lock);
    LIST_INSERT_HEAD(&grammar->matchers, matcher, link);
    pthread_mutex_unlock(&grammar->lock);
    return matcher;
}

void grammar_matcher_free(struct grammar_matcher *matcher) {
    if (!matcher) {
        return;
    }
    pthread_mutex_lock(&matcher->grammar->lock);
    LIST_REMOVE(matcher, link);
    pthread_mutex_unlock(&matcher->grammar->lock);
    grammar_release(matcher->grammar);
    distinct_free(&matcher->distinct);
    free(matcher);
}

/* Drops every mask, and every state but those that matchers are in. */
static void clear_memo(struct grammar *grammar) {
    struct masks old = grammar->masks;
    masks_init(&grammar->masks, old.index, &grammar->rules);
    int32_t **kept = NULL;
    size_t count = 0;
    size_t capacity = 0;
    pthread_mutex_lock(&grammar->lock);
    struct grammar_matcher *matcher;
    LIST_FOREACH (matcher, &grammar->matchers, link) {
        kept = memory_grow(kept, &capacity, count + 1, sizeof *kept);
        kept[count++] = &matcher->state;
    }
    lazy_dfa_import(&grammar->masks.dfa, &old.dfa, kept, count);
    pthread_mutex_unlock(&grammar->lock);
    free(kept);
    masks_free(&old);
    grammar->kept_bytes = masks_bytes(&grammar->masks);
}

/* Every use starts here, since it may change the number of the matcher's state. */
static struct masks *prepare(struct grammar_matcher *matcher) {
    struct grammar *grammar = matcher->grammar;
    bool is_crowded = atomic_load(grammar->all_memo_bytes) > MAX_ALL_MEMO_BYTES;
    if (masks_bytes(&grammar->masks) >
        (is_crowded ? MAX_CROWDED_BYTES : MAX_MEMO_BYTES) + grammar->kept_bytes) {
        clear_memo(grammar);
    }
    size_t bytes = masks_bytes(&grammar->masks);
    if (bytes != atomic_load(&grammar->memo_bytes)) {
        atomic_fetch_add(grammar->all_memo_bytes, bytes - atomic_exchange(&grammar->memo_bytes, bytes));
    }
    if (matcher->state == UNKNOWN_STATE) {
        matcher->state = lazy_dfa_start(&grammar->masks.dfa);
    }
    return &grammar->masks;
}

bool grammar_matcher_fill(struct grammar_matcher *matcher, uint32_t *allowed) {
    struct masks *masks = prepare(matcher);
    return masks_fill(masks, matcher->state, allowed) &&
           (!matcher->grammar->rules.has_distinct ||
            distinct_filter(&matcher->distinct, &masks->dfa, matcher->state, masks->index, allowed));
}

/* A run of whitespace is counted here, by whole tokens, because a count in the frames would multiply the
 * states. */
static void limit_space(struct grammar_matcher *matcher, struct masks *masks, int32_t token) {
    const struct token_index *index = masks->index;
    if (index->starts[token] == index->starts[token + 1]) {
        matcher->space_bytes = matcher->space_lines = 0;
    }
    for (uint32_t at = index->starts[token]; at < index->starts[token + 1]; at++) {
        char byte = index->bytes.data[at];
        matcher->space_bytes = lazy_dfa_is_space(byte) ? matcher->space_bytes + 1 : 0;
        matcher->space_lines = lazy_dfa_is_space(byte) ? matcher->space_lines + (byte == '\n') : 0;
    }
    if (matcher->space_bytes >= MAX_SPACE_BYTES || matcher->space_lines >= MAX_SPACE_LINES) {
        int32_t state = lazy_dfa_without_space(&masks->dfa, matcher->state);
        matcher->state = state != DEAD_STATE ? state : matcher->state;
    }
}

bool grammar_matcher_accept(struct grammar_matcher *matcher, int32_t token) {
    struct masks *masks = prepare(matcher);
    bool is_token = token >= 0 && token < masks->index->token_count;
    int32_t next = is_token ? masks_advance(masks, matcher->state, token) : DEAD_STATE;
    if (next == DEAD_STATE ||
        (matcher->grammar->rules.has_distinct &&
         !distinct_accept(&matcher->distinct, &masks->dfa, matcher->state, masks->index, token))) {
        return false;
    }
    matcher->state = next;
    limit_space(matcher, masks, token);
    return true;
}

static struct state_view view_of(struct grammar_matcher *matcher) {
    const struct masks *masks = prepare(matcher);
    return lazy_dfa_view(&masks->dfa, matcher->state);
}

bool grammar_matcher_may_end(struct grammar_matcher *matcher) {
    return view_of(matcher).may_end;
}

bool grammar_matcher_must_end(struct grammar_matcher *matcher) {
    struct state_view view = view_of(matcher);
    return view.may_end && view.count == 0;
}

bool grammar_matcher_has_overflowed(const struct grammar_matcher *matcher) {
    return matcher->state == OVERFLOWED_STATE;
}

bool grammar_explain_overflow(struct error *error) {
    return error_set(error, ERROR_INVALID_REQUEST,
                     "the schema is too ambiguous: at one place of the answer it leaves open more than %d "
                     "patterns, %d kinds of string or number, or %d keys; begin each branch of its unions "
                     "with a required property that has a const of its own",
                     MAX_TOTAL_WEIGHT / WEIGHT_OF_PATTERN, MAX_TOTAL_WEIGHT / WEIGHT_OF_VALUE, MAX_PARSES);
}
