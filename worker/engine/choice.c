#include "engine/choice.h"

#include <string.h>

#include "base/memory.h"
#include "engine/named_adapters.h"

static void forbid(uint32_t *allowed, const struct tokens *tokens, int vocabulary_size) {
    for (size_t i = 0; i < tokens->count; i++) {
        uint32_t token = tokens->ids[i];
        if (token < (uint32_t)vocabulary_size) {
            allowed[token / 32] &= ~(1U << token % 32);
        }
    }
}

static uint32_t *allow_all_but_stops(const struct stopping *stopping, int vocabulary_size) {
    size_t words = howmany(vocabulary_size, 32);
    uint32_t *allowed = memory_new(words, sizeof *allowed);
    memset(allowed, 0xFF, words * sizeof *allowed);
    forbid(allowed, &stopping->end_tokens, vocabulary_size);
    forbid(allowed, &stopping->stop_tokens, vocabulary_size);
    return allowed;
}

static void add_marker(struct choice_rules *rules, const char *spelling, bool opens_calls) {
    int32_t token = tokenizer_find(rules->tokenizer, spelling);
    if (token >= 0) {
        rules->markers[rules->marker_count++] = (struct marker_token){token, spelling, opens_calls};
    }
}

static void find_markers(struct choice_rules *rules) {
    const struct shape *shape = &rules->job->shape;
    if (shape->thinking != THINKING_NONE) {
        add_marker(rules, THINK_OPEN, false);
        add_marker(rules, THINK_CLOSE, false);
    }
    for (size_t i = 0; shape->form && shape->form->markers[i]; i++) {
        add_marker(rules, shape->form->markers[i], i == 0);
    }
}

struct choice_rules *choice_rules_new(const struct job *job, const struct model_facts *model,
                                      const struct tokenizer *tokenizer) {
    struct choice_rules *rules = memory_new(1, sizeof *rules);
    rules->job = job;
    rules->tokenizer = tokenizer;
    rules->vocabulary_size = model->config.vocabulary_size;
    rules->adapter = named_adapter_applied(model, job->adapter);
    stop_strings_init(&rules->stop_strings, &job->stopping);
    adjustments_init(&rules->first_adjustments, job);
    find_markers(rules);
    if (job->stopping.min_tokens > 0) {
        rules->allowed_early = allow_all_but_stops(&job->stopping, rules->vocabulary_size);
    }
    return rules;
}

void choice_rules_free(struct choice_rules *rules) {
    if (!rules) {
        return;
    }
    stop_strings_free(&rules->stop_strings);
    adjustments_free(&rules->first_adjustments);
    free(rules->allowed_early);
    free(rules);
}

struct choice *choice_new(const struct choice_rules *rules, int index) {
    const struct job *job = rules->job;
    struct choice *choice = memory_new(1, sizeof *choice);
    const struct tokens *prompt = job->texts ? &job->texts[index].tokens : &job->prompt;
    tokens_append(&choice->sequence.tokens, prompt->ids, prompt->count);
    choice->sequence.max_length = prompt->count + job->stopping.max_tokens;
    choice->sequence.table = block_table_for(job->texts ? &job->texts[index].hashes : &job->hashes);
    choice->sequence.adapter = rules->adapter;
    choice->sequence.priority = job->priority;
    choice->sequence.ration = rules->ration;
    choice->index = index;
    choice->rules = rules;
    adjustments_share(&choice->adjustments, &rules->first_adjustments);
    /* After a prompt of only skipped tokens the answer loses a first space, which a grammar may demand. */
    bool skips = job->skip_special_tokens && !(job->shape.grammar && job->shape.thinking == THINKING_NONE);
    choice->detokenizer = detokenizer_new(rules->tokenizer, &job->prompt, skips);
    choice->guide = job->shape.grammar ? guide_new(job, rules->tokenizer, rules->vocabulary_size) : NULL;
    answer_parts_init(&choice->parts, &job->shape, index);
    stop_search_init(&choice->stop_search, &rules->stop_strings);
    return choice;
}

void choice_free(struct choice *choice) {
    tokens_free(&choice->sequence.tokens);
    adjustments_free(&choice->adjustments);
    detokenizer_free(choice->detokenizer);
    stop_search_free(&choice->stop_search);
    guide_free(choice->guide);
    answer_parts_free(&choice->parts);
    buffer_free(&choice->decoded);
    buffer_free(&choice->text);
    free(choice);
}

static int answer_length(const struct choice *choice) {
    return choice->sequence.tokens.count - choice->rules->job->prompt.count;
}

static const uint32_t *allowed_tokens(const struct choice *choice) {
    if (choice->guide) {
        return guide_allowed(choice->guide, choice->parts.thinking.phase);
    }
    return answer_length(choice) < choice->rules->job->stopping.min_tokens ? choice->rules->allowed_early
                                                                           : NULL;
}

struct sample_row choice_sample_row(const struct choice *choice) {
    const struct job *job = choice->rules->job;
    return (struct sample_row){
        .sampling = job->sampling,
        .choice = choice->index,
        .position = choice->sequence.tokens.count,
        .allowed = allowed_tokens(choice),
        .adjustments = choice->adjustments.items,
        .adjustment_count = choice->adjustments.count,
    };
}

