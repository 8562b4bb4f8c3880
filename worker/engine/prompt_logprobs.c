#include "engine/prompt_logprobs.h"

#include <float.h>
#include <math.h>

#include "base/memory.h"

struct sample_row prompt_logprobs_row(const struct choice *choice, int position,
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

struct output prompt_logprobs_accept(struct choice *choice, struct sample_result *result) {
    int32_t token = choice->sequence.tokens.ids[++choice->sequence.scored];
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
        .text_offset = report->text_offsets ? report->text_offsets[choice->sequence.scored] : 0,
    };
    return output;
}
