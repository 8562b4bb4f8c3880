#include "tokenizer/nfc.h"

#include <limits.h>
#include <sys/param.h>

#include "base/memory.h"
#include "tokenizer/unicode.h"

enum {
    LONGEST_DECOMPOSITION = 18
};

struct characters {
    int32_t *items;
    size_t count;
    size_t capacity;
};

/* Unicode never changes the normal forms of what it has assigned, so for these any utf8proc will do. */
uint8_t *nfc_new_bitmap(void) {
    uint8_t *bitmap = memory_new(UNICODE_END / CHAR_BIT, 1);
    for (size_t run = 0; run < UNICODE_RUN_COUNT; run++) {
        for (int32_t character = unicode_run_start(run);
             UNICODE_RUNS[run] & UNICODE_NORMALIZED && character < unicode_run_end(run); character++) {
            setbit(bitmap, character);
        }
    }
    return bitmap;
}

static bool is_normalized(const uint8_t *bitmap, int32_t character) {
    return isset(bitmap, character);
}

/* A segment has only characters that normal forms leave alone, or none of them. */
size_t nfc_segment_length(const uint8_t *bitmap, struct piece piece) {
    size_t length = 0;
    bool normalizes = is_normalized(bitmap, piece_next(piece, &length));
    for (size_t at = length; at < piece.length; length = at) {
        int32_t character = piece_next(piece, &at);
        if (character < 0x80 || is_normalized(bitmap, character) != normalizes) {
            break;
        }
    }
    return length;
}

static int combining_class(int32_t character) {
    return utf8proc_get_property(character)->combining_class;
}

/* A stable counting sort: utf8proc's own ordering takes quadratic time on a long run of marks. */
static void sort_marks(int32_t *marks, size_t count) {
    size_t starts[UINT8_MAX + 2] = {0};
    int32_t *unsorted = memory_copy(marks, count * sizeof *marks);
    for (size_t i = 0; i < count; i++) {
        starts[combining_class(unsorted[i]) + 1]++;
    }
    for (size_t i = 1; i < COUNT_OF(starts); i++) {
        starts[i] += starts[i - 1];
    }
    for (size_t i = 0; i < count; i++) {
        marks[starts[combining_class(unsorted[i])]++] = unsorted[i];
    }
    free(unsorted);
}

static void order_marks(struct characters *characters) {
    size_t start = 0;
    for (size_t end = 0; end <= characters->count; end++) {
        if (end == characters->count || combining_class(characters->items[end]) == 0) {
            if (end - start > 1) {
                sort_marks(characters->items + start, end - start);
            }
            start = end + 1;
        }
    }
}

void nfc_append_segment(struct buffer *out, const uint8_t *bitmap, struct piece segment, bool compatibility) {
    if (segment.length == 1 || !is_normalized(bitmap, piece_next(segment, &(size_t){0}))) {
        buffer_append(out, segment.text, segment.length);
        return;
    }
    utf8proc_option_t options = UTF8PROC_STABLE | UTF8PROC_COMPOSE | (compatibility ? UTF8PROC_COMPAT : 0);
    struct characters characters = {0};
    for (size_t at = 0; at < segment.length;) {
        characters.items = memory_grow(characters.items, &characters.capacity,
                                       characters.count + LONGEST_DECOMPOSITION + 1, sizeof(int32_t));
        characters.count +=
            utf8proc_decompose_char(piece_next(segment, &at), characters.items + characters.count,
                                    LONGEST_DECOMPOSITION, options, NULL);
    }
    order_marks(&characters);
    buffer_append(out, characters.items, utf8proc_reencode(characters.items, characters.count, options));
    free(characters.items);
}
