#include "redis/redis_command.h"

#include <string.h>

void redis_command_add(struct redis_command *command, const char *text) {
    buffer_format(&command->arguments, "$%zu\r\n%s\r\n", strlen(text), text);
    command->count++;
}

void redis_command_format(struct redis_command *command, const char *format, ...) {
    struct buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vformat(&text, format, arguments);
    va_end(arguments);
    redis_command_add(command, buffer_text(&text));
    buffer_free(&text);
}

void redis_command_finish(struct redis_command *command, struct buffer *out) {
    buffer_format(out, "*%d\r\n", command->count);
    buffer_append(out, command->arguments.data, command->arguments.length);
    buffer_free(&command->arguments);
    command->count = 0;
}
