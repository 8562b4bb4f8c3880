#include "http/rendering.h"

#include "base/memory.h"
#include "http/dialect.h"

void rendering_begin(struct rendering *rendering, const struct dialect *dialect, struct inquiry *inquiry,
                     const char *id, int64_t created_s, const char *model) {
    *rendering = (struct rendering){
        .include_usage = inquiry->include_usage,
        .id = memory_copy_text(id),
        .model = memory_copy_text(model ? model : ""),
        .echoed = inquiry->echoed,
        .respelt_tools = json_incref(inquiry->respelt_tools),
        .outcome.warnings = inquiry->warnings ? json_copy(inquiry->warnings) : json_array(),
        .own_warning_count = json_array_size(inquiry->warnings),
    };
    inquiry->echoed = (struct buffer){0};
    rendering->head = (struct reply_head){dialect->kind, rendering->id, created_s, rendering->model,
                                          inquiry->with_token_ids};
    rendering->response =
        (struct response){&rendering->head, buffer_text(&rendering->echoed), rendering->respelt_tools};
    rendering->message =
        (struct anthropic_message){&rendering->head, inquiry->max_tokens, inquiry->omits_thinking};
}

void rendering_add_outcome(struct rendering *rendering, const struct outcome *outcome) {
    struct outcome *sum = &rendering->outcome;
    sum->usage.prompt_tokens += outcome->usage.prompt_tokens;
    sum->usage.completion_tokens += outcome->usage.completion_tokens;
    sum->usage.cached_tokens += outcome->usage.cached_tokens;
    sum->is_inexact |= outcome->is_inexact;
    /* The jobs of one request have much the same warnings, so the longest list stands for all. */
    size_t own_count = rendering->own_warning_count;
    if (own_count + json_array_size(outcome->warnings) > json_array_size(sum->warnings)) {
        while (json_array_size(sum->warnings) > own_count) {
            json_array_remove(sum->warnings, own_count);
        }
        json_array_extend(sum->warnings, outcome->warnings);
    }
}

const struct delta *rendering_answer(const struct rendering *rendering, size_t choice) {
    static const struct delta none = {.finish = FINISH_CANCELLED};
    return choice < rendering->reply.choice_count ? &rendering->reply.choices[choice].gathered : &none;
}

void rendering_free(struct rendering *rendering) {
    reply_free(&rendering->reply);
    response_free(&rendering->response);
    anthropic_free(&rendering->message);
    json_decref(rendering->respelt_tools);
    json_decref(rendering->outcome.warnings);
    buffer_free(&rendering->echoed);
    free(rendering->id);
    free(rendering->model);
}
