#include "service/prompt_tokens.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "protocol/envelope.h"
#include "service/prepare_constraints.h"
#include "template/conversation.h"
#include "tokenizer/detokenizer.h"

static bool encode(struct request *request, const struct preparer *preparer, const struct buffer *text,
                   const char *from_user, struct error *error) {
    int context = preparer->info.limits.positions;
    bool may_be_longer = TASK_INFO[request->task].input == INPUT_ANY_PROMPT || request->kept_tokens != 0 ||
                         request->may_drop_messages;
    const struct encoding encoding = {
        .text = buffer_text(text),
        .length = text->length,
        .from_user = from_user,
        .add_special_tokens = request->add_special_tokens,
        .max_tokens = may_be_longer ? MAX(context, MAX_LISTED_TOKENS) : context,
    };
    if (tokenizer_encode(preparer->tokenizer, &request->job->prompt, &encoding, error)) {
        return true;
    }
    if (error->code == ERROR_CONTEXT_LENGTH_EXCEEDED) {
        prepare_refuse_length(error, &preparer->info, context, "it has more than %zu tokens",
                              encoding.max_tokens);
    }
    return error_prefix(error, "%s", JOB_FIELDS[request->prompt_field].name);
}

static bool encode_messages(struct request *request, const struct preparer *preparer, int64_t published_ms,
                            struct error *error) {
    const char *call_example = preparer->tool_use.call_example;
    const struct conversation conversation = {
        .messages = request->messages,
        .variables = request->variables,
        .add_generation_prompt = request->add_generation_prompt,
        .unix_ms = published_ms,
        .continue_final_message = request->continue_final_message,
        .call_example = request->toolset.tools && *call_example ? call_example : NULL,
    };
    struct rendered_prompt rendered = {0};
    bool tokenized =
        chat_template_render(preparer->chat, &rendered, &conversation, error) &&
        constraints_resolve_thinking(request, preparer, &rendered.text, &rendered.from_user, error) &&
        encode(request, preparer, &rendered.text, rendered.from_user.data, error) &&
        constraints_check_prompt(request, preparer, &rendered.text, error);
    buffer_free(&rendered.text);
    buffer_free(&rendered.from_user);
    return tokenized;
}

/* How many tokens a prompt that is cut to fit may keep. A max_tokens of more than half the room is taken for
 * a mere cap. */
static size_t count_fitting(const struct request *request, const struct preparer *preparer) {
    const struct job *job = request->job;
    size_t room =
        preparer->pinned_max_length > 0 ? preparer->pinned_max_length : prepare_max_length(&preparer->info);
    if (request->has_max_tokens && (size_t)job->stopping.max_tokens <= room / 2) {
        return room - job->stopping.max_tokens;
    }
    return job->prompt.count < room ? room : room - room / 4;
}

static bool encode_from(struct request *request, const json_t *all, size_t first,
                        const struct preparer *preparer, int64_t published_ms, struct error *error) {
    json_decref(request->messages);
    request->messages = conversation_keep_from(all, first);
    tokens_free(&request->job->prompt);
    return encode_messages(request, preparer, published_ms, error);
}

/* Bisects for the earliest message from which the prompt fits. If none does, the shortest prompt stands. */
static bool drop_oldest_messages(struct request *request, const struct preparer *preparer,
                                 int64_t published_ms, struct error *error) {
    size_t limit = count_fitting(request, preparer);
    if (!request->may_drop_messages || request->job->prompt.count <= limit) {
        return true;
    }
    json_t *all = json_incref(request->messages);
    size_t too_early = 0;
    size_t first = json_array_size(all) - 1;
    bool encoded = true;
    while (encoded && too_early + 1 < first) {
        size_t middle = (too_early + first) / 2;
        encoded = encode_from(request, all, middle, preparer, published_ms, error);
        if (request->job->prompt.count <= limit) {
            first = middle;
        } else {
            too_early = middle;
        }
    }
    encoded = encoded && encode_from(request, all, first, preparer, published_ms, error);
    size_t dropped = json_array_size(all) - json_array_size(request->messages);
    if (dropped > 0) {
        warnings_add(&request->warnings,
                     memory_format("truncation left out %zu of the oldest messages", dropped));
    }
    json_decref(all);
    return encoded;
}

