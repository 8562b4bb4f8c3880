#include "engine/choice.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "engine/named_adapters.h"

static void find_markers(struct choice_rules *rules) {
    const char *markers[2 * MAX_FORM_MARKERS + 1];
    constraints_list_markers(markers, &rules->job->constraints);
    for (const char **marker = markers; *marker; marker++) {
        int32_t token = tokenizer_find(rules->tokenizer, *marker);
        if (token >= 0) {
            rules->markers[rules->marker_count++] = (struct marker_token){token, *marker};
        }
    }
}

struct choice_rules *choice_rules_new(const struct job *job, const struct model_info *model,
                                      const struct tokenizer *tokenizer) {
    struct choice_rules *rules = memory_new(1, sizeof *rules);
    rules->job = job;
    rules->tokenizer = tokenizer;
    rules->vocabulary_size = model->config.vocabulary_size;
    rules->adapter = named_adapter_applied(model, job->adapter);
    const struct stopping *stopping = &job->stopping;
    stop_strings_init(&rules->raw_stops, stopping, 0, stopping->raw_string_count);
    stop_strings_init(&rules->content_stops, stopping, stopping->raw_string_count, stopping->string_count);
    adjustments_init(&rules->first_adjustments, job);
    find_markers(rules);
    token_masks_init(&rules->masks, job, rules->vocabulary_size);
    return rules;
}

void choice_rules_free(struct choice_rules *rules) {
    if (!rules) {
        return;
    }
    stop_strings_free(&rules->raw_stops);
    stop_strings_free(&rules->content_stops);
    adjustments_free(&rules->first_adjustments);
    token_masks_free(&rules->masks);
    free(rules);
}

struct choice *choice_new(const struct choice_rules *rules, int index) {
    const struct job *job = rules->job;
    struct choice *choice = memory_new(1, sizeof *choice);
    const struct tokens *prompt = job->texts ? &job->texts[index].tokens : &job->prompt;
    tokens_append(&choice->sequence.tokens, prompt->ids, prompt->count);
    choice->sequence.max_length = prompt->count + MAX(job->stopping.max_tokens, 1);
    choice->sequence.prompt_length = job->texts || job->is_prefix ? 0 : (int)prompt->count;
    choice->sequence.table = block_table_for(job->texts ? &job->texts[index].hashes : &job->hashes);
    choice->sequence.adapter = rules->adapter;
    choice->sequence.priority = job->priority;
    choice->sequence.token_budget = rules->token_budget;
    if (job_wants_prompt_logprobs(job)) {
        /* The first token has no log-probability, and is not the engine's to report. */
        choice->sequence.logprobs_done =
            job->progress ? MAX((int)job->progress[index].prompt_tokens - 1, 0) : 0;
        choice->sequence.logprobs_end = (int)prompt->count - 1;
    }
    choice->sequence.samples_ahead = !job->constraints.grammar && !rules->first_adjustments.counts_outputs &&
                                     !token_masks_look_back(&rules->masks);
    choice->index = index;
    choice->rules = rules;
    adjustments_share(&choice->adjustments, &rules->first_adjustments);
    /* After a prompt of only skipped tokens the answer loses a first space, which a grammar may demand. */
    bool skips =
        job->skip_special_tokens && !(job->constraints.grammar && job->constraints.thinking == THINKING_NONE);
    choice->detokenizer = detokenizer_new(rules->tokenizer, &job->prompt, skips);
    choice->matcher =
        job->constraints.grammar ? output_matcher_new(job, rules->tokenizer, rules->vocabulary_size) : NULL;
    answer_parts_init(&choice->parts, &job->constraints, index);
    stop_search_init(&choice->raw_search, &rules->raw_stops);
    stop_search_init(&choice->content_search, &rules->content_stops);
    return choice;
}

void choice_free(struct choice *choice) {
    tokens_free(&choice->sequence.tokens);
    adjustments_free(&choice->adjustments);
    detokenizer_free(choice->detokenizer);
    free(choice->mask);
    stop_search_free(&choice->raw_search);
    stop_search_free(&choice->content_search);
    output_matcher_free(choice->matcher);
    answer_parts_free(&choice->parts);
    buffer_free(&choice->decoded);
    buffer_free(&choice->is_skipped);
    buffer_free(&choice->text);
    buffer_free(&choice->content);
    free(choice);
}

static int answer_length(const struct choice *choice) {
    return choice->sequence.tokens.count - choice->rules->job->prompt.count;
}

