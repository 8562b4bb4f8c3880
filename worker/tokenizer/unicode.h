/* What the `tokenizers` library knows of each code point. The system's libraries have other versions of
 * Unicode, and so would give other tokens. The library's own parts differ too: its patterns have Unicode 16,
 * and its normalizers Unicode 9. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <utf8proc.h>

enum {
    UNICODE_END = 0x110000,

    /* A code point's traits: */
    UNICODE_CATEGORY = 0x1F,   /* the bits of its general category, as a utf8proc_category_t */
    UNICODE_IN_WORDS = 0x20,   /* a word character: no single_word token may be next to it */
    UNICODE_NORMALIZED = 0x40, /* without this, normal forms neither change it nor reach across it */
};

/* Ascending. Each is the first code point of a run, and in the lowest byte the traits of them all. */
extern const uint32_t UNICODE_RUNS[];
extern const size_t UNICODE_RUN_COUNT;

static inline int32_t unicode_run_start(size_t run) {
    return (int32_t)(UNICODE_RUNS[run] >> 8);
}

static inline int32_t unicode_run_end(size_t run) {
    return run + 1 < UNICODE_RUN_COUNT ? unicode_run_start(run + 1) : UNICODE_END;
}

static inline uint8_t unicode_traits(int32_t character) {
    size_t run = 0;
    for (size_t count = UNICODE_RUN_COUNT; count > 1; count -= count / 2) {
        run += unicode_run_start(run + count / 2) <= character ? count / 2 : 0;
    }
    return (uint8_t)UNICODE_RUNS[run];
}
