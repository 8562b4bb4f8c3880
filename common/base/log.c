#include "base/log.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/text.h"

static _Atomic enum log_level least_level = LOG_LEVEL_INFO;
static enum log_format line_format = LOG_FORMAT_TEXT;

void log_set_level(enum log_level level) {
    least_level = level;
}

void log_set_format(enum log_format format) {
    line_format = format;
}

static void append_time(struct buffer *line) {
    int64_t now_ms = clock_unix_ms();
    time_t seconds = now_ms / 1000;
    struct tm parts;
    char text[32];
    strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &parts));
    buffer_format(line, "%s.%03dZ", text, (int)(now_ms % 1000));
}

static void append_json(struct buffer *line, const char *time, const char *level, const char *message) {
    json_t *object = json_pack("{s:s, s:s, s:s}", "time", time, "level", level, "message", message);
    char *text = json_dumps(object, JSON_COMPACT);
    buffer_format(line, "%s\n", text);
    free(text);
    json_decref(object);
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

    struct buffer time = {0};
    struct buffer shown = {0};
    struct buffer line = {0};
    append_time(&time);
    text_append_printable(&shown, message.data, message.length, false);
    if (line_format == LOG_FORMAT_JSON) {
        append_json(&line, time.data, names[level], buffer_text(&shown));
    } else {
        buffer_format(&line, "%s %s: %s\n", time.data, names[level], buffer_text(&shown));
    }
    fputs(line.data, stderr);
    buffer_free(&line);
    buffer_free(&shown);
    buffer_free(&time);
    buffer_free(&message);
}
