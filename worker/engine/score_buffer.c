#include "engine/score_buffer.h"

#include <math.h>

#include "base/memory.h"

bool score_buffer_add(struct score_buffer *buffer, const struct choice *choice, const float *scores,
                      int label_count, struct error *error) {
    if (!buffer->values) {
        const struct job *job = choice->rules->job;
        size_t bytes = (size_t)job->choice_count * label_count * sizeof *buffer->values;
        buffer->values = job->known_scores ? memory_copy(job->known_scores, bytes) : memory_new(bytes, 1);
    }
    for (int label = 0; label < label_count; label++) {
        if (!isfinite(scores[label])) {
            return error_set(error, ERROR_INTERNAL, "the model's score for text %d is not a number",
                             choice->index);
        }
        buffer->values[choice->index * label_count + label] = scores[label];
    }
    return true;
}

struct output score_buffer_output(const struct score_buffer *buffer, const struct job *job, int label_count) {
    struct output output = output_without_token(0);
    output.finish = FINISH_STOP;
    output.scores = (struct scores){buffer->values, job->choice_count, label_count};
    return output;
}
