#include "service/prepare.h"

#include "base/memory.h"
#include "service/prepare_constraints.h"
#include "service/prompt_tokens.h"

static bool check_token(int32_t token, const char *field, int vocabulary_size, struct error *error) {
    return token < vocabulary_size ||
           error_set(error, ERROR_INVALID_REQUEST, "%s has the token id %d; this model's ids are 0 to %d",
                     field, token, vocabulary_size - 1);
}

bool prepare_check_tokens(const struct tokens *tokens, const char *field, int vocabulary_size,
                          struct error *error) {
    for (size_t i = 0; i < tokens->count; i++) {
        if (!check_token(tokens->ids[i], field, vocabulary_size, error)) {
            return false;
        }
    }
    return true;
}

/* The prompt too, even when it is the tokenizer's: a tokenizer may have more tokens than its model. */
bool prepare_check_vocabulary(const struct request *request, int vocabulary_size, struct error *error) {
    const struct job *job = request->job;
    const struct {
        enum field_id field;
        const struct tokens *tokens;
    } lists[] = {
        {request->prompt_field, &job->prompt},
        {FIELD_STOP_TOKEN_IDS, &job->stopping.stop_tokens},
        {FIELD_STOP_TOKEN_IDS_HIDDEN, &request->hidden_stop_tokens},
        {FIELD_EOS_TOKEN_IDS, &job->stopping.end_tokens},
        {FIELD_ALLOWED_TOKEN_IDS, &job->bans.allowed},
    };
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        if (!prepare_check_tokens(lists[i].tokens, JOB_FIELDS[lists[i].field].name, vocabulary_size, error)) {
            return false;
        }
    }
    for (size_t i = 0; i < job->bias_count; i++) {
        if (!check_token(job->biases[i].token, JOB_FIELDS[FIELD_LOGIT_BIAS].name, vocabulary_size, error)) {
            return false;
        }
    }
    return true;
}

int prepare_max_length(const struct model_info *info) {
    int kv_tokens = model_info_kv_tokens(info);
    return MIN(info->limits.positions, kv_tokens);
}

/* Clients know this error by its words: LiteLLM by the first sentence, and LangChain by the second's two
 * halves. */
bool prepare_refuse_length(struct error *error, const struct model_info *info, int limit, const char *format,
                           ...) {
    struct buffer detail = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vformat(&detail, format, arguments);
    va_end(arguments);
    error_set(error, ERROR_CONTEXT_LENGTH_EXCEEDED,
              "This model's maximum context length is %d tokens%s. The prompt is too long, and "
              "exceeds the context window: %s",
              limit, limit < info->limits.positions ? ", the worker's whole KV pool (--kv-cache-mib)" : "",
              detail.data);
    buffer_free(&detail);
    return false;
}

/* Fails unless the prompt and `wanted` more tokens fit; `field` is what asks for them. */
static bool check_room(const struct request *request, const struct model_info *info, enum field_id field,
                       int wanted, struct error *error) {
    int64_t prompt = (int64_t)request->job->prompt.count;
    if (prompt + wanted <= prepare_max_length(info)) {
        return true;
    }
    int limit = prompt + wanted > info->limits.positions ? info->limits.positions : prepare_max_length(info);
    prepare_refuse_length(error, info, limit, "it needs %ld tokens of prompt and %d of answer", prompt,
                          wanted);
    return error_prefix(error, "%s", JOB_FIELDS[field].name);
}

/* The most tokens that the job allows, and by which field; without any, the model's default. */
static int find_cap(const struct request *request, const struct defaults *defaults, enum field_id *field) {
    int cap = request->has_max_tokens ? request->job->stopping.max_tokens : INT32_MAX;
    int left_by_length = MAX(request->max_length - (int)request->job->prompt.count, 1);
    *field = request->has_max_tokens ? request->max_tokens_field : FIELD_COUNT;
    if (request->max_length > 0 && left_by_length < cap) {
        *field = FIELD_MAX_LENGTH;
        return left_by_length;
    }
    bool has_default = *field == FIELD_COUNT && defaults->max_tokens > 0;
    return has_default ? MAX(defaults->max_tokens, request->job->stopping.min_tokens) : cap;
}

