#include "service/prompt_report.h"

#include <float.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "service/prompt_tokens.h"

/* Each is at most 24 KiB of a record. */
enum {
    PIECE_BYTES = 4096,
    PIECE_TOKENS = 2048,
};

static json_t *count_or_null(bool is_given, int count) {
    return is_given ? json_integer(count) : json_null();
}

static json_t *describe_stopping(const struct stopping *stopping) {
    json_t *strings = json_array();
    for (size_t i = 0; i < stopping->string_count; i++) {
        json_array_append_new(strings, json_stringn(stopping->strings[i].data, stopping->strings[i].length));
    }
    return json_pack("{si si so so sb sb}", "max_tokens", stopping->max_tokens, "min_tokens",
                     stopping->min_tokens, "stop", strings, "stop_token_ids",
                     defaults_list_tokens(&stopping->stop_tokens), "ignore_eos", stopping->ignore_end_tokens,
                     "include_stop_str_in_output", stopping->include_string);
}

static json_t *describe_sampling(const struct job *job) {
    const struct sampling *sampling = &job->sampling;
    const struct prompt_view *view = &job->report.views.by_id;
    json_t *all = json_pack(
        "{si sf sf si sf sf sf sf sI so so sb}", "n", job->choice_count, "temperature", sampling->temperature,
        "top_p", sampling->top_p, "top_k", sampling->top_k, "min_p", sampling->min_p, "repetition_penalty",
        sampling->repetition_penalty, "presence_penalty", sampling->presence_penalty, "frequency_penalty",
        sampling->frequency_penalty, "seed", (json_int_t)sampling->seed, "logprobs",
        count_or_null(sampling->top_logprobs != NO_LOGPROBS, sampling->top_logprobs), "prompt_logprobs",
        count_or_null(view->is_wanted, view->top_count), "skip_special_tokens", job->skip_special_tokens);
    json_object_update_new(all, describe_stopping(&job->stopping));
    return all;
}

/* The tokens stand in for an echo of the text. */
static bool list_tokens(struct job *job) {
    job->report.lists_tokens = true;
    buffer_free(&job->report.text);
    return true;
}

bool prompt_report_prepare_tokens(struct request *request, const struct preparer *preparer,
                                  int64_t published_ms, struct error *error) {
    bool is_prepared = prepare_prompt(request, preparer, published_ms, error) && list_tokens(request->job);
    json_decref(request->format.source); /* its grammar is not worth compiling */
    request->format.source = NULL;
    return is_prepared;
}

bool prompt_report_prepare_text(struct request *request, const struct preparer *preparer,
                                int64_t published_ms, struct error *error) {
    (void)published_ms;
    return prepare_check_vocabulary(request, preparer->info.config.vocabulary_size, error) &&
           prompt_detokenize(request, preparer, error);
}

bool prompt_report_prepare_render(struct request *request, const struct preparer *preparer,
                                  int64_t published_ms, struct error *error) {
    return prepare_generation(request, preparer, published_ms, error) && list_tokens(request->job);
}

void prompt_report_write_limit(struct buffer *out, const struct task_state *state) {
    buffer_format(out, "{\"max_model_len\":%d}", state->info->limits.positions);
}

void prompt_report_write_settings(struct buffer *out, const struct task_state *state) {
    json_t *settings = json_pack("{si so*}", "max_model_len", state->info->limits.positions,
                                 "sampling_params", describe_sampling(state->job));
    char *text = json_dumps(settings, JSON_COMPACT | JSON_REAL_PRECISION(FLT_DIG));
    buffer_append_text(out, text);
    free(text);
    json_decref(settings);
}

bool prompt_report_is_wanted(const struct job *job) {
    return job->report.text.length > 0 || job->report.result_format || job_wants_prompt_logprobs(job);
}

/* Of tokens with log-probabilities only the first is reported here, since it has none. */
static struct prompt_piece next_piece(const struct job *job, const struct choice_progress *sent) {
    const struct prompt_report *report = &job->report;
    if (sent->prompt_bytes < report->text.length) {
        const char *rest = report->text.data + sent->prompt_bytes;
        size_t length = text_cut(rest, report->text.length - sent->prompt_bytes, PIECE_BYTES);
        return (struct prompt_piece){.text = rest, .text_length = length};
    }
    size_t end = report->lists_tokens ? job->prompt.count : job_wants_prompt_logprobs(job);
    if (sent->prompt_tokens < end) {
        return (struct prompt_piece){.tokens = job->prompt.ids + sent->prompt_tokens,
                                     .token_count = MIN(end - sent->prompt_tokens, PIECE_TOKENS),
                                     .views = report->views};
    }
    return (struct prompt_piece){0};
}

bool prompt_report_next(struct job *job, struct output *output) {
    job->progress = job->progress ? job->progress : memory_new(job->choice_count, sizeof *job->progress);
    for (int i = 0; i < job->choice_count; i++) {
        *output = output_without_token(i);
        output->prompt = next_piece(job, &job->progress[i]);
        if (!job->progress[i].finished && output_is_of_prompt(output)) {
            choice_progress_add(&job->progress[i], output);
            return true;
        }
    }
    *output = output_without_token(0);
    output->result = job->report.result.data;
    output->result_format = job->report.result_format;
    output->finish = FINISH_STOP;
    output->last = true;
    output->started_ms = clock_unix_ms();
    return job->report.result_format != NULL;
}
