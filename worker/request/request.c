#include "request/request.h"

#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "protocol/envelope.h"
#include "protocol/field_values.h"
#include "request/messages.h"

/* Dividing logits by less could overflow, and the sample would be the greedy one anyway. */
static const float MIN_TEMPERATURE = 1e-5F;

static bool read_sampling(struct sampling *sampling, const struct json_slice *values, struct error *error) {
    const struct binding bindings[] = {
        {FIELD_TEMPERATURE, field_read_float, &sampling->temperature},
        {FIELD_TOP_P, field_read_float, &sampling->top_p},
        {FIELD_TOP_K, field_read_int32, &sampling->top_k},
        {FIELD_MIN_P, field_read_float, &sampling->min_p},
        {FIELD_REPETITION_PENALTY, field_read_float, &sampling->repetition_penalty},
        {FIELD_PRESENCE_PENALTY, field_read_float, &sampling->presence_penalty},
        {FIELD_FREQUENCY_PENALTY, field_read_float, &sampling->frequency_penalty},
        {FIELD_SEED, field_read_int64, &sampling->seed},
    };
    bool all_read = field_read_all(bindings, COUNT_OF(bindings), values, error);
    sampling->top_k = MAX(sampling->top_k, 0);
    if (sampling->temperature < MIN_TEMPERATURE) {
        sampling->temperature = 0;
    }
    return all_read;
}

/* A chat body has a switch and a count; a completions body has the count in `logprobs`. */
static bool read_logprobs(int32_t *top_count, const struct json_slice *values, struct error *error) {
    const struct json_slice *logprobs = &values[FIELD_LOGPROBS];
    int32_t alternatives = 0;
    const struct binding binding = {FIELD_TOP_LOGPROBS, field_read_int32, &alternatives};
    if (!field_read_all(&binding, 1, values, error) ||
        (logprobs->text && !field_check(&JOB_FIELDS[FIELD_LOGPROBS], logprobs, error))) {
        return false;
    }
    json_type type = json_slice_type(logprobs);
    if (type == JSON_REAL) {
        *top_count = (int32_t)json_slice_number(logprobs);
    } else if (type == JSON_TRUE || (type == JSON_NULL && alternatives > 0)) {
        *top_count = alternatives;
    } else {
        *top_count = NO_LOGPROBS;
    }
    return alternatives == 0 || alternatives == *top_count ||
           error_set(error, ERROR_INVALID_REQUEST, "top_logprobs needs logprobs to be true");
}

/* Where a field of KIND_TEXTS goes. */
struct text_list {
    const char *each;
    struct buffer **items;
    size_t *count;
};

/* An empty one asks for nothing. */
static bool read_list_item(const struct text_list *list, const struct json_slice *value,
                           struct error *error) {
    const struct field string = {list->each, KIND_TEXT, NULL, 0, MAX_STOP_BYTES};
    return json_slice_is_word(value, "") ||
           (field_check(&string, value, error) &&
            field_read_text(&(*list->items)[(*list->count)++], &string, value, error));
}

static bool read_list(void *out, const struct field *field, const struct json_slice *value,
                      struct error *error) {
    (void)field;
    const struct text_list *list = out;
    *list->items = memory_new(value->entries + 1, sizeof **list->items);
    if (json_slice_type(value) == JSON_STRING) {
        return read_list_item(list, value, error);
    }
    struct json_slice_cursor cursor = {.container = value};
    while (json_slice_next(&cursor)) {
        if (!read_list_item(list, &cursor.value, error)) {
            return false;
        }
    }
    return true;
}

static bool read_bias(struct logit_bias *bias, const struct json_slice_cursor *entry, struct error *error) {
    static const struct field amount = {"each value of logit_bias", KIND_NUMBER, NULL, -MAX_BIAS, MAX_BIAS};
    const char *digits = entry->key.text + 1;
    size_t count = entry->key.length - 2;
    long long token = count > 0 && strspn(digits, "0123456789") == count ? strtoll(digits, NULL, 10) : -1;
    if (token < 0 || token > INT32_MAX) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "each key of logit_bias must be a token id, such as \"504\"; one is \"%.*s\"",
                         (int)MIN(count, MAX_NAME_BYTES), digits);
    }
    bias->token = (int32_t)token;
    return field_check(&amount, &entry->value, error) &&
           field_read_float(&bias->bias, &amount, &entry->value, error);
}

