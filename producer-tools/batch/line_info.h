/* What a line of the input becomes: its jobs, and what its row needs besides their answers. */
#pragma once

#include "http/endpoints/endpoint.h"

struct line_info {
    int64_t line;
    char *id;       /* as JSON, or NULL */
    char *metadata; /* as JSON, or NULL */
    char *kept;     /* the kept columns, as a JSON object, or NULL */
    bool is_chat;
    bool has_format; /* the answer is held to a grammar */

    /* Both are NULL for a line that is published as it is. */
    const struct endpoint *endpoint;
    struct responder *responder;
};

/* As responder_begin. The response's id is `run_name` and the line's number. */
void line_info_begin_responder(struct responder *responder, const struct line_info *line_info,
                               const struct endpoint *endpoint, struct parsed_request *parsed_request,
                               const char *run_name);

/* What it holds of its line, which may be much. */
size_t line_info_bytes(const struct line_info *line_info);

void line_info_free(struct line_info *line_info);

/* A line has one job, or one for each of a list of prompts. A zeroed list is empty. */
struct line_jobs {
    struct buffer *members; /* [count] as bulk_client_publish takes them */
    size_t count;
    size_t capacity;
};

/* Returns the new job's members, which are empty. */
struct buffer *line_jobs_add(struct line_jobs *jobs);
void line_jobs_free(struct line_jobs *jobs);

/* The number that the bulk client knows a job by. That of a line's first job is the line. */
int64_t job_number(int64_t line, size_t place);
int64_t job_number_line(int64_t number);
size_t job_number_place(int64_t number);
