#include "job/job.h"

#include <stdlib.h>

const struct sampling PLAIN_SAMPLING = {.top_p = 1, .repetition_penalty = 1, .top_logprobs = NO_LOGPROBS};

void job_free(struct job *job) {
    if (!job) {
        return;
    }
    for (size_t i = 0; i < job->stopping.string_count; i++) {
        buffer_free(&job->stopping.strings[i]);
    }
    for (int i = 0; job->progress && i < job->choice_count; i++) {
        tokens_free(&job->progress[i].tokens);
    }
    tokens_free(&job->prompt);
    tokens_free(&job->stopping.end_tokens);
    tokens_free(&job->stopping.stop_tokens);
    tokens_free(&job->stopping.hidden_tokens);
    buffer_free(&job->cache_salt);
    free(job->hashes.items);
    free(job->stopping.strings);
    free(job->biases);
    free(job->progress);
    free(job);
}