/* Applies the rules that look at the token alone. Returns whether it belongs in the text. */
static bool check_token(const struct choice *choice, struct output *output) {
    const struct stopping *stopping = &choice->rules->job->stopping;
    int32_t token = output->token.token;
    if (!stopping->ignore_end_tokens && stopping_is_end(stopping, token)) {
        output->finish = FINISH_STOP;
        return false;
    }
    if (stopping_is_stop(stopping, token)) {
        output->finish = FINISH_STOP;
        output->stop_token = token;
        return stopping->include_string && !stopping_is_hidden(stopping, token);
    }
    return true;
}

/* The same under a grammar. Only a token that is replayed can be refused, and that ends the replay; so a
 * drawn one that ends in an error has overflowed the grammar. */
static bool check_guided_token(struct choice *choice, struct output *output) {
    static const enum finish_reason finishes[] = {
        [GUIDE_LAST_TEXT] = FINISH_STOP,
        [GUIDE_END] = FINISH_STOP,
        [GUIDE_REFUSED] = FINISH_ERROR,
        [GUIDE_OVERFLOWED] = FINISH_ERROR,
    };
    const struct stopping *stopping = &choice->rules->job->stopping;
    int32_t token = output->token.token;
    enum thinking_phase *phase = &choice->parts.thinking.phase;
    enum guide_verdict verdict = guide_accept(choice->guide, *phase, token);
    if (verdict != GUIDE_REASONING && *phase != THINKING_NONE) {
        /* Half a character at the end of the reasoning must not spoil the grammar's text. */
        detokenizer_finish(choice->detokenizer, &choice->decoded);
        buffer_truncate(&choice->decoded, 0);
        *phase = THINKING_NONE;
    }
    if (verdict == GUIDE_END && !stopping_is_end(stopping, token)) {
        output->stop_token = token;
    }
    output->finish = finishes[verdict];
    return verdict != GUIDE_END;
}

static void decode(struct choice *choice, int32_t token) {
    const struct choice_rules *rules = choice->rules;
    for (int i = 0; i < rules->marker_count; i++) {
        if (rules->markers[i].token == token) {
            detokenizer_finish(choice->detokenizer, &choice->decoded);
            if (rules->markers[i].opens_calls) {
                answer_parts_note_token(&choice->parts, choice->decoded_length + choice->decoded.length);
            }
            buffer_append_text(&choice->decoded, rules->markers[i].spelling);
            return;
        }
    }
    detokenizer_push(choice->detokenizer, &choice->decoded, token);
}

/* Turns what was decoded into the output's text, reasoning and calls. A stop string overrides any other
 * finish. */
static void check_text(struct choice *choice, struct output *output) {
    bool armed = answer_length(choice) > choice->rules->job->stopping.min_tokens;
    choice->decoded_length += choice->decoded.length;
    buffer_truncate(&choice->text, 0);
    const struct buffer *match =
        stop_search_feed(&choice->stop_search, &choice->text, &choice->decoded, armed);
    if (match) {
        output->finish = FINISH_STOP;
        output->stop_token = -1;
        output->stop_string = match->data;
        output->stop_string_length = match->length;
    } else if (output->finish != FINISH_NONE) {
        stop_search_finish(&choice->stop_search, &choice->text);
    }
    bool is_reasoning = choice->guide && choice->parts.thinking.phase != THINKING_NONE;
    answer_parts_feed(&choice->parts, output, &choice->text, is_reasoning);
}

struct output choice_accept(struct choice *choice, const struct sample_result *result) {
    int32_t token = result->drawn.token;
    tokens_push(&choice->sequence.tokens, token);
    adjustments_count_output(&choice->adjustments, token);

    struct output output = {
        .choice = choice->index,
        .token = result->drawn,
        .top_count = MIN(choice->rules->job->sampling.top_logprobs, choice->rules->vocabulary_size),
        .top = result->top,
        .stop_token = -1,
    };
    buffer_truncate(&choice->decoded, 0);
    if (choice->guide ? check_guided_token(choice, &output) : check_token(choice, &output)) {
        decode(choice, token);
    }
    if (output.finish == FINISH_NONE && answer_length(choice) == choice->rules->job->stopping.max_tokens) {
        output.finish = FINISH_LENGTH;
    }
    if (output.finish != FINISH_NONE) {
        detokenizer_finish(choice->detokenizer, &choice->decoded);
    }
    check_text(choice, &output);
    return output;
}

bool choice_replay(struct choice *choice, const struct tokens *tokens, struct error *error) {
    struct sample_result result = {0};
    for (size_t i = 0; i < tokens->count; i++) {
        int32_t token = tokens->ids[i];
        if (token < 0 || token >= choice->rules->vocabulary_size) {
            return error_set(error, ERROR_MODEL_CHANGED,
                             "choice %d cannot be continued: it has token %d, and this model has %d tokens",
                             choice->index, token, choice->rules->vocabulary_size);
        }
        result.drawn.token = token;
        if (choice_accept(choice, &result).finish != FINISH_NONE) {
            return error_set(error, ERROR_MODEL_CHANGED,
                             "choice %d cannot be continued: under this worker's settings it ends after %zu "
                             "tokens, which have been sent",
                             choice->index, i + 1);
        }
    }
    return true;
}
