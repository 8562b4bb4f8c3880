#include "protocol/reply.h"

#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "protocol/json_text.h"
#include "protocol/legacy_logprobs.h"

static struct reply_choice *choice_at(struct reply *reply, size_t index) {
    reply->choices = memory_grow(reply->choices, &reply->capacity, index + 1, sizeof *reply->choices);
    while (reply->choice_count <= index) {
        reply->choices[reply->choice_count++] = (struct reply_choice){0};
    }
    return &reply->choices[index];
}

void reply_add(struct reply *reply, size_t choice, const struct delta *delta) {
    delta_append(&choice_at(reply, choice)->gathered, delta);
}

bool reply_add_record(struct reply *reply, struct stream_decoder *decoder,
                      const struct stream_record *record) {
    struct delta delta = {0};
    size_t choice;
    if (stream_decoder_add(decoder, record, &choice, &delta)) {
        reply_add(reply, choice, &delta);
    }
    delta_free(&delta);
    return decoder->rule.done;
}

void reply_free(struct reply *reply) {
    for (size_t i = 0; i < reply->choice_count; i++) {
        delta_free(&reply->choices[i].gathered);
    }
    free(reply->choices);
    *reply = (struct reply){0};
}

static void open_object(struct buffer *out, const struct reply_head *head, const char *object) {
    buffer_format(out, "{\"object\":\"%s\",\"created\":%" PRId64, object, head->created_s);
    json_text_append_member(out, "id", head->id);
    json_text_append_member(out, "model", head->model ? head->model : "");
}

/* Leaves the object and its `choices` open. */
static void write_head(struct buffer *out, const struct reply_head *head, const char *chat_object) {
    open_object(out, head, head->kind == REPLY_CHAT ? chat_object : "text_completion");
    buffer_append_text(out, ",\"choices\":[");
}

static void write_logprobs(struct buffer *out, enum reply_kind kind, const struct delta *delta,
                           size_t *text_offset) {
    text_advance(text_offset, delta->prompt.text.data, delta->prompt.text.length);
    struct buffer entries = {0};
    json_text_join(&entries, &delta->prompt.echo_logprobs);
    json_text_join(&entries, &delta->logprobs);
    buffer_append_text(out, ",\"logprobs\":");
    if (entries.length == 0) {
        buffer_append_text(out, "null");
    } else if (kind == REPLY_CHAT) {
        buffer_format(out, "{\"content\":[%s]}", entries.data);
    } else {
        legacy_logprobs_write(out, &entries, text_offset);
    }
    buffer_free(&entries);
}

/* What is echoed of the prompt comes first. */
static void write_text(struct buffer *out, const struct delta *delta) {
    if (delta->prompt.text.length == 0) {
        json_text_append_string(out, buffer_text(&delta->text), delta->text.length);
        return;
    }
    struct buffer text = {0};
    buffer_append(&text, delta->prompt.text.data, delta->prompt.text.length);
    buffer_append(&text, buffer_text(&delta->text), delta->text.length);
    json_text_append_string(out, text.data, text.length);
    buffer_free(&text);
}

/* As in vLLM, a chat has them once, beside its choices, and a completion in each choice. */
static void close_choices(struct buffer *out, const struct reply_head *head, const struct delta *first) {
    buffer_append_text(out, "]");
    if (head->kind == REPLY_CHAT && first) {
        delta_write_list(out, "prompt_logprobs", &first->prompt.logprobs);
    }
}

enum choice_form {
    CHOICE_WHOLE,
    CHOICE_FIRST_PIECE,
    CHOICE_LATER_PIECE,
};

/* What comes before a chat's content. */
static const char *const CHAT_OPENINGS[] = {
    [CHOICE_WHOLE] = "\"message\":{\"role\":\"assistant\",\"refusal\":null,\"content\":",
    [CHOICE_FIRST_PIECE] = "\"delta\":{\"role\":\"assistant\",\"content\":",
    [CHOICE_LATER_PIECE] = "\"delta\":{\"content\":",
};

static void write_choice(struct buffer *out, const struct reply_head *head, size_t index,
                         const struct delta *delta, enum choice_form form, size_t *text_offset) {
    bool is_chat = head->kind == REPLY_CHAT;
    buffer_format(out, "{\"index\":%zu,%s", index, is_chat ? CHAT_OPENINGS[form] : "\"text\":");
    if (is_chat && delta->prompt.text.length + delta->text.length == 0 && delta->calls.count > 0) {
        buffer_append_text(out, "null");
    } else {
        write_text(out, delta);
    }
    delta_write_parts(out, delta, form != CHOICE_WHOLE);
    buffer_append_text(out, is_chat ? "}" : "");
    write_logprobs(out, head->kind, delta, text_offset);
    if (!is_chat) {
        delta_write_list(out, "prompt_logprobs", &delta->prompt.logprobs);
    }
    if (delta->finish == FINISH_NONE) {
        buffer_append_text(out, ",\"finish_reason\":null");
    } else {
        json_text_append_member(out, "finish_reason", finish_reason_name(delta->finish));
    }
    if (delta->stop_reason.length > 0) {
        buffer_format(out, ",\"stop_reason\":%s", delta->stop_reason.data);
    }
    if (head->with_token_ids) {
        buffer_append_text(out, ",\"token_ids\":");
        json_text_append_tokens(out, delta->tokens.ids, delta->tokens.count);
    }
    buffer_append_text(out, "}");
}