static bool encode_chat(struct request *request, const struct preparer *preparer, int64_t published_ms,
                        struct error *error) {
    const json_t *last = json_array_get(request->messages, json_array_size(request->messages) - 1);
    /* As in vLLM, it is repeated if the answer is of the same role. */
    if (request->echo && (!request->add_generation_prompt || message_has_role(last, "assistant"))) {
        message_append_content(&request->job->report.text, last);
    }
    constraints_prepare_messages(request, preparer);
    return encode_messages(request, preparer, published_ms, error) &&
           drop_oldest_messages(request, preparer, published_ms, error);
}

static bool encode_text(struct request *request, const struct preparer *preparer, struct error *error) {
    if (request->echo) {
        buffer_append(&request->job->report.text, request->text.data, request->text.length);
    }
    return constraints_resolve_thinking(request, preparer, &request->text, NULL, error) &&
           encode(request, preparer, &request->text, NULL, error);
}

/* Returns whether any token was dropped. */
static bool keep_last_tokens(struct request *request, const struct preparer *preparer) {
    struct tokens *prompt = &request->job->prompt;
    size_t kept = request->kept_tokens < 0 ? count_fitting(request, preparer) : (size_t)request->kept_tokens;
    if (request->kept_tokens == 0 || prompt->count <= kept) {
        return false;
    }
    struct tokens whole = *prompt;
    *prompt = (struct tokens){0};
    tokens_append(prompt, whole.ids + whole.count - kept, kept);
    tokens_free(&whole);
    return true;
}

/* How many bytes at the start of `rest` the token stands for. A tokenizer may add a special token, or a space
 * before a word, that the text lacks. */
static size_t measure_token(const struct buffer *bytes, bool is_special, const char *rest, size_t left) {
    if (is_special && (bytes->length > left || memcmp(bytes->data, rest, bytes->length) != 0)) {
        return 0;
    }
    bool adds_space = buffer_text(bytes)[0] == ' ' && rest[0] != ' ';
    return MIN(bytes->length - adds_space, left);
}

static void find_text_offsets(struct job *job, const struct tokenizer *tokenizer) {
    const char *rest = buffer_text(&job->report.text);
    const char *end = rest + job->report.text.length;
    size_t characters = 0;
    struct buffer bytes = {0};
    job->report.text_offsets = memory_new(job->prompt.count, sizeof *job->report.text_offsets);
    for (size_t i = 0; i < job->prompt.count; i++) {
        int32_t token = job->prompt.ids[i];
        buffer_truncate(&bytes, 0);
        tokenizer_token_bytes(tokenizer, &bytes, token);
        size_t length = measure_token(&bytes, tokenizer_is_special(tokenizer, token), rest, end - rest);
        job->report.text_offsets[i] = (int32_t)text_advance(&characters, rest, length);
        rest += length;
    }
    buffer_free(&bytes);
}

bool prompt_tokenize(struct request *request, const struct preparer *preparer, int64_t published_ms,
                     struct error *error) {
    bool is_text = !request->messages && request->job->prompt.count == 0;
    if ((request->messages && !encode_chat(request, preparer, published_ms, error)) ||
        (is_text && !encode_text(request, preparer, error))) {
        return false;
    }
    bool is_cut = keep_last_tokens(request, preparer);
    bool echoes_tokens = request->echo && !request->messages && (is_cut || !is_text);
    if (echoes_tokens && !prompt_detokenize(request, preparer, error)) {
        return false;
    }
    if (request->job->report.views.echoed.is_wanted) {
        find_text_offsets(request->job, preparer->tokenizer);
    }
    return true;
}

bool prompt_detokenize(struct request *request, const struct preparer *preparer, struct error *error) {
    const struct tokens *tokens = &request->job->prompt;
    struct buffer *text = &request->job->report.text;
    struct detokenizer *detokenizer = detokenizer_new(preparer->tokenizer, &(struct tokens){0}, false);
    buffer_truncate(text, 0);
    for (size_t i = 0; i < tokens->count && text->length <= MAX_JOB_BYTES; i++) {
        detokenizer_push(detokenizer, text, tokens->ids[i]);
    }
    detokenizer_finish(detokenizer, text);
    detokenizer_free(detokenizer);
    return text->length <= MAX_JOB_BYTES ||
           error_set(error, ERROR_INVALID_REQUEST, "%s: the tokens make more than %d bytes of text",
                     JOB_FIELDS[request->prompt_field].name, MAX_JOB_BYTES);
}
