/* What a job may ask for in its `task`, as far as both programs must know: the names on the wire.
 * worker/service/task.h has what a worker does for each. */
#pragma once

#include "protocol/json_slice.h"

enum job_task {
    TASK_GENERATE,
    TASK_SCORE,
    TASK_TOKENIZE,
    TASK_DETOKENIZE,
    TASK_RENDER,
    TASK_COUNT
};

/* Which of a job's fields a task reads. */
enum task_input {
    INPUT_PROMPT,     /* messages or a prompt, and all that goes with generating from it */
    INPUT_ANY_PROMPT, /* the same, but it may be empty, or longer than the context */
    INPUT_TEXTS,
    INPUT_TOKEN_IDS,
};

/* A result is one JSON value on a job's last record. */
struct result_format {
    const char *member; /* of records and replies */
    json_type type;
    const char *object; /* what a reply with it calls itself */
    bool is_computed;   /* by the model, so that it counts as the job's first token */
};

struct task_info {
    const char *name;
    enum task_input input;
    const struct result_format *result; /* NULL if the answer is tokens */
    const char *route;    /* its one HTTP route, or NULL. As a batch line's `url`, it names the task */
    const char *activity; /* with INPUT_TEXTS, for error messages */
};

extern const struct task_info TASK_INFO[TASK_COUNT];

#define SCORE_ROUTE "/v1/score/evaluation"

/* Both are TASK_COUNT for a value that names none. */
enum job_task task_info_find_name(const struct json_slice *name);
enum job_task task_info_find_route(const struct json_slice *url);
