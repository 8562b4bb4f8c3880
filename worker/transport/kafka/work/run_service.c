/* A run's time in the service: going in, what comes out, and coming out early. */
#include "base/clock.h"
#include "base/memory.h"
#include "transport/kafka/work/run.h"

enum {
    MAX_SHORT_ISOLATIONS = 2,
    PROFILE_WAIT_MS = 10000, /* it is in the registry's topic, which we may still be reading */
};

/* A job that has delivered nothing starts again on this worker's model. */
static void on_error(void *context, const struct error *error) {
    struct run *run = context;
    run_withdraw(run);
    if (error->code == ERROR_MODEL_CHANGED && stream_restart(run->stream)) {
        watch_schedule(run->shared->advance_timer, 0);
    } else {
        stream_abort(run->stream, error);
        run_end(run);
    }
}

static void on_accepted(void *context, const struct job_info *info) {
    struct run *run = context;
    struct error error;
    if (!stream_accept(run->stream, info, &run->request, &error)) {
        on_error(run, &error);
        return;
    }
    free(run->block_hashes);
    run->block_hashes = memory_copy(info->block_hashes, info->block_count * sizeof *info->block_hashes);
    run->block_count = info->block_count;
}

static void on_output(void *context, const struct output *output) {
    struct run *run = context;
    stream_add(run->stream, output);
    run->has_run = true;
    struct error error;
    if (output->last) {
        run_end(run);
    } else if (!stream_check_size(run->stream, &error)) {
        on_error(run, &error);
    } else if (run->inherited && !run->has_survived && stream_has_survived(run->stream)) {
        run->has_survived = true;
        stream_note_alive(run->stream);
        run->isolation = run->isolation == ISOLATION_RUNNING ? ISOLATION_PASSED : ISOLATION_NONE;
    } else if (stream_is_stalled(run->stream) || streams_are_backed_up(&run->shared->streams) ||
               (run->isolation == ISOLATION_NONE && stream_lacks_memory(run->stream))) {
        run_withdraw(run);
    }
}

/* For a scoring job, one scored text passes the first isolations, so that other jobs do not wait long. Later
 * isolations run the whole job, so that a poison text is found in the end. */
static void on_text_scored(void *context, int text, const struct scores *scores) {
    struct run *run = context;
    stream_add_scores(run->stream, text, scores);
    run->has_run = true;
    if (run->isolation == ISOLATION_RUNNING &&
        stream_history(run->stream)->isolations < MAX_SHORT_ISOLATIONS) {
        stream_note_alive(run->stream);
        run->isolation = ISOLATION_PASSED;
    }
}

/* A job whose pinned profile is gone runs with this worker's, provided that the prompt comes out the same. */
static bool find_profile(const struct run *run, const char **profile) {
    const char *digest = stream_foreign_profile(run->stream);
    *profile = digest ? registry_find_profile(run->shared->streams.registry, digest) : NULL;
    if (digest && !*profile && clock_monotonic_ms() - run->opened_ms >= PROFILE_WAIT_MS) {
        stream_note_inexact(run->stream);
        return true;
    }
    return !digest || *profile;
}

void run_submit(struct run *run) {
    static const struct job_callbacks listener = {on_accepted, on_output, on_error, on_text_scored};
    const struct history *history = stream_history(run->stream);
    struct submission submission = {
        .body = run->request.value,
        .length = run->request.value_length,
        .published_ms = run->job.published_ms,
        .waited_ms = MAX(producer_now_ms(run->shared->streams.link->producer) - run->job.published_ms, 0),
        .default_seed = forward_default_seed(&run->job),
        .priority = run->priority,
        .scores = &history->scores,
        .progress = history->choices,
        .progress_count = (int)history->choice_count,
    };
    struct error error;
    if (!stream_match_model(run->stream, &submission.adapter, &error)) {
        on_error(run, &error);
    } else if (!run->lacks_body && find_profile(run, &submission.profile)) {
        run->handle = service_submit(run->shared->service, &submission, &listener, run);
        run->state = RUN_ACTIVE;
    }
}

void run_withdraw(struct run *run) {
    if (run->state == RUN_ACTIVE) {
        service_withdraw(run->shared->service, run->handle);
        run->handle = 0;
        run->state = RUN_WAITING;
    }
}

void run_note_prompt(struct run *run) {
    if (!run->block_hashes || !run->has_run || run->lacks_body) {
        return;
    }
    routing_note_prompt(run->shared->routing, run->request.value, run->request.value_length, run->job.adapter,
                        run->block_hashes, run->block_count);
    free(run->block_hashes);
    run->block_hashes = NULL;
}