static int compare_biases(const void *left, const void *right) {
    return ((const struct logit_bias *)left)->token - ((const struct logit_bias *)right)->token;
}

static bool read_biases(void *out, const struct field *field, const struct json_slice *value,
                        struct error *error) {
    struct job *job = out;
    job->biases = memory_new(value->entries, sizeof *job->biases);
    struct json_slice_cursor cursor = {.container = value};
    while (json_slice_next(&cursor)) {
        if (!read_bias(&job->biases[job->bias_count++], &cursor, error)) {
            return false;
        }
    }
    qsort(job->biases, job->bias_count, sizeof *job->biases, compare_biases);
    for (size_t i = 1; i < job->bias_count; i++) {
        if (job->biases[i].token == job->biases[i - 1].token) {
            return error_set(error, ERROR_INVALID_REQUEST, "%s has the token %d twice", field->name,
                             job->biases[i].token);
        }
    }
    return true;
}

static bool read_max_tokens(void *out, const struct field *field, const struct json_slice *value,
                            struct error *error) {
    struct request *request = out;
    int *max_tokens = &request->job->stopping.max_tokens;
    int given = (int)json_slice_number(value);
    if (request->has_max_tokens && *max_tokens != given) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "%s and %s mean the same, and differ; give one of them",
                         JOB_FIELDS[request->max_tokens_field].name, field->name);
    }
    *max_tokens = given;
    request->has_max_tokens = true;
    request->max_tokens_field = (enum field_id)(field - JOB_FIELDS);
    return true;
}

static bool read_prompt(void *out, const struct field *field, const struct json_slice *value,
                        struct error *error) {
    struct request *request = out;
    if (json_slice_type(value) == JSON_STRING) {
        return field_read_text(&request->text, field, value, error);
    }
    return field_read_tokens(&request->job->prompt, field, value, error);
}

/* After chat_template_kwargs, which have the last word. */
static bool read_effort(void *out, const struct field *field, const struct json_slice *value,
                        struct error *error) {
    struct request *request = out;
    struct buffer effort = {0};
    bool is_read = field_read_text(&effort, field, value, error);
    json_t *variables = json_pack("{ss%}", field->name, buffer_text(&effort), effort.length);
    if (json_slice_is_word(value, "none")) {
        json_object_set_new(variables, "enable_thinking", json_false());
        request->has_force_think = true; /* so that the worker's default does not apply */
    }
    json_object_update_new(variables, request->variables);
    request->variables = variables;
    buffer_free(&effort);
    return is_read;
}

static bool read_truncation(void *out, const struct field *field, const struct json_slice *value,
                            struct error *error) {
    *(bool *)out = json_slice_is_word(value, "auto");
    return *(bool *)out || json_slice_is_word(value, "disabled") ||
           error_set(error, ERROR_INVALID_REQUEST, "%s must be %s", field->name, field->wanted);
}

/* A client that has rendered its own prompt may send the template's settings all the same. */
static bool check_chat_fields(struct request *request, const struct json_slice *values, struct error *error) {
    static const enum field_id for_template[] = {FIELD_CHAT_TEMPLATE_KWARGS, FIELD_REASONING_EFFORT,
                                                 FIELD_TRUNCATION};
    const char *source = JOB_FIELDS[request->prompt_field].name;
    if (request->prompt_field == FIELD_MESSAGES) {
        return true;
    }
    for (size_t i = 0; i < COUNT_OF(for_template); i++) {
        if (values[for_template[i]].text) {
            warnings_add(&request->warnings, memory_format("%s was not applied, since %s is used as it is",
                                                           JOB_FIELDS[for_template[i]].name, source));
        }
    }
    return !values[FIELD_SYSTEM].text ||
           error_set(error, ERROR_INVALID_REQUEST, "system goes with messages; %s is used as it is", source);
}

