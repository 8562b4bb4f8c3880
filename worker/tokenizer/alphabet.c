#include "tokenizer/alphabet.h"

#include <string.h>

#include "base/map.h"
#include "base/memory.h"
#include "tokenizer/unicode.h"

enum {
    ASCII_END = 0x80,
    CASED_END = 0x20000,
    /* Only Turkish pairs these with i and I. */
    DOTTED_CAPITAL_I = 0x130,
    DOTLESS_I = 0x131,
};

void character_class_add(struct character_class *class, int32_t first, int32_t last) {
    class->ranges =
        memory_grow(class->ranges, &class->range_capacity, class->range_count + 1, sizeof *class->ranges);
    class->ranges[class->range_count++] = (struct character_range){first, last};
}

/* Before any negation. */
static bool lists(const struct character_class *class, int32_t character, uint8_t traits) {
    for (size_t i = 0; i < class->range_count; i++) {
        if (character >= class->ranges[i].first && character <= class->ranges[i].last) {
            return true;
        }
    }
    return class->categories >> (traits & UNICODE_CATEGORY) & 1;
}

static bool has(const struct character_class *class, int32_t character, uint8_t traits) {
    return lists(class, character, traits) != class->is_negated;
}

/* One character stands for all its cases. These pairs are the system's: Unicode never changes one. */
static int32_t fold(int32_t character) {
    bool is_turkish = character == DOTTED_CAPITAL_I || character == DOTLESS_I;
    return is_turkish ? character : utf8proc_tolower(utf8proc_toupper(character));
}

static void add_case(struct character_class *classes, size_t count, int32_t listed, int32_t other) {
    uint8_t listed_traits = unicode_traits(listed);
    uint8_t other_traits = unicode_traits(other);
    for (struct character_class *class = classes; class < classes + count; class ++) {
        if (class->ignores_case && lists(class, listed, listed_traits) &&
            !lists(class, other, other_traits)) {
            character_class_add(class, other, other);
        }
    }
}

/* First what the members fold to, and then all that folds to a member. */
static void add_cases(struct character_class *classes, size_t count) {
    for (int pass = 0; pass < 2; pass++) {
        for (int32_t character = 0; character < CASED_END; character++) {
            int32_t folded = fold(character);
            if (folded != character) {
                add_case(classes, count, pass == 0 ? character : folded, pass == 0 ? folded : character);
            }
        }
    }
}

/* Marks each code point at which some class may begin or end. */
static void mark_starts(uint8_t *starts, const struct character_class *classes, size_t count) {
    for (size_t run = 0; run < UNICODE_RUN_COUNT; run++) {
        starts[unicode_run_start(run)] = true;
    }
    starts[UNICODE_END] = true;
    for (const struct character_class *class = classes; class < classes + count; class ++) {
        for (size_t i = 0; i < class->range_count; i++) {
            starts[class->ranges[i].first] = true;
            starts[class->ranges[i].last + 1] = true;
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

bool alphabet_make(struct alphabet *alphabet, struct character_class *classes, size_t count,
                   struct error *error) {
    add_cases(classes, count);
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
