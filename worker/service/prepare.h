/* Steps in preparing a job, for the rows of service/task.h: the checks and defaults that need the model. */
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

/* Checks the request against the model, and completes its job. `published_ms` is the template's clock. */
typedef bool prepare_function(struct request *request, const struct preparer *preparer, int64_t published_ms,
                              struct error *error);

prepare_function prepare_prompt; /* only as far as its tokens */
prepare_function prepare_generation;

/* The most tokens that a sequence may have: it must fit both the context and the KV pool. */
int prepare_max_length(const struct model_info *info);

/* Fails with ERROR_CONTEXT_LENGTH_EXCEEDED. `limit` is the context or prepare_max_length, and the rest says
 * what the input has. */
bool prepare_refuse_length(struct error *error, const struct model_info *info, int limit, const char *format,
                           ...) __attribute__((format(printf, 4, 5)));

/* Whether the tokens of `field` are all in the vocabulary. */
bool prepare_check_tokens(const struct tokens *tokens, const char *field, int vocabulary_size,
                          struct error *error);

/* The same for every token id of the request. */
bool prepare_check_vocabulary(const struct request *request, int vocabulary_size, struct error *error);
