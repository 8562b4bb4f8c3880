#include "tokenizer/alphabet.h"

#include <string.h>

#include "base/map.h"
#include "base/memory.h"
#include "tokenizer/unicode.h"

enum {
    ASCII_END = 0x80,
    CASE_BIT = 0x20,
    /* The only other characters that are a case of an ASCII letter. */
    LONG_S = 0x17F,
    KELVIN_SIGN = 0x212A,
};

static bool lists(const struct character_class *class, int32_t character) {
    for (size_t i = 0; i < class->range_count; i++) {
        if (character >= class->ranges[i].first && character <= class->ranges[i].last) {
            return true;
        }
    }
    return false;
}

static bool lists_other_case(const struct character_class *class, int32_t character) {
    int32_t lower = character == LONG_S ? 's' : character == KELVIN_SIGN ? 'k' : character | CASE_BIT;
    return lower >= 'a' && lower <= 'z' && (lists(class, lower) || lists(class, lower & ~CASE_BIT));
}

static bool has(const struct character_class *class, int32_t character, uint8_t traits) {
    bool is_member = class->categories >> (traits & UNICODE_CATEGORY) & 1 || lists(class, character) ||
                     (class->ignores_case && lists_other_case(class, character));
    return is_member != class->is_negated;
}

static void mark_range(uint8_t *starts, struct character_range range) {
    starts[range.first] = true;
    starts[range.last + 1] = true;
}

/* Marks each code point at which some class may begin or end. */
static void mark_starts(uint8_t *starts, const struct character_class *classes, size_t count) {
    for (size_t run = 0; run < UNICODE_RUN_COUNT; run++) {
        starts[unicode_run_start(run)] = true;
    }
    mark_range(starts, (struct character_range){LONG_S, LONG_S});
    mark_range(starts, (struct character_range){KELVIN_SIGN, KELVIN_SIGN});
    starts[UNICODE_END] = true;
    for (const struct character_class *class = classes; class < classes + count; class ++) {
        for (size_t i = 0; i < class->range_count; i++) {
            mark_range(starts, class->ranges[i]);
        }
    }
}

/* `known` leads from the classes that a character is in to its symbol's example. -1 if no symbol is left. */
static int find_symbol(struct alphabet *alphabet, struct map *known, const bool *memberships, size_t count,
                       int32_t character) {
    int32_t *example = map_get(known, memberships, count);
    if (!example && alphabet->count < SYMBOL_COUNT) {
        example = &alphabet->examples[alphabet->count++];
        *example = character;
        map_put(known, memberships, count, example);
    }
    return example ? (int)(example - alphabet->examples) : -1;
}

bool alphabet_make(struct alphabet *alphabet, const struct character_class *classes, size_t count,
                   struct error *error) {
    /* The symbols overwrite the marks. */
    uint8_t *symbols = memory_new(UNICODE_END + 1, sizeof *symbols);
    mark_starts(symbols, classes, count);
    *alphabet = (struct alphabet){.symbols = symbols, .count = ASCII_END};
    for (int32_t character = 0; character < ASCII_END; character++) {
        symbols[character] = alphabet->examples[character] = character;
    }
    struct map known = {0};
    bool *memberships = memory_new(count, sizeof *memberships);
    int symbol = 0;
    for (int32_t first = ASCII_END, end; first < UNICODE_END && symbol >= 0; first = end) {
        end = (int32_t)((uint8_t *)memchr(symbols + first + 1, true, UNICODE_END - first) - symbols);
        uint8_t traits = unicode_traits(first);
        for (size_t i = 0; i < count; i++) {
            memberships[i] = has(&classes[i], first, traits);
        }
        symbol = find_symbol(alphabet, &known, memberships, count, first);
        memset(symbols + first, symbol, end - first);
    }
    free(memberships);
    map_free(&known, NULL);
    return symbol >= 0 || error_set(error, ERROR_SETUP,
                                    "the pattern tells more than %d kinds of characters apart beyond ASCII",
                                    SYMBOL_COUNT - ASCII_END);
}

void alphabet_spell(struct buffer *out, const struct alphabet *alphabet,
                    const struct character_class *class) {
    struct buffer members = {0};
    for (int symbol = 0; symbol < alphabet->count; symbol++) {
        int32_t example = alphabet->examples[symbol];
        if (has(class, example, unicode_traits(example))) {
            buffer_format(&members, "\\x%02x", symbol);
        }
    }
    buffer_format(out, "[%s]", members.length > 0 ? members.data : "^\\x00-\\xff");
    buffer_free(&members);
}
