#include "answer/output_matcher.h"

#include <string.h>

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

struct output_matcher {
    const struct stopping *stopping;
    struct grammar_matcher *grammar;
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

struct output_matcher *output_matcher_new(const struct job *job, const struct tokenizer *tokenizer,
                                          int vocabulary_size) {
    struct output_matcher *matcher =
        memory_new(1, sizeof *matcher + howmany(vocabulary_size, 32) * sizeof(uint32_t));
    matcher->stopping = &job->stopping;
    matcher->grammar = grammar_matcher_new(job->constraints.grammar);
    matcher->vocabulary_size = vocabulary_size;
    matcher->think_token = tokenizer_find(tokenizer, THINK_OPEN);
    for (size_t i = 0; i < COUNT_OF(GAPS); i++) {
        matcher->gap_tokens[i] = find_gap_token(tokenizer, i);
    }
    return matcher;
}

void output_matcher_free(struct output_matcher *matcher) {
    if (matcher) {
        grammar_matcher_free(matcher->grammar);
        free(matcher);
    }
}

static void set(struct output_matcher *matcher, int32_t token, bool allowed) {
    if (token >= 0 && token < matcher->vocabulary_size) {
        uint32_t bit = 1U << token % 32;
        matcher->allowed[token / 32] = (matcher->allowed[token / 32] & ~bit) | (allowed ? bit : 0);
    }
}

static void set_all(struct output_matcher *matcher, const struct tokens *tokens, bool allowed) {
    for (size_t i = 0; i < tokens->count; i++) {
        set(matcher, tokens->ids[i], allowed);
    }
}

static bool gap_fits(const struct output_matcher *matcher, size_t gap) {
    return matcher->gap_newlines + GAPS[gap].newlines <= MAX_GAP_NEWLINES;
}

static bool stop_tokens_end(struct output_matcher *matcher) {
    return matcher->length >= matcher->stopping->min_tokens ? grammar_matcher_may_end(matcher->grammar)
                                                            : grammar_matcher_must_end(matcher->grammar);
}

static bool end_tokens_end(struct output_matcher *matcher) {
    return matcher->stopping->ignore_end_tokens ? grammar_matcher_must_end(matcher->grammar)
                                                : stop_tokens_end(matcher);
}

/* Where a stop token cannot end the answer it is text like any other: the grammar may have no other way. */
static void fill(struct output_matcher *matcher, enum thinking_phase phase) {
    const struct stopping *stopping = matcher->stopping;
    if (thinking_is_open(phase)) {
        memset(matcher->allowed, 0xFF, howmany(matcher->vocabulary_size, 32) * sizeof *matcher->allowed);
        set_all(matcher, &stopping->end_tokens, false);
        return;
    }
    grammar_matcher_fill(matcher->grammar, matcher->allowed);
    set_all(matcher, &stopping->end_tokens, end_tokens_end(matcher));
    if (stopping->stop_tokens.count > 0 && stop_tokens_end(matcher)) {
        set_all(matcher, &stopping->stop_tokens, true);
    }
    if (phase == THINKING_POSSIBLE) {
        set(matcher, matcher->think_token, true);
    }
    for (size_t i = 0; phase == THINKING_CLOSED && i < COUNT_OF(GAPS); i++) {
        if (gap_fits(matcher, i)) {
            set(matcher, matcher->gap_tokens[i], true);
        }
    }
}

const uint32_t *output_matcher_allowed(struct output_matcher *matcher, enum thinking_phase phase) {
    if (!matcher->is_filled) {
        fill(matcher, phase);
        matcher->is_filled = true;
    }
    return matcher->allowed;
}

static bool accept_gap(struct output_matcher *matcher, int32_t token) {
    for (size_t i = 0; i < COUNT_OF(GAPS); i++) {
        if (token == matcher->gap_tokens[i] && gap_fits(matcher, i)) {
            matcher->gap_newlines += GAPS[i].newlines;
            return true;
        }
    }
    return false;
}

static enum match_verdict judge(struct output_matcher *matcher, enum thinking_phase phase, int32_t token) {
    if (thinking_is_open(phase) || (phase == THINKING_POSSIBLE && token == matcher->think_token) ||
        (phase == THINKING_CLOSED && accept_gap(matcher, token))) {
        return MATCH_REASONING;
    }
    if ((stopping_is_end(matcher->stopping, token) && end_tokens_end(matcher)) ||
        (stopping_is_stop(matcher->stopping, token) && stop_tokens_end(matcher))) {
        return MATCH_END;
    }
    if (!grammar_matcher_accept(matcher->grammar, token)) {
        return MATCH_REFUSED;
    }
    if (grammar_matcher_has_overflowed(matcher->grammar)) {
        return MATCH_OVERFLOWED;
    }
    return grammar_matcher_must_end(matcher->grammar) ? MATCH_LAST_TEXT : MATCH_TEXT;
}

enum match_verdict output_matcher_accept(struct output_matcher *matcher, enum thinking_phase phase,
                                         int32_t token) {
    enum match_verdict verdict = judge(matcher, phase, token);
    matcher->length++;
    matcher->is_filled = false;
    return verdict;
}
