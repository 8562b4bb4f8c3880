/* What a worker does for each task of protocol/task_info.h. The engine, the service and the transports carry
 * a task's results without knowing which it is. */
#pragma once

#include "service/prepare.h"

/* What the engine runs for a job. */
enum task_sequences {
    SEQUENCES_NONE,
    /* One for each choice. engine/choice.h accepts its tokens, and before them the log-probabilities of its
     * prompt, if the job asks for those. */
    SEQUENCES_SAMPLED,
    SEQUENCES_POOLED, /* one for each of the job's `texts`, which gives a row of the model's head */
};

/* What a job's result is made from. */
struct task_state {
    enum job_task task;
    const struct model_info *info;
    const struct job *job; /* only with SEQUENCES_NONE; the engine owns others */
    float *values;         /* with SEQUENCES_POOLED, [input_count][info->pooled_size] to be freed */
    int input_count;
};

struct task {
    prepare_function *prepare;
    enum task_sequences sequences;
    /* With SEQUENCES_POOLED: fails the job unless it can use this output. */
    bool (*accept)(const struct partial_result *output, struct error *error);
    /* Appends the JSON of its result_format, if it has one. */
    void (*result)(struct buffer *out, const struct task_state *state);
};

extern const struct task TASKS[TASK_COUNT];

/* From a job's JSON to what the engine takes. On success `request->job` keeps every promise of job/job.h, but
 * lacks its grammar if the request's format has a source. Call request_free afterwards, on failure too. */
bool task_prepare(struct request *request, const struct preparer *preparer,
                  const struct submission *submission, struct error *error);

/* For a prepared request. Its inputs in `saved` become finished. */
struct task_state task_begin(struct request *request, const struct model_info *info,
                             const struct partial_results *saved);

/* Keeps the output, if the task accepts it. */
bool task_accept(struct task_state *state, const struct partial_result *output, struct error *error);