static const uint32_t *allowed_tokens(struct choice *choice) {
    const struct token_masks *masks = &choice->rules->masks;
    const uint32_t *allowed = NULL;
    if (choice->matcher) {
        allowed = output_matcher_allowed(choice->matcher, choice->parts.thinking.phase);
    } else if (answer_length(choice) < choice->rules->job->stopping.min_tokens) {
        allowed = masks->early;
    }
    return token_masks_apply_bans(masks, &choice->mask, allowed, &choice->sequence.tokens);
}

bool choice_has_no_token_left(struct choice *choice) {
    return token_masks_is_empty(&choice->rules->masks, allowed_tokens(choice));
}

static const uint32_t *allowed_ahead(const struct choice_rules *rules, int position) {
    bool is_early = position - (int)rules->job->prompt.count < rules->job->stopping.min_tokens;
    return is_early ? rules->masks.early : rules->masks.usual;
}

struct sample_row choice_sample_row(struct choice *choice, int ahead_at) {
    const struct job *job = choice->rules->job;
    return (struct sample_row){
        .sampling = job->sampling,
        .choice = choice->index,
        .position = ahead_at > 0 ? ahead_at : (int)choice->sequence.tokens.count,
        .allowed = ahead_at > 0 ? allowed_ahead(choice->rules, ahead_at) : allowed_tokens(choice),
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
 * sampled one that ends in an error has overflowed the grammar. */
static bool check_constrained_token(struct choice *choice, struct output *output) {
    static const enum finish_reason finishes[] = {
        [MATCH_LAST_TEXT] = FINISH_STOP,
        [MATCH_END] = FINISH_STOP,
        [MATCH_REFUSED] = FINISH_ERROR,
        [MATCH_OVERFLOWED] = FINISH_ERROR,
    };
    const struct stopping *stopping = &choice->rules->job->stopping;
    int32_t token = output->token.token;
    enum thinking_phase *phase = &choice->parts.thinking.phase;
    enum match_verdict verdict = output_matcher_accept(choice->matcher, *phase, token);
    if (verdict != MATCH_REASONING && *phase != THINKING_NONE) {
        /* Half a character at the end of the reasoning must not spoil the grammar's text. */
        detokenizer_finish(choice->detokenizer, &choice->decoded);
        buffer_truncate(&choice->decoded, 0);
        *phase = THINKING_NONE;
    }
    if (verdict == MATCH_END && !stopping_is_end(stopping, token)) {
        output->stop_token = token;
    }
    output->finish = finishes[verdict];
    return verdict != MATCH_END;
}

/* Returns how many bytes at the end of `decoded` are of a special token that the text skips. */
static size_t decode(struct choice *choice, int32_t token) {
    const struct choice_rules *rules = choice->rules;
    for (int i = 0; i < rules->marker_count; i++) {
        if (rules->markers[i].token == token) {
            detokenizer_finish(choice->detokenizer, &choice->decoded);
            answer_parts_note_token(&choice->parts, choice->decoded_length + choice->decoded.length);
            buffer_append_text(&choice->decoded, rules->markers[i].spelling);
            return 0;
        }
    }
    if (!rules->job->skip_special_tokens || !stopping_names(&rules->job->stopping, token)) {
        detokenizer_push(choice->detokenizer, &choice->decoded, token);
        return 0;
    }
    detokenizer_finish(choice->detokenizer, &choice->decoded);
    size_t shown = choice->decoded.length;
    tokenizer_token_bytes(rules->tokenizer, &choice->decoded, token);
    return choice->decoded.length - shown;
}

/* Fills `out` with what `piece` settles. A stop string overrides any other finish. Returns the match. */
static const struct buffer *search(struct choice *choice, struct stop_search *search, struct buffer *out,
                                   const struct buffer *piece, struct output *output) {
    bool armed = answer_length(choice) > choice->rules->job->stopping.min_tokens;
    buffer_truncate(out, 0);
    const struct buffer *match = stop_search_feed(search, out, piece, armed);
    if (match) {
        output->finish = FINISH_STOP;
        output->stop_token = -1;
        output->stop_string = match->data;
        output->stop_string_length = match->length;
    } else if (output->finish != FINISH_NONE || output->calls.count > 0) {
        stop_search_finish(search, out);
    }
    return match;
}

/* Takes skipped tokens out of `text` again, but for its last `kept` bytes. */
static void drop_skipped(struct choice *choice, size_t kept) {
    struct buffer *text = &choice->text;
    struct buffer *flags = &choice->is_skipped;
    size_t length = 0;
    for (size_t i = 0; i < text->length; i++) {
        if (!flags->data[i] || i + kept >= text->length) {
            text->data[length++] = text->data[i];
        }
    }
    memmove(flags->data, flags->data + text->length, flags->length - text->length);
    buffer_truncate(flags, flags->length - text->length);
    buffer_truncate(text, length);
}

static void search_raw_text(struct choice *choice, struct output *output, size_t skipped) {
    const struct stopping *stopping = &choice->rules->job->stopping;
    size_t shown = choice->decoded.length - skipped;
    choice->decoded_length += shown;
    const struct buffer *match = search(choice, &choice->raw_search, &choice->text, &choice->decoded, output);
    if (stopping->named_tokens.count > 0) {
        memset(buffer_extend(&choice->is_skipped, shown), false, shown);
        memset(buffer_extend(&choice->is_skipped, skipped), true, skipped);
        drop_skipped(choice, match && stopping->include_string ? match->length : 0);
    }
}

static void search_content(struct choice *choice, struct output *output) {
    const struct buffer piece = {.data = (char *)output->text, .length = output->text_length};
    if (search(choice, &choice->content_search, &choice->content, &piece, output) &&
        call_parser_has_whole_calls(&choice->parts.parser)) {
        output->finish = FINISH_TOOL_CALLS;
    }
    output->text = buffer_text(&choice->content);
    output->text_length = choice->content.length;
}

/* Turns what was decoded into the output's text, reasoning and calls. */
static void check_text(struct choice *choice, struct output *output, size_t skipped) {
    search_raw_text(choice, output, skipped);
    bool is_reasoning = choice->matcher && choice->parts.thinking.phase != THINKING_NONE;
    answer_parts_feed(&choice->parts, output, &choice->text, is_reasoning);
    search_content(choice, output);
}

struct output choice_accept(struct choice *choice, const struct sample_result *result) {
    if (choice->rules->job->stopping.max_tokens == 0) {
        struct output end = output_without_token(choice->index);
        end.finish = FINISH_LENGTH;
        return end;
    }
    int32_t token = result->sampled.token;
    tokens_push(&choice->sequence.tokens, token);
    adjustments_count_output(&choice->adjustments, token);

    struct output output = {
        .choice = choice->index,
        .token = result->sampled,
        .top_count = MIN(choice->rules->job->sampling.top_logprobs, choice->rules->vocabulary_size),
        .top = result->top,
        .stop_token = -1,
    };
    buffer_truncate(&choice->decoded, 0);
    bool is_text = choice->matcher ? check_constrained_token(choice, &output) : check_token(choice, &output);
    size_t skipped = is_text ? decode(choice, token) : 0;
    if (output.finish == FINISH_NONE && answer_length(choice) == choice->rules->job->stopping.max_tokens) {
        output.finish = FINISH_LENGTH;
    }
    if (output.finish != FINISH_NONE) {
        detokenizer_finish(choice->detokenizer, &choice->decoded);
    }
    check_text(choice, &output, skipped);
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
        result.sampled.token = token;
        if (choice_accept(choice, &result).finish != FINISH_NONE) {
            return error_set(error, ERROR_MODEL_CHANGED,
                             "choice %d cannot be continued: under this worker's settings it ends after %zu "
                             "tokens, which have been sent",
                             choice->index, i + 1);
        }
    }
    return true;
}

struct sample_row choice_prompt_row(const struct choice *choice, int position,
                                    struct token_adjustment *bias) {
    const struct prompt_views *views = &choice->rules->job->report.views;
    *bias = (struct token_adjustment){.token = choice->sequence.tokens.ids[position], .bias = FLT_MAX};
    struct sample_row row = {
        .sampling = PLAIN_SAMPLING,
        .adjustments = bias,
        .adjustment_count = 1,
        .wants_rank = views->by_id.is_wanted,
    };
    row.sampling.top_logprobs = MAX(views->by_id.top_count, views->echoed.top_count);
    return row;
}

struct output choice_accept_prompt(struct choice *choice, struct sample_result *result) {
    int32_t token = choice->sequence.tokens.ids[++choice->sequence.logprobs_done];
    if (result->sampled.token != token) { /* no bias lifts a logit of -infinity */
        result->sampled = (struct token_logprob){token, -INFINITY};
        result->rank = choice->rules->vocabulary_size;
    }
    const struct prompt_report *report = &choice->rules->job->report;
    struct output output = output_without_token(choice->index);
    output.prompt = (struct prompt_piece){
        .tokens = &result->sampled.token,
        .token_count = 1,
        .views = report->views,
        .logprobs = result,
        .text_offset = report->text_offsets ? report->text_offsets[choice->sequence.logprobs_done] : 0,
    };
    return output;
}
