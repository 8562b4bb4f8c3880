#include "job/job.h"

#include <string.h>
#include <xxhash.h>

#include "base/memory.h"
#include "grammar/grammar.h"

const struct sampling PLAIN_SAMPLING = {.top_p = 1, .repetition_penalty = 1, .top_logprobs = NO_LOGPROBS};

static bool contains(const struct tokens *tokens, int32_t token) {
    for (size_t i = 0; i < tokens->count; i++) {
        if (tokens->ids[i] == token) {
            return true;
        }
    }
    return false;
}

bool stopping_is_end(const struct stopping *stopping, int32_t token) {
    return contains(&stopping->end_tokens, token);
}

bool stopping_is_stop(const struct stopping *stopping, int32_t token) {
    return contains(&stopping->stop_tokens, token);
}

bool stopping_is_hidden(const struct stopping *stopping, int32_t token) {
    return contains(&stopping->hidden_tokens, token);
}

bool stopping_names(const struct stopping *stopping, int32_t token) {
    return contains(&stopping->named_tokens, token);
}

void bans_add_run(struct bans *bans, const int32_t *ids, size_t count, bool may_begin_in_prompt) {
    bans->runs = memory_grow(bans->runs, &bans->run_capacity, bans->run_count + 1, sizeof *bans->runs);
    struct banned_run *run = &bans->runs[bans->run_count++];
    *run = (struct banned_run){.may_begin_in_prompt = may_begin_in_prompt};
    tokens_append(&run->tokens, ids, count);
}

void bans_free(struct bans *bans) {
    for (size_t i = 0; i < bans->run_count; i++) {
        tokens_free(&bans->runs[i].tokens);
    }
    free(bans->runs);
    tokens_free(&bans->allowed);
    tokens_free(&bans->at_start);
    *bans = (struct bans){0};
}

void choice_progress_add(struct choice_progress *progress, const struct output *output) {
    if (output_has_token(output)) {
        tokens_push(&progress->tokens, output->token.token);
    }
    progress->prompt_bytes += output->prompt.text_length;
    progress->prompt_tokens += output->prompt.token_count;
    progress->finished = output->finish != FINISH_NONE;
}

size_t choice_progress_size(const struct choice_progress *progress) {
    return progress->prompt_bytes + progress->prompt_tokens + progress->tokens.count;
}

struct choice_progress *choice_progress_copy(const struct choice_progress *progress, int count,
                                             int capacity) {
    struct choice_progress *copy = memory_new(capacity, sizeof *copy);
    for (int i = 0; i < count; i++) {
        copy[i] = progress[i];
        copy[i].tokens = (struct tokens){0};
        tokens_append(&copy[i].tokens, progress[i].tokens.ids, progress[i].tokens.count);
    }
    return copy;
}

void choice_progress_free(struct choice_progress *progress, int count) {
    for (int i = 0; progress && i < count; i++) {
        tokens_free(&progress[i].tokens);
    }
    free(progress);
}

bool job_wants_prompt_logprobs(const struct job *job) {
    return job->report.views.by_id.is_wanted || job->report.views.echoed.is_wanted;
}

int job_input_tokens(const struct job *job) {
    size_t count = job->prompt.count;
    for (int i = 0; job->texts && i < job->choice_count; i++) {
        count += job->texts[i].tokens.count;
    }
    return (int)count;
}

struct digest job_input_digest(const struct job *job) {
    XXH128_hash_t hash = {0};
    for (int i = 0; i < (job->texts ? job->choice_count : 1); i++) {
        const struct tokens *tokens = job->texts ? &job->texts[i].tokens : &job->prompt;
        hash = XXH3_128bits_withSeed(tokens->ids, tokens->count * sizeof *tokens->ids, hash.low64);
    }
    struct digest digest = {0};
    memcpy(digest.bytes, &hash, sizeof hash);
    return digest;
}

void job_free(struct job *job) {
    if (!job) {
        return;
    }
    for (size_t i = 0; i < job->stopping.string_count; i++) {
        buffer_free(&job->stopping.strings[i]);
    }
    for (int i = 0; job->texts && i < job->choice_count; i++) {
        tokens_free(&job->texts[i].tokens);
        free(job->texts[i].hashes.items);
    }
    free(job->texts);
    tokens_free(&job->prompt);
    tokens_free(&job->stopping.end_tokens);
    tokens_free(&job->stopping.stop_tokens);
    tokens_free(&job->stopping.hidden_tokens);
    tokens_free(&job->stopping.named_tokens);
    bans_free(&job->bans);
    buffer_free(&job->report.text);
    free(job->report.text_offsets);
    buffer_free(&job->report.result);
    grammar_release(job->constraints.grammar);
    map_free(&job->constraints.tool_names, NULL);
    json_decref(job->constraints.parameters);
    buffer_free(&job->cache_salt);
    free(job->hashes.items);
    free(job->stopping.strings);
    free(job->biases);
    choice_progress_free(job->progress, job->choice_count);
    free(job);
}
