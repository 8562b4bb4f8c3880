#include "answer/output_matcher.h"

#include <string.h>

#include "answer/reasoning_forms.h"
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
    struct grammar *compiled;

    /* An opening may begin as the grammar's text does, so both are followed until one of them is left. */
    struct tokens opening;
    int32_t newline;   /* that may yet come before it, or -1 */
    size_t opened;     /* how many of its tokens have come */
    bool only_opening; /* the grammar has refused one of those */

    int32_t gap_tokens[COUNT_OF(GAPS)]; /* or -1 */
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

/* There is none unless a marker's token sets it apart from text. */
static void find_opening(struct tokens *opening, const struct reasoning_form *form,
                         const struct tokenizer *tokenizer) {
    int32_t whole = tokenizer_find(tokenizer, form->opening);
    if (whole >= 0) {
        tokens_push(opening, whole);
    } else if (form->markers[1] && strcmp(form->markers[1], form->opening) != 0 &&
               tokenizer_find(tokenizer, form->markers[1]) >= 0) {
        const char *text = reasoning_form_prefill(form);
        const struct encoding encoding = {.text = text, .length = strcspn(text, "\n")};
        opening->count =
            tokenizer_encode(tokenizer, opening, &encoding, &(struct error){0}) ? opening->count : 0;
    }
}

/* Where the prompt leaves its line open, as GLM-4.5's does, the model ends that before it reasons. */
static int32_t find_leading_newline(const struct output_matcher *matcher, const struct job *job,
                                    const struct tokenizer *tokenizer) {
    struct buffer last = {0};
    tokenizer_token_bytes(tokenizer, &last, job->prompt.ids[job->prompt.count - 1]);
    bool is_open = last.length > 0 && last.data[last.length - 1] != '\n';
    buffer_free(&last);
    for (size_t i = 0; i < COUNT_OF(GAPS) && is_open; i++) {
        if (GAPS[i].newlines == 1 && matcher->gap_tokens[i] >= 0) {
            return matcher->gap_tokens[i];
        }
    }
    return -1;
}

struct output_matcher *output_matcher_new(const struct job *job, const struct tokenizer *tokenizer,
                                          int vocabulary_size) {
    struct output_matcher *matcher =
        memory_new(1, sizeof *matcher + howmany(vocabulary_size, 32) * sizeof(uint32_t));
    matcher->stopping = &job->stopping;
    matcher->grammar = grammar_matcher_new(job->constraints.grammar);
    matcher->vocabulary_size = vocabulary_size;
    matcher->compiled = job->constraints.grammar;
    if (job->constraints.thinking == THINKING_POSSIBLE) {
        find_opening(&matcher->opening, reasoning_form_of(&job->constraints), tokenizer);
    }
    for (size_t i = 0; i < COUNT_OF(GAPS); i++) {
        matcher->gap_tokens[i] = find_gap_token(tokenizer, i);
    }
    matcher->newline = matcher->opening.count > 0 ? find_leading_newline(matcher, job, tokenizer) : -1;
    return matcher;
}

void output_matcher_free(struct output_matcher *matcher) {
    if (matcher) {
        grammar_matcher_free(matcher->grammar);
        tokens_free(&matcher->opening);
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

/* The token that would go on with the opening, or -1. */
static int32_t next_of_opening(const struct output_matcher *matcher, enum thinking_phase phase) {
    bool may_open = phase == THINKING_POSSIBLE && matcher->opened < matcher->opening.count;
    return may_open ? matcher->opening.ids[matcher->opened] : -1;
}

/* Where a stop token cannot end the answer it is text like any other: the grammar may have no other way. */
static void fill(struct output_matcher *matcher, enum thinking_phase phase) {
    const struct stopping *stopping = matcher->stopping;
    size_t mask_bytes = howmany(matcher->vocabulary_size, 32) * sizeof *matcher->allowed;
    if (matcher->only_opening && next_of_opening(matcher, phase) >= 0) {
        memset(matcher->allowed, 0, mask_bytes);
        set(matcher, next_of_opening(matcher, phase), true);
        return;
    }
    if (thinking_is_open(phase)) {
        memset(matcher->allowed, 0xFF, mask_bytes);
        set_all(matcher, &stopping->end_tokens, false);
        return;
    }
    grammar_matcher_fill(matcher->grammar, matcher->allowed);
    set_all(matcher, &stopping->end_tokens, end_tokens_end(matcher));
    if (stopping->stop_tokens.count > 0 && stop_tokens_end(matcher)) {
        set_all(matcher, &stopping->stop_tokens, true);
    }
    set(matcher, next_of_opening(matcher, phase), true);
    set(matcher, phase == THINKING_POSSIBLE ? matcher->newline : -1, true);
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

static void accept_opening(struct output_matcher *matcher, int32_t token) {
    matcher->opened += token != matcher->newline;
    matcher->newline = -1;
    if (matcher->opened < matcher->opening.count) {
        matcher->only_opening = matcher->only_opening || !grammar_matcher_accept(matcher->grammar, token);
    } else if (matcher->length > 0) {
        grammar_matcher_free(matcher->grammar);
        matcher->grammar = grammar_matcher_new(matcher->compiled);
    }
}

static enum match_verdict judge(struct output_matcher *matcher, enum thinking_phase phase, int32_t token) {
    if (thinking_is_open(phase) || (phase == THINKING_CLOSED && accept_gap(matcher, token))) {
        return MATCH_REASONING;
    }
    if (token == next_of_opening(matcher, phase) ||
        (phase == THINKING_POSSIBLE && token == matcher->newline)) {
        accept_opening(matcher, token);
        return MATCH_REASONING;
    }
    if (matcher->only_opening && phase == THINKING_POSSIBLE) {
        return MATCH_REFUSED;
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
