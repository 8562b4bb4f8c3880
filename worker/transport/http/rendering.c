#include "transport/http/rendering.h"

#include "base/memory.h"
#include "transport/http/dialect.h"

void rendering_begin(struct rendering *rendering, const struct dialect *dialect, struct inquiry *inquiry,
                     const char *id, int64_t created_s, const char *model) {
    *rendering = (struct rendering){
        .include_usage = inquiry->include_usage,
        .id = memory_copy_text(id),
        .model = memory_copy_text(model ? model : ""),
        .echoed = inquiry->echoed,
    };
    inquiry->echoed = (struct buffer){0};
    rendering->head = (struct reply_head){dialect->kind, rendering->id, created_s, rendering->model,
                                          inquiry->with_token_ids};
    rendering->response = (struct response){&rendering->head, buffer_text(&rendering->echoed)};
}

void rendering_add_outcome(struct rendering *rendering, const struct outcome *outcome) {
    struct outcome *sum = &rendering->outcome;
    sum->usage.prompt_tokens += outcome->usage.prompt_tokens;
    sum->usage.completion_tokens += outcome->usage.completion_tokens;
    sum->usage.cached_tokens += outcome->usage.cached_tokens;
    sum->is_inexact |= outcome->is_inexact;
    if (json_array_size(outcome->warnings) > json_array_size(sum->warnings)) {
        json_decref(sum->warnings);
        sum->warnings = json_incref(outcome->warnings);
    }
}

void rendering_free(struct rendering *rendering) {
    reply_free(&rendering->reply);
    response_free(&rendering->response);
    json_decref(rendering->outcome.warnings);
    buffer_free(&rendering->echoed);
    free(rendering->id);
    free(rendering->model);
}
