#include "engine/choice.h"

#include <string.h>

#include "base/memory.h"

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

struct choice_rules *choice_rules_new(const struct job *job, const struct model_facts *model,
                                      const struct tokenizer *tokenizer) {
    struct choice_rules *rules = memory_new(1, sizeof *rules);
    rules->job = job;
    rules->tokenizer = tokenizer;
    rules->vocabulary_size = model->config.vocabulary_size;
    stop_strings_init(&rules->stop_strings, &job->stopping);
    adjustments_init(&rules->first_adjustments, job);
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
    tokens_append(&choice->sequence.tokens, job->prompt.ids, job->prompt.count);
    choice->sequence.max_length = job->prompt.count + job->stopping.max_tokens;
    choice->sequence.table = block_table_for(&job->hashes);
    choice->sequence.priority = job->priority;
    choice->index = index;
    choice->rules = rules;
    adjustments_share(&choice->adjustments, &rules->first_adjustments);
    choice->detokenizer = detokenizer_new(rules->tokenizer, &job->prompt, job->skip_special_tokens);
    stop_search_init(&choice->stop_search, &rules->stop_strings);
    return choice;
}

void choice_free(struct choice *choice) {
    tokens_free(&choice->sequence.tokens);
    adjustments_free(&choice->adjustments);
    detokenizer_free(choice->detokenizer);
    stop_search_free(&choice->stop_search);
    buffer_free(&choice->decoded);
    buffer_free(&choice->text);
    free(choice);
}

static int answer_length(const struct choice *choice) {
    return choice->sequence.tokens.count - choice->rules->job->prompt.count;
}

struct sample_row choice_sample_row(const struct choice *choice) {
    const struct job *job = choice->rules->job;
    return (struct sample_row){
        .sampling = job->sampling,
        .choice = choice->index,
        .position = choice->sequence.tokens.count,
        .allowed = answer_length(choice) < job->stopping.min_tokens ? choice->rules->allowed_early : NULL,
        .adjustments = choice->adjustments.items,
        .adjustment_count = choice->adjustments.count,
    };
}

static bool contains(const struct tokens *tokens, int32_t token) {
    for (size_t i = 0; i < tokens->count; i++) {
        if (tokens->ids[i] == token) {
            return true;
        }
    }
    return false;
}

/* Applies the rules that look at the token alone. Returns whether it belongs in the text. */
static bool check_token(const struct choice *choice, struct output *output) {
    const struct stopping *stopping = &choice->rules->job->stopping;
    int32_t token = output->token.token;
    if (!stopping->ignore_end_tokens && contains(&stopping->end_tokens, token)) {
        output->finish = FINISH_STOP;
        return false;
    }
    if (contains(&stopping->stop_tokens, token)) {
        output->finish = FINISH_STOP;
        output->stop_token = token;
        return stopping->include_string && !contains(&stopping->hidden_tokens, token);
    }
    if (answer_length(choice) == stopping->max_tokens) {
        output->finish = FINISH_LENGTH;
    }
    return true;
}

/* Turns what was decoded into the output's text. A stop string overrides any other finish. */
static void check_text(struct choice *choice, struct output *output) {
    bool armed = answer_length(choice) > choice->rules->job->stopping.min_tokens;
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
    output->text = buffer_text(&choice->text);
    output->text_length = choice->text.length;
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
    if (check_token(choice, &output)) {
        detokenizer_push(choice->detokenizer, &choice->decoded, token);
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