/* A pinned job may have had more room than it has here. Most answers end long before that matters. */
static bool resolve_length(struct request *request, const struct preparer *preparer, struct error *error) {
    const struct model_info *info = &preparer->info;
    const struct defaults *defaults = &preparer->defaults;
    struct stopping *stopping = &request->job->stopping;
    int prompt = (int)request->job->prompt.count;
    if (prompt == 0) {
        return error_set(error, ERROR_INVALID_REQUEST, "%s gives a prompt with no tokens",
                         JOB_FIELDS[request->prompt_field].name);
    }
    enum field_id field;
    int cap = find_cap(request, defaults, &field);
    if (!check_room(request, info, request->prompt_field, MIN(cap, 1), error)) {
        return false;
    }
    if (stopping->min_tokens > cap) {
        return error_set(error, ERROR_INVALID_REQUEST, "min_tokens is %d, but %s allows only %d",
                         stopping->min_tokens, JOB_FIELDS[field].name, cap);
    }
    int room = prepare_max_length(info) - prompt;
    int pinned_room = preparer->pinned_max_length > 0 ? MAX(preparer->pinned_max_length - prompt, 1) : room;
    stopping->max_tokens = MIN(MIN(cap, pinned_room), room);
    stopping->lacks_room = MIN(cap, pinned_room) > room;
    if (!request->has_min_tokens) {
        int usual = defaults->min_tokens > 0 ? defaults->min_tokens : MAX(defaults->min_length - prompt, 0);
        stopping->min_tokens = MIN(usual, stopping->max_tokens);
    }
    return check_room(request, info, FIELD_MIN_TOKENS, stopping->min_tokens, error);
}

static void copy_default_stop_strings(struct stopping *stopping, const json_t *strings) {
    stopping->strings = memory_new(json_array_size(strings), sizeof *stopping->strings);
    for (size_t i = 0; i < json_array_size(strings); i++) {
        const json_t *string = json_array_get(strings, i);
        buffer_append(&stopping->strings[stopping->string_count++], json_string_value(string),
                      json_string_length(string));
    }
}

/* Returns how many of the tokens were not marked before. */
static int mark(bool *marked, const struct tokens *tokens) {
    int count = 0;
    for (size_t i = 0; i < tokens->count; i++) {
        count += !marked[tokens->ids[i]];
        marked[tokens->ids[i]] = true;
    }
    return count;
}

static bool resolve_stop_tokens(struct request *request, const struct preparer *preparer,
                                struct error *error) {
    struct stopping *stopping = &request->job->stopping;
    const struct tokens *model_ends = &preparer->defaults.end_tokens;
    tokens_append(&stopping->stop_tokens, request->hidden_stop_tokens.ids, request->hidden_stop_tokens.count);
    tokens_append(&stopping->hidden_tokens, request->hidden_stop_tokens.ids,
                  request->hidden_stop_tokens.count);
    tokens_append(&stopping->end_tokens, model_ends->ids, model_ends->count);
    stopping->ignore_end_tokens = request->ignore_eos;
    if (!request->has_stop && preparer->defaults.stop_strings) {
        copy_default_stop_strings(stopping, preparer->defaults.stop_strings);
    }
    if (stopping->min_tokens == 0) {
        return true;
    }
    int vocabulary_size = preparer->info.config.vocabulary_size;
    bool *masked = memory_new(vocabulary_size, sizeof *masked);
    int masked_count = mark(masked, &stopping->stop_tokens);
    masked_count += mark(masked, &stopping->end_tokens);
    free(masked);
    return masked_count < vocabulary_size ||
           error_set(error, ERROR_INVALID_REQUEST,
                     "min_tokens cannot be met: stop_token_ids leaves no other token");
}

bool prepare_prompt(struct request *request, const struct preparer *preparer, int64_t published_ms,
                    struct error *error) {
    return prompt_tokenize(request, preparer, published_ms, error) &&
           prepare_check_vocabulary(request, preparer->info.config.vocabulary_size, error);
}

bool prepare_generation(struct request *request, const struct preparer *preparer, int64_t published_ms,
                        struct error *error) {
    if (preparer->info.pooled_size > 0) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "this model scores texts and cannot generate: give \"task\": \"score\" and input, "
                         "or use " SCORE_ROUTE);
    }
    return prepare_prompt(request, preparer, published_ms, error) &&
           resolve_length(request, preparer, error) && resolve_stop_tokens(request, preparer, error) &&
           constraints_resolve_answer(request, preparer, error);
}
