/* The jobs of an input file, one at a time. */
#pragma once

#include "base/digest.h"
#include "producer-tools/batch/batch_settings.h"
#include "producer-tools/batch/line_info.h"

struct input_survey {
    struct digest digest; /* of the file's text */
    json_t *kept_names;   /* an object's keys */
    int64_t record_count;
    int64_t job_count;     /* the same, up to the limit */
    int64_t last_job_line; /* where the last of those begins */
    int64_t line_count;
    bool is_openai;
};

struct input;

/* Reads the whole file once, and refuses one in which no line can be a job. */
struct input *input_open(const struct batch_settings *settings, struct error *error);
void input_close(struct input *input);

const struct input_survey *input_survey(const struct input *input);

void input_rewind(struct input *input);

/* Moves to the next job, and gives its line; 0 after the last. Fails rather than give a line that has changed
 * since the file was opened. */
bool input_next(struct input *input, int64_t *line, struct error *error);

/* Adds that line's jobs to an empty list. `line_info` is filled for a bad line too. */
bool input_compose(struct input *input, struct line_jobs *jobs, struct line_info *line_info,
                   const char *run_name, struct error *error);

/* Fails if the file has other bytes than when it was opened, or could not be read. */
bool input_check(struct input *input, struct error *error);
