#include "protocol/task_info.h"

static const struct result_format SCORES = {"scores", JSON_ARRAY, "score.evaluation", .is_computed = true};
static const struct result_format SETTINGS = {"settings", JSON_OBJECT, "prompt"};

const struct task_info TASK_INFO[TASK_COUNT] = {
    [TASK_GENERATE] = {"generate", INPUT_PROMPT},
    [TASK_SCORE] = {"score", INPUT_TEXTS, &SCORES, SCORE_ROUTE, "scoring"},
    [TASK_TOKENIZE] = {"tokenize", INPUT_ANY_PROMPT, &SETTINGS},
    [TASK_DETOKENIZE] = {"detokenize", INPUT_TOKEN_IDS, &SETTINGS},
    [TASK_RENDER] = {"render", INPUT_PROMPT, &SETTINGS},
};

enum job_task task_info_find_name(const struct json_slice *name) {
    enum job_task task = 0;
    while (task < TASK_COUNT && !json_slice_is_word(name, TASK_INFO[task].name)) {
        task++;
    }
    return task;
}

enum job_task task_info_find_route(const struct json_slice *url) {
    enum job_task task = 0;
    while (task < TASK_COUNT && !(TASK_INFO[task].route && json_slice_is_word(url, TASK_INFO[task].route))) {
        task++;
    }
    return task;
}