static bool choose_prompt_field(struct request *request, const struct json_slice *values,
                                struct error *error) {
    static const enum field_id sources[] = {FIELD_MESSAGES, FIELD_PROMPT, FIELD_TOKEN_IDS};
    bool chosen = false;
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        if (!values[sources[i]].text) {
            continue;
        }
        if (chosen) {
            return error_set(error, ERROR_INVALID_REQUEST, "the job has both %s and %s; give one of them",
                             JOB_FIELDS[request->prompt_field].name, JOB_FIELDS[sources[i]].name);
        }
        chosen = true;
        request->prompt_field = sources[i];
    }
    if (!chosen) {
        return error_set(error, ERROR_INVALID_REQUEST, "the job needs messages or prompt%s%s",
                         request->warnings.count > 0 ? "; " : "",
                         request->warnings.count > 0 ? request->warnings.lines[0] : "");
    }
    return check_chat_fields(request, values, error);
}

static bool read_fields(struct request *request, const struct json_slice *values, struct error *error) {
    struct job *job = request->job;
    struct buffer system = {0};
    struct text_list stop = {"each stop", &job->stopping.strings, &job->stopping.string_count};
    struct text_list bad_words = {"each of bad_words", &request->bad_words, &request->bad_word_count};
    const struct binding bindings[] = {
        {FIELD_MESSAGES, messages_read, &request->messages},
        {FIELD_PROMPT, read_prompt, request},
        {FIELD_TOKEN_IDS, read_prompt, request},
        {FIELD_SYSTEM, field_read_text, &system},
        {FIELD_CHAT_TEMPLATE_KWARGS, field_read_tree, &request->variables},
        {FIELD_ADD_GENERATION_PROMPT, field_read_boolean, &request->add_generation_prompt},
        {FIELD_ADD_SPECIAL_TOKENS, field_read_boolean, &request->add_special_tokens},
        {FIELD_CONTINUE_FINAL_MESSAGE, field_read_boolean, &request->continue_final_message},
        {FIELD_TRUNCATE_PROMPT_TOKENS, field_read_int32, &request->kept_tokens},
        {FIELD_TRUNCATION, read_truncation, &request->may_drop_messages},
        {FIELD_MAX_TOKENS, read_max_tokens, request},
        {FIELD_MAX_COMPLETION_TOKENS, read_max_tokens, request},
        {FIELD_MAX_NEW_TOKENS, read_max_tokens, request},
        {FIELD_MAX_LENGTH, field_read_int32, &request->max_length},
        {FIELD_MIN_TOKENS, field_read_int32, &job->stopping.min_tokens},
        {FIELD_LOGIT_BIAS, read_biases, job},
        {FIELD_BAD_WORDS, read_list, &bad_words},
        {FIELD_ALLOWED_TOKEN_IDS, field_read_tokens, &job->bans.allowed},
        {FIELD_N, field_read_int32, &job->choice_count},
        {FIELD_STOP, read_list, &stop},
        {FIELD_STOP_TOKEN_IDS, field_read_tokens, &job->stopping.stop_tokens},
        {FIELD_STOP_TOKEN_IDS_HIDDEN, field_read_tokens, &request->hidden_stop_tokens},
        {FIELD_EOS_TOKEN_IDS, field_read_tokens, &job->stopping.end_tokens},
        {FIELD_IGNORE_EOS, field_read_boolean, &request->ignore_eos},
        {FIELD_INCLUDE_STOP_STR_IN_OUTPUT, field_read_boolean, &job->stopping.include_string},
        {FIELD_SKIP_SPECIAL_TOKENS, field_read_boolean, &job->skip_special_tokens},
        {FIELD_ECHO, field_read_boolean, &request->echo},
        {FIELD_PROMPT_LOGPROBS, field_read_int32, &job->report.views.by_id.top_count},
        {FIELD_CACHE_SALT, field_read_text, &job->cache_salt},
        {FIELD_STREAM, field_read_boolean, &request->stream},
        {FIELD_PROMPT_USAGE, field_read_boolean, &request->tells_prompt_usage},
        {FIELD_FORCE_THINK, field_read_boolean, &request->force_think},
        {FIELD_REASONING_EFFORT, read_effort, request},
    };

    request->has_force_think = values[FIELD_FORCE_THINK].text != NULL;
    request->has_min_tokens = values[FIELD_MIN_TOKENS].text != NULL;
    request->has_stop = values[FIELD_STOP].text != NULL;
    /* A template writes the start token itself. */
    request->add_special_tokens = request->prompt_field != FIELD_MESSAGES;
    bool all_read = field_read_all(bindings, COUNT_OF(bindings), values, error);
    if (all_read && values[FIELD_SYSTEM].text) {
        messages_prepend_system(request->messages, &system);
    }
    buffer_free(&system);
    return all_read;
}

