/* The options that sluice-worker and the sluice command have in common. */
#pragma once

#include "base/options.h"
#include "kafka/client.h"

/* Text that was not given, and has no default, is NULL. */
struct common_settings {
    struct kafka_settings kafka;
    struct option_list kafka_properties;
    const char *token_command;
    const char *token_file;
    const char *redis;
    int log_level;  /* enum log_level */
    int log_format; /* enum log_format */
};

struct option_table common_settings_table(struct common_settings *common);

/* After options_read: completes and checks `common`, sets the log level, and warns of unknown variables. */
bool common_settings_apply(struct common_settings *common, const struct program *program,
                           struct error *error);

/* Also if common_settings_apply has failed, or was not called. */
void common_settings_free(struct common_settings *common);

/* The names of the worker's other options. The programs share the config file and the environment, so the
 * command must know these to pass them over. */
extern const char *const WORKER_OPTION_NAMES[];
