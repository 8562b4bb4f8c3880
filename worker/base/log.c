#include "base/log.h"

#include <stdio.h>
#include <time.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/text.h"

static enum log_level least_level = LOG_LEVEL_INFO;

void log_set_level(enum log_level level) {
    least_level = level;
}

static void append_time(struct buffer *line) {
    int64_t now_ms = clock_unix_ms();
    time_t seconds = now_ms / 1000;
    struct tm parts;
    char text[32];
    strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &parts));
    buffer_format(line, "%s.%03dZ", text, (int)(now_ms % 1000));
}

void log_write(enum log_level level, const char *format, ...) {
    static const char *const names[] = {"debug", "info", "warning", "error"};
    if (level < least_level) {
        return;
    }
    struct buffer message = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vformat(&message, format, arguments);
    va_end(arguments);

    struct buffer line = {0};
    append_time(&line);
    buffer_format(&line, " %s: ", names[level]);
    text_append_printable(&line, message.data, message.length, false);
    buffer_append_text(&line, "\n");
    fputs(line.data, stderr);
    buffer_free(&line);
    buffer_free(&message);
}
