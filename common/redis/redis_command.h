/* A Redis command, built an argument at a time. A zeroed one is empty. */
#pragma once

#include "base/buffer.h"

struct redis_command {
    struct buffer arguments; /* as the protocol writes them */
    int count;
};

/* Each adds exactly one argument, whatever is in it. */
void redis_command_add(struct redis_command *command, const char *text);
void redis_command_format(struct redis_command *command, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Appends the command as it is sent, and leaves it empty. */
void redis_command_finish(struct redis_command *command, struct buffer *out);
