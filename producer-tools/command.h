/* The subcommands of `sluice`. */
#pragma once

#include "settings/common_settings.h"

struct invocation {
    struct options options;
    struct common_settings common;
};

struct command {
    const char *name;
    const char *usage;
    const char *summary;
    size_t max_arguments;
    struct option_table table; /* its own options, which it reads with options_value */
    bool takes_job_fields;
    /* Unless ERROR_NONE, the code of a run that did only part of its work. It alone then exits with 2. */
    enum error_code partial_failure;
    /* A failure with ERROR_NONE has been reported already. */
    bool (*run)(const struct invocation *invocation, struct error *error);
};

extern const struct command COMMAND_SEND;
extern const struct command COMMAND_TAIL;
extern const struct command COMMAND_BATCH;
extern const struct command COMMAND_BENCH;
extern const struct command COMMAND_CANCEL;
extern const struct command COMMAND_TOP;
extern const struct command COMMAND_MODELS;
extern const struct command COMMAND_GATEWAY;
