#include "http/endpoints/responder.h"

#include "base/memory.h"
#include "http/endpoints/endpoint.h"

void responder_begin(struct responder *responder, const struct endpoint *endpoint,
                     struct parsed_request *parsed, const char *id, int64_t created_s, const char *model) {
    *responder = (struct responder){
        .include_usage = parsed->include_usage,
        .id = memory_copy_text(id),
        .model = memory_copy_text(model ? model : ""),
        .echoed = parsed->echoed,
        .converted_tools = json_incref(parsed->converted_tools),
        .outcome.warnings = parsed->warnings ? json_copy(parsed->warnings) : json_array(),
        .own_warning_count = json_array_size(parsed->warnings),
    };
    parsed->echoed = (struct buffer){0};
    responder->head = (struct reply_head){endpoint->kind, responder->id, created_s, responder->model,
                                          parsed->with_token_ids};
    responder->response =
        (struct response){&responder->head, buffer_text(&responder->echoed), responder->converted_tools};
    responder->message =
        (struct anthropic_message){&responder->head, parsed->max_tokens, parsed->omits_thinking};
}

void responder_add_outcome(struct responder *responder, const struct outcome *outcome) {
    struct outcome *sum = &responder->outcome;
    sum->usage.prompt_tokens += outcome->usage.prompt_tokens;
    sum->usage.completion_tokens += outcome->usage.completion_tokens;
    sum->usage.cached_tokens += outcome->usage.cached_tokens;
    sum->is_inexact |= outcome->is_inexact;
    /* The jobs of one request have much the same warnings, so the longest list stands for all. */
    size_t own_count = responder->own_warning_count;
    if (own_count + json_array_size(outcome->warnings) > json_array_size(sum->warnings)) {
        while (json_array_size(sum->warnings) > own_count) {
            json_array_remove(sum->warnings, own_count);
        }
        json_array_extend(sum->warnings, outcome->warnings);
    }
}

const struct delta *responder_answer(const struct responder *responder, size_t choice) {
    static const struct delta none = {.finish = FINISH_CANCELLED};
    return choice < responder->reply.choice_count ? &responder->reply.choices[choice].gathered : &none;
}

void responder_free(struct responder *responder) {
    reply_free(&responder->reply);
    response_free(&responder->response);
    buffer_free(&responder->message.stop_reason);
    buffer_free(&responder->message.omitted);
    json_decref(responder->converted_tools);
    json_decref(responder->outcome.warnings);
    buffer_free(&responder->echoed);
    free(responder->id);
    free(responder->model);
}

/* A call that was in progress ends before any text. */
enum {
    STEP_REASONING,
    STEP_OPEN_CALL,
    STEP_TEXT,
    STEP_FIRST_CALL,
};

static bool yield(struct piece_cursor *cursor, enum piece_kind kind, const struct buffer *text,
                  const struct tool_call *new_call) {
    cursor->kind = kind;
    cursor->text = text;
    cursor->new_call = new_call;
    return new_call || text->length > 0;
}

static bool take_step(struct piece_cursor *cursor, size_t step) {
    const struct delta *delta = cursor->delta;
    const struct tool_call *calls = delta->calls.items;
    if (step == STEP_REASONING) {
        return yield(cursor, PIECE_REASONING, &delta->reasoning, NULL);
    }
    if (step == STEP_OPEN_CALL) {
        return delta->calls.count > 0 && !calls->id[0] && yield(cursor, PIECE_CALL, &calls->arguments, NULL);
    }
    if (step == STEP_TEXT) {
        return yield(cursor, PIECE_TEXT, &delta->text, NULL);
    }
    const struct tool_call *call = &calls[step - STEP_FIRST_CALL];
    return call->id[0] && yield(cursor, PIECE_CALL, &call->arguments, call);
}

bool pieces_next(struct piece_cursor *cursor) {
    while (cursor->step < STEP_FIRST_CALL + cursor->delta->calls.count) {
        if (take_step(cursor, cursor->step++)) {
            return true;
        }
    }
    return false;
}
