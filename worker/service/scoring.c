#include "service/scoring.h"

#include <math.h>

#include "base/memory.h"

enum {
    MAX_JOB_SCORES = 32768,  /* of all its texts and labels, which must fit in one record */
    MAX_JOB_TOKENS = 1000000 /* all are held at once */
};

/* A text that is to be cut is tokenized whole, since what follows can change its last tokens. */
static bool encode(struct tokens *out, const struct buffer *text, const struct request *request,
                   const struct preparer *preparer, struct error *error) {
    const struct model_info *info = &preparer->info;
    int room = prepare_max_length(info);
    bool is_cut = request->max_length > 0 && request->max_length <= room;
    const struct encoding encoding = {
        .text = text->data,
        .length = text->length,
        .add_special_tokens = request->add_special_tokens,
        .max_tokens = is_cut ? 0 : room,
    };
    bool encoded = tokenizer_encode(preparer->tokenizer, out, &encoding, error);
    if (!encoded && error->code == ERROR_CONTEXT_LENGTH_EXCEEDED) {
        prepare_refuse_length(error, info, room, "the text is longer; a max_length up to that cuts it");
    }
    if (is_cut) {
        out->count = MIN(out->count, (size_t)request->max_length);
    }
    while (out->count > 1 && out->ids[out->count - 1] == info->score_pad_token) {
        out->count--;
    }
    return encoded && (out->count > 0 || error_set(error, ERROR_INVALID_REQUEST, "the text has no tokens")) &&
           prepare_check_tokens(out, "the text", info->config.vocabulary_size, error);
}

bool scoring_prepare(struct request *request, const struct preparer *preparer, int64_t published_ms,
                     struct error *error) {
    (void)published_ms;
    const char *field = JOB_FIELDS[request->prompt_field].name;
    int label_count = preparer->info.pooled_size;
    if (label_count == 0) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "task is \"score\", but this model generates text and has no head to score with");
    }
    if (request->text_count * label_count > MAX_JOB_SCORES) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "%s has %zu texts; with this model's %d labels the limit is %d", field,
                         request->text_count, label_count, MAX_JOB_SCORES / label_count);
    }
    struct job *job = request->job;
    job->choice_count = (int)request->text_count;
    job->texts = memory_new(job->choice_count, sizeof *job->texts);
    job->sampling = PLAIN_SAMPLING;
    job->stopping.max_tokens = 1; /* the scores stand where a token would be sampled */
    size_t token_count = 0;
    for (int i = 0; i < job->choice_count; i++) {
        if (!encode(&job->texts[i].tokens, &request->texts[i], request, preparer, error)) {
            return error_prefix(error, "%s[%d]", field, i);
        }
        token_count += job->texts[i].tokens.count;
        if (token_count > MAX_JOB_TOKENS) {
            return error_set(error, ERROR_INVALID_REQUEST,
                             "%s has more than %d tokens in all: divide it among several jobs", field,
                             MAX_JOB_TOKENS);
        }
    }
    return true;
}

bool scoring_accept(const struct partial_result *output, struct error *error) {
    for (int label = 0; label < output->count; label++) {
        if (!isfinite(output->values[label])) {
            return error_set(error, ERROR_INTERNAL, "the model's score for text %d is not a number",
                             output->input);
        }
    }
    return true;
}

/* A number for each text, or with several labels a list. */
void scoring_write_result(struct buffer *out, const struct task_state *state) {
    int label_count = state->info->pooled_size;
    const float *value = state->values;
    for (int text = 0; text < state->input_count; text++) {
        buffer_format(out, "%s%s", text > 0 ? "," : "[", label_count > 1 ? "[" : "");
        for (int label = 0; label < label_count; label++) {
            buffer_format(out, "%s%.9g", label > 0 ? "," : "", *value++);
        }
        buffer_append_text(out, label_count > 1 ? "]" : "");
    }
    buffer_append_text(out, "]");
}
