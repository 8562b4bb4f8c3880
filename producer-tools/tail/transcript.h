/* Shows many streams at once, on lines that begin with the stream's name. One stream is written as it comes;
 * the others' text is gathered and written in turns, so that lines are more than a token long. */
#pragma once

#include "base/buffer.h"
#include "base/map.h"
#include "producer-tools/shared/stream_text.h"

/* Zeroed but for `console`. */
struct transcript {
    struct console *console;
    struct buffer live_label; /* the label of the stream that is written as it comes; may be empty */
    struct chunk **chunks;    /* [chunk_count] gathered text, oldest first */
    size_t chunk_count;
    size_t chunk_capacity;
    struct map chunk_of_label;
    struct map in_reasoning; /* the labels of the streams that are in their reasoning */
    int64_t due_ms;          /* when the chunks are written */
};

void transcript_add(struct transcript *transcript, const struct stream_record *record);

/* Writes the gathered text if its turn has come. Call it often. */
void transcript_tick(struct transcript *transcript);

/* Writes what is left. */
void transcript_free(struct transcript *transcript);