static void write_exactness(struct buffer *out, const struct outcome *outcome) {
    buffer_append_text(out, outcome->is_inexact ? ",\"exact\":false" : "");
}

void reply_write_remarks(struct buffer *out, const struct outcome *outcome) {
    write_exactness(out, outcome);
    if (json_array_size(outcome->warnings) > 0) {
        buffer_append_text(out, ",\"warnings\":");
        json_text_append(out, outcome->warnings);
    }
}

static void close_object(struct buffer *out, const struct outcome *outcome) {
    const struct usage *usage = &outcome->usage;
    buffer_format(out,
                  ",\"usage\":{\"prompt_tokens\":%" PRId64 ",\"completion_tokens\":%" PRId64
                  ",\"total_tokens\":%" PRId64 ",\"prompt_tokens_details\":{\"cached_tokens\":%" PRId64 "}}",
                  usage->prompt_tokens, usage->completion_tokens,
                  usage->prompt_tokens + usage->completion_tokens, usage->cached_tokens);
    reply_write_remarks(out, outcome);
    buffer_append_text(out, "}");
}

void reply_write(struct buffer *out, const struct reply *reply, const struct reply_head *head,
                 const struct outcome *outcome) {
    const struct error *error = &outcome->error;
    if (error->code != ERROR_NONE) {
        reply_write_error(out, reply_status(error->code), error_code_name(error->code), error->message);
        return;
    }
    const struct delta *first = reply->choice_count > 0 ? &reply->choices[0].gathered : NULL;
    if (reply->choice_count > 0 && first->result_format) {
        open_object(out, head, first->result_format->object);
        delta_write_prompt(out, first);
        close_object(out, outcome);
        return;
    }
    write_head(out, head, "chat.completion");
    for (size_t i = 0; i < reply->choice_count; i++) {
        size_t text_offset = 0;
        buffer_append_text(out, i > 0 ? "," : "");
        write_choice(out, head, i, &reply->choices[i].gathered, CHOICE_WHOLE, &text_offset);
    }
    close_choices(out, head, first);
    close_object(out, outcome);
}

void reply_write_chunk(struct buffer *out, struct reply *reply, const struct reply_head *head, size_t choice,
                       const struct delta *delta, const struct outcome *so_far) {
    struct reply_choice *state = choice_at(reply, choice);
    enum choice_form form = state->begun ? CHOICE_LATER_PIECE : CHOICE_FIRST_PIECE;
    state->begun = true;
    write_head(out, head, "chat.completion.chunk");
    write_choice(out, head, choice, delta, form, &state->text_offset);
    close_choices(out, head, choice == 0 ? delta : NULL);
    write_exactness(out, so_far);
    buffer_append_text(out, "}");
}

void reply_write_usage_chunk(struct buffer *out, const struct reply_head *head,
                             const struct outcome *outcome) {
    write_head(out, head, "chat.completion.chunk");
    close_choices(out, head, NULL);
    close_object(out, outcome);
}

int reply_status(enum error_code code) {
    static const int statuses[] = {
        [ERROR_NONE] = 200,
        [ERROR_INVALID_REQUEST] = 400,
        [ERROR_MODEL_NOT_FOUND] = 404,
        [ERROR_CONTEXT_LENGTH_EXCEEDED] = 400,
        [ERROR_DEADLINE_EXCEEDED] = 504,
        [ERROR_TOO_MANY_ATTEMPTS] = 500,
        [ERROR_MODEL_CHANGED] = 500,
        [ERROR_INTERNAL] = 500,
        [ERROR_SETUP] = 500,
    };
    return statuses[code];
}

void reply_write_error(struct buffer *out, int status, const char *code, const char *message) {
    const char *type = status == 429 ? "rate_limit_error" : "invalid_request_error";
    buffer_append_text(out, "{\"error\":{\"message\":");
    json_text_append_string(out, message, strlen(message));
    json_text_append_member(out, "type", status >= 500 ? "server_error" : type);
    json_text_append_member(out, "code", code);
    buffer_append_text(out, ",\"param\":null}}");
}