static bool read_constraints(struct request *request, const struct json_slice *values, struct error *error) {
    if (!toolset_read(&request->toolset, values, error)) {
        return false;
    }
    if (request->toolset.tools && !request->messages) {
        return error_set(error, ERROR_INVALID_REQUEST, "tools goes with messages; %s is used as it is",
                         JOB_FIELDS[request->prompt_field].name);
    }
    if (request->toolset.tools && json_object_get(request->variables, "tools")) {
        return error_set(error, ERROR_INVALID_REQUEST, "chat_template_kwargs cannot replace tools");
    }
    if (request->force_think && request->job->prompt.count > 0) {
        return error_set(
            error, ERROR_INVALID_REQUEST,
            "force_think goes with messages or a prompt of text; token ids are used as they are");
    }
    return answer_format_read(&request->format, values, error);
}

static bool check_other(void *context, const char *name, const struct json_slice *value,
                        struct error *error) {
    struct request *request = context;
    if (strcmp(name, "url") == 0 && task_info_find_route(value) != TASK_COUNT) {
        request->task = task_info_find_route(value);
        return true;
    }
    return unknown_fields_check(&request->warnings, name, value, error);
}

static bool resolve_continuation(struct request *request, const struct json_slice *values,
                                 struct error *error) {
    request->continue_final_message &= request->messages != NULL; /* a prompt is continued anyway */
    request->add_generation_prompt &= !request->continue_final_message;
    return !request->continue_final_message ||
           json_slice_type(&values[FIELD_ADD_GENERATION_PROMPT]) != JSON_TRUE ||
           error_set(error, ERROR_INVALID_REQUEST,
                     "continue_final_message and add_generation_prompt cannot both be true");
}

/* With no more candidates than answers, there is nothing to choose. */
static bool check_best_of(const struct job *job, const struct json_slice *values, struct error *error) {
    int32_t candidates = 1;
    const struct binding binding = {FIELD_BEST_OF, field_read_int32, &candidates};
    return field_read_all(&binding, 1, values, error) &&
           (candidates <= job->choice_count ||
            error_set(error, ERROR_INVALID_REQUEST, "best_of is not supported, except as 1 or as n"));
}

/* A chat's echo is a message, and not the prompt's tokens. */
static bool resolve_report(struct request *request, const struct json_slice *values, struct error *error) {
    struct job *job = request->job;
    struct prompt_views *views = &job->report.views;
    views->by_id.is_wanted = values[FIELD_PROMPT_LOGPROBS].text != NULL;
    if (request->echo && !request->messages && job->sampling.top_logprobs != NO_LOGPROBS) {
        views->echoed = (struct prompt_view){true, job->sampling.top_logprobs};
    }
    if (values[FIELD_TRUNCATE_PROMPT_TOKENS].text && request->kept_tokens == 0) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "truncate_prompt_tokens must be at least 1, or -1 for what fits; it is 0");
    }
    return !request->has_max_tokens || job->stopping.max_tokens > 0 || request->echo ||
           views->by_id.is_wanted ||
           error_set(error, ERROR_INVALID_REQUEST,
                     "max_tokens must be at least 1, unless the job has echo or prompt_logprobs; it is 0");
}

