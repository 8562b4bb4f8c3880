#include "engine/stop_strings.h"

#include <assert.h>
#include <string.h>

#include "base/memory.h"

/* Knuth, Morris and Pratt's step: how much of `string` is matched after one more byte. */
static size_t advance(const struct buffer *string, const uint16_t *borders, size_t matched, char byte) {
    while (matched > 0 && string->data[matched] != byte) {
        matched = borders[matched];
    }
    return string->data[matched] == byte ? matched + 1 : 0;
}

void stop_strings_init(struct stop_strings *strings, const struct stopping *stopping, size_t first,
                       size_t end) {
    *strings = (struct stop_strings){
        .items = first < end ? &stopping->strings[first] : NULL,
        .count = end - first,
        .include_string = stopping->include_string,
        .borders = memory_new(end - first, sizeof *strings->borders),
    };
    for (size_t i = 0; i < strings->count; i++) {
        const struct buffer *string = &strings->items[i];
        assert(string->length <= UINT16_MAX);
        uint16_t *borders = memory_new(string->length + 1, sizeof *borders);
        for (size_t at = 1; at < string->length; at++) {
            borders[at + 1] = (uint16_t)advance(string, borders, borders[at], string->data[at]);
        }
        strings->borders[i] = borders;
    }
}

void stop_strings_free(struct stop_strings *strings) {
    for (size_t i = 0; i < strings->count; i++) {
        free(strings->borders[i]);
    }
    free(strings->borders);
}

void stop_search_init(struct stop_search *search, const struct stop_strings *strings) {
    *search = (struct stop_search){
        .strings = strings,
        .matched = memory_new(strings->count, sizeof *search->matched),
        .held = "",
    };
}

void stop_search_free(struct stop_search *search) {
    free(search->matched);
}

/* Returns the longest string that `byte` completes, or NULL. */
static const struct buffer *feed_byte(struct stop_search *search, char byte) {
    const struct stop_strings *strings = search->strings;
    const struct buffer *match = NULL;
    for (size_t i = 0; i < strings->count; i++) {
        const struct buffer *string = &strings->items[i];
        const uint16_t *borders = strings->borders[i];
        search->matched[i] = advance(string, borders, search->matched[i], byte);
        if (search->matched[i] == string->length) {
            search->matched[i] = borders[string->length];
            if (!match || string->length > match->length) {
                match = string;
            }
        }
    }
    return match;
}

static void hold_longest_partial_match(struct stop_search *search) {
    const struct stop_strings *strings = search->strings;
    search->held_length = 0;
    for (size_t i = 0; i < strings->count; i++) {
        if (search->matched[i] > search->held_length) {
            search->held = strings->items[i].data;
            search->held_length = search->matched[i];
        }
    }
}

const struct buffer *stop_search_feed(struct stop_search *search, struct buffer *out,
                                      const struct buffer *piece, bool armed) {
    const struct buffer *match = NULL;
    size_t used = 0;
    while (used < piece->length && !match) {
        const struct buffer *completed = feed_byte(search, piece->data[used++]);
        match = armed ? completed : NULL;
    }
    if (search->strings->include_string) {
        /* A match would be sent anyway, so there is nothing to hold back. */
        buffer_append(out, buffer_text(piece), used);
        return match;
    }

    const char *earlier = search->held;
    size_t earlier_length = search->held_length;
    hold_longest_partial_match(search);
    size_t settled = earlier_length + used - (match ? match->length : search->held_length);
    size_t from_earlier = MIN(settled, earlier_length);
    buffer_append(out, earlier, from_earlier);
    buffer_append(out, buffer_text(piece), settled - from_earlier);
    return match;
}

void stop_search_finish(struct stop_search *search, struct buffer *out) {
    buffer_append(out, search->held, search->held_length);
    search->held_length = 0;
    memset(search->matched, 0, search->strings->count * sizeof *search->matched);
}
