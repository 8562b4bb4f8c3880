#include "answer/guide.h"

#include <string.h>

#include "answer/thinking.h"
#include "base/memory.h"
#include "grammar/grammar.h"

/* How vocabularies of bytes, of characters and with byte fallback spell one newline, and two. */
static const struct {
    const char *spelling;
    int newlines;
} GAPS[] = {{"Ċ", 1}, {"\n", 1}, {"<0x0A>", 1}, {"ĊĊ", 2}, {"\n\n", 2}};

enum {
    MAX_GAP_NEWLINES = 2
};

struct guide {
    const struct stopping *stopping;
    struct grammar_matcher *matcher;
    int vocabulary_size;
    int32_t think_token; /* or -1, like the next */
    int32_t gap_tokens[COUNT_OF(GAPS)];
    int gap_newlines;
    int length; /* of the answer, in tokens */
    bool is_filled;
    uint32_t allowed[];
};

static int32_t find_gap_token(const struct tokenizer *tokenizer, size_t gap) {
    int32_t token = tokenizer_find(tokenizer, GAPS[gap].spelling);
    struct buffer bytes = {0};
    tokenizer_token_bytes(tokenizer, &bytes, token);
    bool is_newlines = buffer_text(&bytes)[0] == '\n';
    buffer_free(&bytes);
    return is_newlines ? token : -1;
}

struct guide *guide_new(const struct job *job, const struct tokenizer *tokenizer, int vocabulary_size) {
    struct guide *guide = memory_new(1, sizeof *guide + howmany(vocabulary_size, 32) * sizeof(uint32_t));
    guide->stopping = &job->stopping;
    guide->matcher = grammar_matcher_new(job->shape.grammar);
    guide->vocabulary_size = vocabulary_size;
    guide->think_token = tokenizer_find(tokenizer, THINK_OPEN);
    for (size_t i = 0; i < COUNT_OF(GAPS); i++) {
        guide->gap_tokens[i] = find_gap_token(tokenizer, i);
    }
    return guide;
}

void guide_free(struct guide *guide) {
    if (guide) {
        grammar_matcher_free(guide->matcher);
        free(guide);
    }
}

static void set(struct guide *guide, int32_t token, bool allowed) {
    if (token >= 0 && token < guide->vocabulary_size) {
        uint32_t bit = 1U << token % 32;
        guide->allowed[token / 32] = (guide->allowed[token / 32] & ~bit) | (allowed ? bit : 0);
    }
}

static void set_all(struct guide *guide, const struct tokens *tokens, bool allowed) {
    for (size_t i = 0; i < tokens->count; i++) {
        set(guide, tokens->ids[i], allowed);
    }
}

static bool gap_fits(const struct guide *guide, size_t gap) {
    return guide->gap_newlines + GAPS[gap].newlines <= MAX_GAP_NEWLINES;
}

static bool stop_tokens_end(struct guide *guide) {
    return guide->length >= guide->stopping->min_tokens ? grammar_matcher_may_end(guide->matcher)
                                                        : grammar_matcher_must_end(guide->matcher);
}

static bool end_tokens_end(struct guide *guide) {
    return guide->stopping->ignore_end_tokens ? grammar_matcher_must_end(guide->matcher)
                                              : stop_tokens_end(guide);
}

/* Where a stop token cannot end the answer it is text like any other: the grammar may have no other way. */
static void fill(struct guide *guide, enum thinking_phase phase) {
    const struct stopping *stopping = guide->stopping;
    if (thinking_is_open(phase)) {
        memset(guide->allowed, 0xFF, howmany(guide->vocabulary_size, 32) * sizeof *guide->allowed);
        set_all(guide, &stopping->end_tokens, false);
        return;
    }
    grammar_matcher_fill(guide->matcher, guide->allowed);
    set_all(guide, &stopping->end_tokens, end_tokens_end(guide));
    if (stopping->stop_tokens.count > 0 && stop_tokens_end(guide)) {
        set_all(guide, &stopping->stop_tokens, true);
    }
    if (phase == THINKING_POSSIBLE) {
        set(guide, guide->think_token, true);
    }
    for (size_t i = 0; phase == THINKING_CLOSED && i < COUNT_OF(GAPS); i++) {
        if (gap_fits(guide, i)) {
            set(guide, guide->gap_tokens[i], true);
        }
    }
}

const uint32_t *guide_allowed(struct guide *guide, enum thinking_phase phase) {
    if (!guide->is_filled) {
        fill(guide, phase);
        guide->is_filled = true;
    }
    return guide->allowed;
}

static bool accept_gap(struct guide *guide, int32_t token) {
    for (size_t i = 0; i < COUNT_OF(GAPS); i++) {
        if (token == guide->gap_tokens[i] && gap_fits(guide, i)) {
            guide->gap_newlines += GAPS[i].newlines;
            return true;
        }
    }
    return false;
}

static enum guide_verdict judge(struct guide *guide, enum thinking_phase phase, int32_t token) {
    if (thinking_is_open(phase) || (phase == THINKING_POSSIBLE && token == guide->think_token) ||
        (phase == THINKING_CLOSED && accept_gap(guide, token))) {
        return GUIDE_REASONING;
    }
    if ((stopping_is_end(guide->stopping, token) && end_tokens_end(guide)) ||
        (stopping_is_stop(guide->stopping, token) && stop_tokens_end(guide))) {
        return GUIDE_END;
    }
    if (!grammar_matcher_accept(guide->matcher, token)) {
        return GUIDE_REFUSED;
    }
    if (grammar_matcher_has_overflowed(guide->matcher)) {
        return GUIDE_OVERFLOWED;
    }
    return grammar_matcher_must_end(guide->matcher) ? GUIDE_LAST_TEXT : GUIDE_TEXT;
}

enum guide_verdict guide_accept(struct guide *guide, enum thinking_phase phase, int32_t token) {
    enum guide_verdict verdict = judge(guide, phase, token);
    guide->length++;
    guide->is_filled = false;
    return verdict;
}