static bool refuse_task(struct error *error) {
    struct buffer names = {0};
    for (enum job_task task = 0; task < TASK_COUNT; task++) {
        const char *separator = task < TASK_COUNT - 1 ? ", " : " or ";
        buffer_format(&names, "%s\"%s\"", task > 0 ? separator : "", TASK_INFO[task].name);
    }
    error_set(error, ERROR_INVALID_REQUEST, "task must be %s", names.data);
    buffer_free(&names);
    return false;
}

/* The `url` of a batch line may have set it before. */
static bool read_task(struct request *request, const struct json_slice *values, struct error *error) {
    enum job_task task = values[FIELD_TASK].text ? task_info_find_name(&values[FIELD_TASK]) : request->task;
    if (TASK_INFO[request->task].route && task != request->task) {
        return error_set(error, ERROR_INVALID_REQUEST, "task must be \"%s\" with this url",
                         TASK_INFO[request->task].name);
    }
    if (task == TASK_COUNT) {
        return refuse_task(error);
    }
    request->task = task;
    if (values[FIELD_TOKENS].text && TASK_INFO[task].input != INPUT_TOKEN_IDS) {
        warnings_add(&request->warnings,
                     memory_copy_text("tokens was ignored, since it goes with \"task\": \"detokenize\""));
    }
    return TASK_INFO[task].input == INPUT_TEXTS || !values[FIELD_INPUT].text ||
           error_set(error, ERROR_INVALID_REQUEST,
                     "input goes with \"task\": \"score\"; to generate, give messages or prompt");
}

static bool read_token_ids(struct request *request, const struct json_slice *values, struct error *error) {
    const struct binding bindings[] = {
        {FIELD_TOKENS, field_read_tokens, &request->job->prompt},
        {FIELD_STREAM, field_read_boolean, &request->stream},
    };
    request->prompt_field = FIELD_TOKENS;
    return (values[FIELD_TOKENS].text || error_set(error, ERROR_INVALID_REQUEST, "tokens is required")) &&
           field_read_all(bindings, COUNT_OF(bindings), values, error);
}

static const bool GOES_WITH_TEXTS[FIELD_COUNT] = {
    [FIELD_TASK] = true,       [FIELD_INPUT] = true,      [FIELD_MESSAGES] = true,
    [FIELD_MAX_LENGTH] = true, [FIELD_CACHE_SALT] = true, [FIELD_ADD_SPECIAL_TOKENS] = true,
    [FIELD_STREAM] = true,
};

static bool read_text(struct request *request, const struct json_slice *value, struct error *error) {
    char name[64];
    snprintf(name, sizeof name, "each text of a %s task", TASK_INFO[request->task].activity);
    const struct field text = {name, KIND_TEXT, NULL, 1, MAX_JOB_BYTES};
    size_t index = request->text_count++;
    return (field_check(&text, value, error) &&
            field_read_text(&request->texts[index], &text, value, error)) ||
           error_prefix(error, "%s[%zu]", JOB_FIELDS[request->prompt_field].name, index);
}

static bool read_texts(struct request *request, const struct json_slice *value, struct error *error) {
    struct field field = JOB_FIELDS[FIELD_INPUT];
    field.name = JOB_FIELDS[request->prompt_field].name;
    if (json_slice_type(value) == JSON_STRING) {
        request->texts = memory_new(1, sizeof *request->texts);
        return read_text(request, value, error);
    }
    if (!field_check(&field, value, error)) {
        return false;
    }
    request->texts = memory_new(value->entries, sizeof *request->texts);
    struct json_slice_cursor cursor = {.container = value};
    while (json_slice_next(&cursor)) {
        if (!read_text(request, &cursor.value, error)) {
            return false;
        }
    }
    return true;
}

