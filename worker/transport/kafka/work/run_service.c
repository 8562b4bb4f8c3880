/* A run's time in the service: going in, what comes out, and coming out early. */
#include "base/memory.h"
#include "transport/kafka/work/run.h"

enum {
    MAX_SHORT_TRIALS = 2
};

static void on_accepted(void *context, const struct job_terms *terms) {
    struct run *run = context;
    stream_accept(run->stream, terms);
    free(run->block_hashes);
    run->block_hashes = memory_copy(terms->block_hashes, terms->block_count * sizeof *terms->block_hashes);
    run->block_count = terms->block_count;
}

static void on_output(void *context, const struct output *output) {
    struct run *run = context;
    stream_add(run->stream, output);
    bool first = !run->has_run;
    run->has_run = true;
    if (output->last) {
        run_end(run);
    } else if (first && run->inherited) {
        stream_checkpoint(run->stream);
        run->trial = run->trial == TRIAL_RUNNING ? TRIAL_PASSED : TRIAL_NONE;
    } else if (stream_is_stalled(run->stream) || streams_are_backed_up(&run->shared->streams)) {
        run_withdraw(run);
    }
}

/* A job that scores starts again from its first text, so one text says little of the rest. It passes the
 * job's first trials, which spares the other jobs a long wait; later ones take the whole job, so that a fatal
 * text is found in the end. */
static void on_text_scored(void *context) {
    struct run *run = context;
    run->has_run = true;
    if (run->trial == TRIAL_RUNNING && stream_history(run->stream)->trials < MAX_SHORT_TRIALS) {
        stream_checkpoint(run->stream);
        run->trial = TRIAL_PASSED;
    }
}

static void on_error(void *context, const struct error *error) {
    struct run *run = context;
    stream_abort(run->stream, error);
    run_end(run);
}

void run_submit(struct run *run) {
    static const struct job_listener listener = {on_accepted, on_output, on_error, on_text_scored};
    const struct history *history = stream_history(run->stream);
    struct submission submission = {
        .body = run->request.value,
        .length = run->request.value_length,
        .published_ms = run->job.published_ms,
        .default_seed = forward_default_seed(&run->job),
        .priority = run->priority,
        .progress = history->choices,
        .progress_count = (int)history->choice_count,
    };
    struct error error;
    if (!stream_find_adapter(run->stream, &submission.adapter, &error)) {
        on_error(run, &error);
        return;
    }
    run->ticket = service_submit(run->shared->service, &submission, &listener, run);
    run->state = RUN_ACTIVE;
}

void run_withdraw(struct run *run) {
    if (run->state == RUN_ACTIVE) {
        service_withdraw(run->shared->service, run->ticket);
        run->ticket = 0;
        run->state = RUN_WAITING;
    }
}

void run_note_prompt(struct run *run) {
    if (!run->block_hashes || !run->has_run) {
        return;
    }
    routing_note_prompt(run->shared->routing, run->request.value, run->request.value_length, run->job.adapter,
                        run->block_hashes, run->block_count);
    free(run->block_hashes);
    run->block_hashes = NULL;
}
