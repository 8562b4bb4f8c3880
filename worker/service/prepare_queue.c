#include "service/prepare_queue.h"

#include <stdatomic.h>
#include <string.h>

#include "base/background.h"
#include "base/memory.h"
#include "service/job_profile.h"
#include "service/prepare_constraints.h"

struct prepare_queue {
    struct prepare_queue_settings settings;
    struct background *preparing[PRIORITY_COUNT];
    struct background *compiling[PRIORITY_COUNT];
    struct profile_cache *profiles;
    struct grammar_cache *grammars;
};

struct preparation {
    const struct prepare_queue *queue;
    uint64_t handle;
    atomic_bool withdrawn;
    struct submission submission; /* points to the copies below */
    struct choice_progress *progress;
    struct partial_results partial_results;
    struct cached_profile *profile; /* NULL for the worker's own */

    const struct preparer *preparer;
    bool prepared;
    struct request request;
    struct error error;
};

struct prepare_queue *prepare_queue_new(struct event_base *loop,
                                        const struct prepare_queue_settings *settings) {
    const struct preparer *preparer = settings->preparer;
    struct prepare_queue *queue = memory_new(1, sizeof *queue);
    queue->settings = *settings;
    for (enum priority priority = 0; priority < PRIORITY_COUNT; priority++) {
        queue->preparing[priority] = background_new(loop, "prepare");
        queue->compiling[priority] = background_new(loop, "grammars");
    }
    queue->profiles = profile_cache_new(preparer);
    queue->grammars = grammar_cache_new(preparer->tokenizer, preparer->info.config.vocabulary_size);
    return queue;
}

void prepare_queue_stop(struct prepare_queue *queue) {
    for (enum priority priority = 0; priority < PRIORITY_COUNT; priority++) {
        background_free(queue->preparing[priority]);
        background_free(queue->compiling[priority]);
    }
}

void prepare_queue_free(struct prepare_queue *queue) {
    grammar_cache_free(queue->grammars);
    profile_cache_free(queue->profiles);
    free(queue);
}

static void prepare(void *task) {
    struct preparation *preparation = task;
    const struct prepare_queue *queue = preparation->queue;
    struct request *request = &preparation->request;
    if (preparation->withdrawn) {
        return;
    }
    preparation->preparer = preparation->profile
                                ? cached_profile_preparer(preparation->profile, &preparation->error)
                                : queue->settings.preparer;
    preparation->prepared =
        preparation->preparer &&
        task_prepare(request, preparation->preparer, &preparation->submission, &preparation->error);
    if (preparation->prepared) {
        if (TASKS[request->task].sequences != SEQUENCES_NONE) {
            engine_hash_prompt(queue->settings.engine, request->job);
        }
        const json_t *source = request->format.source;
        request->job->constraints.grammar = source ? grammar_find(queue->grammars, source) : NULL;
    }
}

static void compile_grammar(void *task) {
    struct preparation *preparation = task;
    const struct prepare_queue *queue = preparation->queue;
    if (!preparation->withdrawn) {
        preparation->prepared = constraints_compile_grammar(&preparation->request, preparation->preparer,
                                                            queue->grammars, &preparation->error);
    }
}

static bool lacks_grammar(const struct preparation *preparation) {
    const struct request *request = &preparation->request;
    return preparation->prepared && request->format.source && !request->job->constraints.grammar;
}

static void free_preparation(struct preparation *preparation) {
    request_free(&preparation->request);
    choice_progress_free(preparation->progress, preparation->submission.progress_count);
    profile_cache_release(preparation->queue->profiles, preparation->profile);
    partial_results_free(&preparation->partial_results);
    job_body_free(preparation->submission.body);
    free(preparation);
}

/* The worker that a job is pinned to accepted it, so the fault is not the job's. */
static void refuse(struct preparation *preparation) {
    const struct prepare_queue_settings *settings = &preparation->queue->settings;
    struct error *error = &preparation->error;
    if (preparation->profile) {
        error_prefix(error, "this worker cannot run the job with the settings that it began with");
        error->code = ERROR_MODEL_CHANGED;
    }
    settings->on_refused(settings->context, preparation->handle, error);
}

static void finish(void *task, bool abandoned) {
    struct preparation *preparation = task;
    const struct prepare_queue_settings *settings = &preparation->queue->settings;
    if (abandoned || preparation->withdrawn) {
        free_preparation(preparation);
    } else if (lacks_grammar(preparation)) {
        background_submit(preparation->queue->compiling[preparation->submission.priority], compile_grammar,
                          finish, preparation);
    } else if (preparation->prepared) {
        struct request *request = &preparation->request;
        settings->on_prepared(settings->context, preparation->handle, request,
                              task_begin(request, &settings->preparer->info, &preparation->partial_results));
        free_preparation(preparation);
    } else {
        refuse(preparation);
        free_preparation(preparation);
    }
}

struct preparation *prepare_queue_add(struct prepare_queue *queue, uint64_t handle,
                                      const struct submission *submission) {
    int choice_count = submission->progress_count;
    struct preparation *preparation = memory_new(1, sizeof *preparation);
    preparation->queue = queue;
    preparation->handle = handle;
    preparation->progress = choice_progress_copy(submission->progress, choice_count, choice_count);
    preparation->submission = *submission;
    preparation->submission.body = job_body_share(submission->body);
    preparation->submission.progress = preparation->progress;
    preparation->partial_results = partial_results_copy(submission->partial_results);
    preparation->submission.partial_results = NULL;
    preparation->submission.profile = NULL;
    if (submission->profile && strcmp(submission->profile, queue->settings.profile) != 0) {
        preparation->profile = profile_cache_acquire(queue->profiles, submission->profile);
    }
    background_submit(queue->preparing[submission->priority], prepare, finish, preparation);
    return preparation;
}

void preparation_withdraw(struct preparation *preparation) {
    preparation->withdrawn = true;
}
