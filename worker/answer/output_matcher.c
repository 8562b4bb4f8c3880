#include "answer/output_matcher.h"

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
    struct output_matcher *output_matcher =
        memory_new(1, sizeof *output_matcher + howmany(vocabulary_size, 32) * sizeof(uint32_t));
    output_matcher->stopping = &job->stopping;
    output_matcher->grammar = grammar_matcher_new(job->constraints.grammar);
    output_matcher->vocabulary_size = vocabulary_size;
    output_matcher->think_token = tokenizer_find(tokenizer, THINK_OPEN);
    for (size_t i = 0; i < COUNT_OF(GAPS); i++) {
        output_matcher->gap_tokens[i] = find_gap_token(tokenizer, i);
    }
    return output_matcher;
}

void output_matcher_free(struct output_matcher *output_matcher) {
    if (output_matcher) {
        grammar_matcher_free(output_matcher->grammar);
        free(output_matcher);
    }
}

static void set(struct output_matcher *output_matcher, int32_t token, bool allowed) {
    if (token >= 0 && token < output_matcher->vocabulary_size) {
        uint32_t bit = 1U << token % 32;
        output_matcher->allowed[token / 32] =
            (output_matcher->allowed[token / 32] & ~bit) | (allowed ? bit : 0);
    }
}

static void set_all(struct output_matcher *output_matcher, const struct tokens *tokens, bool allowed) {
    for (size_t i = 0; i < tokens->count; i++) {
        set(output_matcher, tokens->ids[i], allowed);
    }
}

static bool gap_fits(const struct output_matcher *output_matcher, size_t gap) {
    return output_matcher->gap_newlines + GAPS[gap].newlines <= MAX_GAP_NEWLINES;
}

static bool stop_tokens_end(struct output_matcher *output_matcher) {
    return output_matcher->length >= output_matcher->stopping->min_tokens
               ? grammar_matcher_may_end(output_matcher->grammar)
               : grammar_matcher_must_end(output_matcher->grammar);
}

static bool end_tokens_end(struct output_matcher *output_matcher) {
    return output_matcher->stopping->ignore_end_tokens ? grammar_matcher_must_end(output_matcher->grammar)
                                                       : stop_tokens_end(output_matcher);
}

/* Where a stop token cannot end the answer it is text like any other: the grammar may have no other way. */
static void fill(struct output_matcher *output_matcher, enum thinking_phase phase) {
    const struct stopping *stopping = output_matcher->stopping;
    if (thinking_is_open(phase)) {
        memset(output_matcher->allowed, 0xFF,
               howmany(output_matcher->vocabulary_size, 32) * sizeof *output_matcher->allowed);
        set_all(output_matcher, &stopping->end_tokens, false);
        return;
    }
    grammar_matcher_fill(output_matcher->grammar, output_matcher->allowed);
    set_all(output_matcher, &stopping->end_tokens, end_tokens_end(output_matcher));
    if (stopping->stop_tokens.count > 0 && stop_tokens_end(output_matcher)) {
        set_all(output_matcher, &stopping->stop_tokens, true);
    }
    if (phase == THINKING_POSSIBLE) {
        set(output_matcher, output_matcher->think_token, true);
    }
    for (size_t i = 0; phase == THINKING_CLOSED && i < COUNT_OF(GAPS); i++) {
        if (gap_fits(output_matcher, i)) {
            set(output_matcher, output_matcher->gap_tokens[i], true);
        }
    }
}

const uint32_t *output_matcher_allowed(struct output_matcher *output_matcher, enum thinking_phase phase) {
    if (!output_matcher->is_filled) {
        fill(output_matcher, phase);
        output_matcher->is_filled = true;
    }
    return output_matcher->allowed;
}

static bool accept_gap(struct output_matcher *output_matcher, int32_t token) {
    for (size_t i = 0; i < COUNT_OF(GAPS); i++) {
        if (token == output_matcher->gap_tokens[i] && gap_fits(output_matcher, i)) {
            output_matcher->gap_newlines += GAPS[i].newlines;
            return true;
        }
    }
    return false;
}

static enum match_verdict judge(struct output_matcher *output_matcher, enum thinking_phase phase,
                                int32_t token) {
    if (thinking_is_open(phase) || (phase == THINKING_POSSIBLE && token == output_matcher->think_token) ||
        (phase == THINKING_CLOSED && accept_gap(output_matcher, token))) {
        return MATCH_REASONING;
    }
    if ((stopping_is_end(output_matcher->stopping, token) && end_tokens_end(output_matcher)) ||
        (stopping_is_stop(output_matcher->stopping, token) && stop_tokens_end(output_matcher))) {
        return MATCH_END;
    }
    if (!grammar_matcher_accept(output_matcher->grammar, token)) {
        return MATCH_REFUSED;
    }
    if (grammar_matcher_has_overflowed(output_matcher->grammar)) {
        return MATCH_OVERFLOWED;
    }
    return grammar_matcher_must_end(output_matcher->grammar) ? MATCH_LAST_TEXT : MATCH_TEXT;
}

enum match_verdict output_matcher_accept(struct output_matcher *output_matcher, enum thinking_phase phase,
                                         int32_t token) {
    enum match_verdict verdict = judge(output_matcher, phase, token);
    output_matcher->length++;
    output_matcher->is_filled = false;
    return verdict;
}
