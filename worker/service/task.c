#include "service/task.h"

#include <string.h>

#include "base/memory.h"
#include "service/prompt_report.h"
#include "service/scoring.h"

const struct task TASKS[TASK_COUNT] = {
    [TASK_GENERATE] = {prepare_generation, SEQUENCES_SAMPLED},
    [TASK_SCORE] = {scoring_prepare, SEQUENCES_POOLED, scoring_accept, scoring_write_result},
    [TASK_TOKENIZE] = {prompt_report_prepare_tokens, SEQUENCES_NONE, .result = prompt_report_write_limit},
    [TASK_DETOKENIZE] = {prompt_report_prepare_text, SEQUENCES_NONE, .result = prompt_report_write_limit},
    [TASK_RENDER] = {prompt_report_prepare_render, SEQUENCES_NONE, .result = prompt_report_write_settings},
};

/* The engine checks the tokens themselves, as it replays them. */
static bool resolve_progress(struct job *job, const struct submission *submission, struct error *error) {
    if (submission->progress_count == 0) {
        return true;
    }
    int finished_count = 0;
    for (int i = 0; i < submission->progress_count; i++) {
        finished_count += submission->progress[i].finished;
    }
    if (submission->progress_count > job->choice_count || finished_count == job->choice_count) {
        return error_set(
            error, ERROR_MODEL_CHANGED,
            "the stream cannot be continued: it has %d choices, %d of them finished, and n is %d",
            submission->progress_count, finished_count, job->choice_count);
    }
    job->progress = choice_progress_copy(submission->progress, submission->progress_count, job->choice_count);
    return true;
}

bool task_prepare(struct request *request, const struct preparer *preparer,
                  const struct submission *submission, struct error *error) {
    struct sampling defaults = preparer->defaults.sampling;
    defaults.seed = submission->default_seed;
    if (!request_read(request, submission->body, &defaults, error)) {
        return false;
    }
    struct job *job = request->job;
    const struct task *task = &TASKS[request->task];
    job->priority = submission->priority;
    job->adapter = submission->adapter;
    if (!task->prepare(request, preparer, submission->published_ms, error)) {
        return false;
    }
    if (task->sequences == SEQUENCES_NONE) {
        task->result(&job->report.result, &(struct task_state){request->task, &preparer->info, job});
        job->report.result_format = TASK_INFO[request->task].result;
        job->choice_count = 1;
        job->report.views = (struct prompt_views){0};
    }
    return task->sequences == SEQUENCES_POOLED || resolve_progress(job, submission, error);
}

/* One input is always left to run, since a job ends with the output of its last. */
static void restore(struct task_state *state, struct job *job, const struct partial_results *saved) {
    int width = state->info->pooled_size;
    job->progress = memory_new(job->choice_count, sizeof *job->progress);
    size_t count = MIN(saved->count / width, (size_t)job->choice_count - 1);
    for (const struct partial_entry *row = saved->items; row < saved->items + count * width; row += width) {
        for (int i = 0; i < width && row->input >= 0 && row->input < job->choice_count; i++) {
            state->values[row->input * width + i] = row[i].value;
            job->progress[row->input].finished = true;
        }
    }
}

struct task_state task_begin(struct request *request, const struct model_info *info,
                             const struct partial_results *saved) {
    struct task_state state = {request->task, info};
    if (TASKS[request->task].sequences == SEQUENCES_POOLED) {
        state.input_count = request->job->choice_count;
        state.values = memory_new(state.input_count, info->pooled_size * sizeof *state.values);
        if (saved->count > 0) {
            restore(&state, request->job, saved);
        }
    }
    return state;
}

bool task_accept(struct task_state *state, const struct partial_result *output, struct error *error) {
    memcpy(state->values + output->input * output->count, output->values,
           output->count * sizeof *output->values);
    return TASKS[state->task].accept(output, error);
}
