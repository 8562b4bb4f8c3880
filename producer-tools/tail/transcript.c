#include "producer-tools/tail/transcript.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "protocol/tool_calls.h"

enum {
    TURN_MS = 500
};

struct chunk {
    struct buffer label;
    struct buffer text;
    bool closed; /* its choice has finished */
};

static void write_chunk(struct transcript *transcript, const struct chunk *chunk) {
    struct console *console = transcript->console;
    if (strcmp(buffer_text(&transcript->live_label), chunk->label.data) != 0) {
        console_end_line(console);
    }
    for (size_t at = 0; at < chunk->text.length;) {
        const char *line = chunk->text.data + at;
        const char *line_end = memchr(line, '\n', chunk->text.length - at);
        size_t length = line_end ? (size_t)(line_end + 1 - line) : chunk->text.length - at;
        if (!console->in_line) {
            console_write_text(console, chunk->label.data);
        }
        console_write(console, line, length);
        at += length;
    }
    buffer_truncate(&transcript->live_label, 0);
    if (chunk->closed) {
        console_end_line(console);
    } else {
        buffer_append_text(&transcript->live_label, chunk->label.data);
    }
}

static void chunk_free(void *argument) {
    struct chunk *chunk = argument;
    buffer_free(&chunk->label);
    buffer_free(&chunk->text);
    free(chunk);
}

static void write_gathered(struct transcript *transcript) {
    for (size_t i = 0; i < transcript->chunk_count; i++) {
        write_chunk(transcript, transcript->chunks[i]);
    }
    transcript->chunk_count = 0;
    map_free(&transcript->chunk_of_label, chunk_free);
}

/* Takes ownership of the chunk. */
static void gather(struct transcript *transcript, struct chunk *chunk) {
    const struct buffer *label = &chunk->label;
    struct chunk *earlier = map_get(&transcript->chunk_of_label, label->data, label->length);
    if (earlier) {
        buffer_append(&earlier->text, chunk->text.data, chunk->text.length);
        earlier->closed = chunk->closed;
        chunk_free(chunk);
        return;
    }
    if (transcript->chunk_count == 0) {
        transcript->due_ms = clock_monotonic_ms() + TURN_MS;
    }
    transcript->chunks = memory_grow(transcript->chunks, &transcript->chunk_capacity,
                                     transcript->chunk_count + 1, sizeof chunk);
    transcript->chunks[transcript->chunk_count++] = chunk;
    map_put(&transcript->chunk_of_label, label->data, label->length, chunk);
}

static void append_label(struct buffer *out, const struct stream_record *record) {
    char *name = memory_format("%s %s", record->id, record->origin);
    buffer_append_text(out, "[");
    text_append_printable(out, name, strlen(name), false);
    if (record->index > 0) {
        buffer_format(out, " #%" PRId64, record->index);
    }
    buffer_append_text(out, "] ");
    free(name);
}

/* Puts the markers back round the reasoning. */
static void append_reasoning(struct transcript *transcript, struct chunk *chunk,
                             const struct stream_record *record) {
    const struct buffer *label = &chunk->label;
    if (record->reasoning) {
        bool was_thinking = map_get(&transcript->in_reasoning, label->data, label->length) != NULL;
        buffer_append_text(&chunk->text, was_thinking ? "" : "<think>");
        buffer_append(&chunk->text, record->reasoning, record->reasoning_length);
        map_put(&transcript->in_reasoning, label->data, label->length, transcript);
    }
    bool is_over = record->text_length > 0 || json_object_get(record->root, "tool_calls") || chunk->closed;
    if (is_over && map_remove(&transcript->in_reasoning, label->data, label->length)) {
        buffer_append_text(&chunk->text, "</think>");
    }
}

static void append_calls(struct buffer *out, const struct stream_record *record) {
    struct tool_calls calls = {0};
    tool_calls_read(&calls, record->root);
    for (size_t i = 0; i < calls.count; i++) {
        const struct tool_call *call = &calls.items[i];
        if (call->id[0]) {
            buffer_format(out, "<call %s>", buffer_text(&call->name));
        }
        buffer_append(out, buffer_text(&call->arguments), call->arguments.length);
    }
    tool_calls_free(&calls);
}

/* What the record tells besides text, in angle brackets. */
static void append_remarks(struct buffer *out, const struct stream_record *record) {
    struct buffer remarks = {0};
    if (json_is_true(json_object_get(record->root, "resumed"))) {
        buffer_format(&remarks, "<resumed, attempt %" PRId64 ">", record->attempt);
    }
    size_t index;
    json_t *warning;
    json_array_foreach (json_object_get(record->root, "warnings"), index, warning) {
        if (json_is_string(warning)) {
            buffer_format(&remarks, " <warning: %s>", json_string_value(warning));
        }
    }
    if (json_is_false(json_object_get(record->root, "exact"))) {
        buffer_append_text(&remarks, " <not exact>");
    }
    if (record->finish_reason || record->done) {
        buffer_append_text(&remarks, " <");
        if (!stream_text_append_error(&remarks, record)) {
            buffer_append_text(&remarks, record->finish_reason ? record->finish_reason : "done");
        }
        buffer_append_text(&remarks, ">");
    }
    text_append_printable(out, remarks.data, remarks.length, false);
    buffer_free(&remarks);
}

void transcript_add(struct transcript *transcript, const struct stream_record *record) {
    struct chunk *chunk = memory_new(1, sizeof *chunk);
    append_label(&chunk->label, record);
    chunk->closed = record->finish_reason || record->done;
    append_reasoning(transcript, chunk, record);
    buffer_append(&chunk->text, record->text, record->text_length);
    append_calls(&chunk->text, record);
    append_remarks(&chunk->text, record);

    bool is_idle = transcript->live_label.length == 0 && transcript->chunk_count == 0;
    if (is_idle || strcmp(buffer_text(&transcript->live_label), chunk->label.data) == 0) {
        write_chunk(transcript, chunk);
        chunk_free(chunk);
    } else {
        gather(transcript, chunk);
    }
}

void transcript_tick(struct transcript *transcript) {
    if (transcript->chunk_count > 0 && clock_monotonic_ms() >= transcript->due_ms) {
        write_gathered(transcript);
    }
}

void transcript_free(struct transcript *transcript) {
    write_gathered(transcript);
    console_end_line(transcript->console);
    buffer_free(&transcript->live_label);
    map_free(&transcript->in_reasoning, NULL);
    free(transcript->chunks);
}