/* Any field that only generation has is an error. */
static bool read_input_texts(struct request *request, const struct json_slice *values, struct error *error) {
    const char *activity = TASK_INFO[request->task].activity;
    for (int id = ENVELOPE_FIELD_COUNT; id < FIELD_COUNT; id++) {
        if (values[id].text && !GOES_WITH_TEXTS[id]) {
            return error_set(error, ERROR_INVALID_REQUEST,
                             "%s does not go with %s, which takes its texts from input", JOB_FIELDS[id].name,
                             activity);
        }
    }
    /* LlamaFactory's clients call the texts messages. */
    if (!values[FIELD_INPUT].text == !values[FIELD_MESSAGES].text) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "%s needs a text or a list of them, in input or else in messages", activity);
    }
    request->prompt_field = values[FIELD_INPUT].text ? FIELD_INPUT : FIELD_MESSAGES;
    const struct binding bindings[] = {
        {FIELD_MAX_LENGTH, field_read_int32, &request->max_length},
        {FIELD_ADD_SPECIAL_TOKENS, field_read_boolean, &request->add_special_tokens},
        {FIELD_CACHE_SALT, field_read_text, &request->job->cache_salt},
        {FIELD_STREAM, field_read_boolean, &request->stream},
    };
    return field_read_all(bindings, COUNT_OF(bindings), values, error) &&
           read_texts(request, &values[request->prompt_field], error);
}

_Static_assert((int)MAX_LOGPROB_ALTERNATIVES <= MAX_TOP_LOGPROBS,
               "the sampler reports all that a job may ask for");

bool request_read(struct request *request, const struct job_body *body, const struct sampling *defaults,
                  struct error *error) {
    struct job *job = memory_new(1, sizeof *job);
    *job = (struct job){.choice_count = 1, .sampling = *defaults, .skip_special_tokens = true};
    *request = (struct request){.job = job, .add_generation_prompt = true, .stream = true};

    struct members members = {.field_count = FIELD_COUNT, .on_other = check_other, .context = request};
    if (!members_find(&members, body, error) || !read_task(request, members.values, error)) {
        return false;
    }
    enum task_input input = TASK_INFO[request->task].input;
    if (input == INPUT_TEXTS) {
        return read_input_texts(request, members.values, error);
    }
    if (input == INPUT_TOKEN_IDS) {
        return read_token_ids(request, members.values, error);
    }
    if (!choose_prompt_field(request, members.values, error)) {
        return false;
    }
    /* An empty text can be counted, though not continued. */
    if (input == INPUT_ANY_PROMPT && json_slice_is_word(&members.values[FIELD_PROMPT], "")) {
        members.values[FIELD_PROMPT] = (struct json_slice){0};
    }
    return read_fields(request, members.values, error) && read_constraints(request, members.values, error) &&
           read_sampling(&job->sampling, members.values, error) &&
           read_logprobs(&job->sampling.top_logprobs, members.values, error) &&
           resolve_continuation(request, members.values, error) &&
           check_best_of(job, members.values, error) && resolve_report(request, members.values, error);
}

void request_free(struct request *request) {
    for (size_t i = 0; i < request->text_count; i++) {
        buffer_free(&request->texts[i]);
    }
    free(request->texts);
    for (size_t i = 0; i < request->bad_word_count; i++) {
        buffer_free(&request->bad_words[i]);
    }
    free(request->bad_words);
    job_free(request->job);
    json_decref(request->messages);
    json_decref(request->variables);
    json_decref(request->format.source);
    toolset_free(&request->toolset);
    buffer_free(&request->text);
    tokens_free(&request->hidden_stop_tokens);
    warnings_free(&request->warnings);
    *request = (struct request){0};
}

bool request_read_defaults(struct sampling *sampling, int32_t *max_tokens, const char *text,
                           struct error *error) {
    struct job_body *body = job_body_borrow(text, strlen(text));
    struct members members = {.field_count = FIELD_COUNT};
    const struct binding binding = {FIELD_MAX_NEW_TOKENS, field_read_int32, max_tokens};
    bool valid = members_find(&members, body, error) && read_sampling(sampling, members.values, error) &&
                 field_read_all(&binding, 1, members.values, error);
    job_body_free(body);
    return valid;
}
