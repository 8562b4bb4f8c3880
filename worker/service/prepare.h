/* From a job's JSON to what the engine takes. Every check that needs the model is here. */
#pragma once

#include "answer/tool_use.h"
#include "request/request.h"
#include "service/defaults.h"

/* None of it changes, so any thread may prepare jobs with it. What a worker's options or files can set
 * belongs in service/job_profile.c too. */
struct preparer {
    struct model_info info;
    const struct tokenizer *tokenizer;
    const struct chat_template *chat;
    struct defaults defaults;
    struct tool_use tool_use;
    bool force_think;
    int pinned_max_length; /* prepare_max_length of the worker whose profile this is; 0 in our own */
};

/* On success `request->job` keeps every promise of job/job.h, but lacks its grammar if the request's format
 * has a source. Call request_free afterwards, on failure too. */
bool prepare_job(struct request *request, const struct preparer *preparer,
                 const struct submission *submission, struct error *error);

/* The most tokens that a sequence may have: it must fit both the context and the KV pool. */
int prepare_max_length(const struct model_info *info);

/* Fails with ERROR_CONTEXT_LENGTH_EXCEEDED. `limit` is the context or prepare_max_length, and the rest says
 * what the input has. */
bool prepare_refuse_length(struct error *error, const struct model_info *info, int limit, const char *format,
                           ...) __attribute__((format(printf, 4, 5)));

/* Whether the tokens of `field` are all in the vocabulary. */
bool prepare_check_tokens(const struct tokens *tokens, const char *field, int vocabulary_size,
                          struct error *error);
