/* DFAs over code points. They are built whole while compiling, which is where an exponential one is refused,
 * and no edge leads to a state that cannot reach acceptance. They never change, and last as long as their
 * compilation. */
#pragma once

#include "grammar/charset.h"
#include "grammar/interner.h"

enum {
    NO_STATE = -1,
    UNLIMITED = 1 << 30,
    LAST_EDGE_END = 0x1FFFFF /* all that four bytes of UTF-8 can spell */
};

/* A state's edges cover 0 to LAST_EDGE_END in order; each starts after the one before. */
struct dfa_edge {
    int32_t last;
    int32_t target; /* or NO_STATE */
};

struct dfa_state {
    int32_t first_edge;
    int32_t shortest; /* characters to acceptance: 0 if it accepts, UNLIMITED if it never can */
};

struct dfa {
    int32_t state_count;      /* state 0 is the start */
    struct dfa_state *states; /* [state_count + 1]; the last only ends the edges */
    struct dfa_edge *edges;
};

struct word {
    const char *text; /* valid UTF-8 */
    size_t length;
};

enum combination {
    IN_BOTH,
    IN_EITHER,
    IN_FIRST_ONLY
};

struct dfa dfa_of_lengths(struct compilation *compilation, int32_t min, int32_t max);

void words_sort(struct word *words, size_t count);

/* Sorts `words`. */
struct dfa dfa_of_words(struct compilation *compilation, struct word *words, size_t count);
struct dfa dfa_combine(struct compilation *compilation, struct dfa first, enum combination combination,
                       struct dfa second);

/* The number of characters in `word` if the DFA accepts it, or -1. */
int32_t dfa_measure(struct dfa dfa, struct word word);

static inline bool dfa_is_empty(struct dfa dfa) {
    return dfa.states[0].shortest == UNLIMITED;
}

const struct dfa_edge *dfa_find_edge(const struct dfa *dfa, int32_t state, int32_t character);

/* Building by exploration: a state is named by a key, and `expand` is called once for each that is reached.
 * It adds the state's edges in ascending order, and returns whether the state accepts. */
struct dfa_builder;
typedef bool dfa_expander(struct dfa_builder *builder, void *context, const void *key, size_t size);

struct dfa dfa_build(struct compilation *compilation, dfa_expander *expand, void *context,
                     const void *start_key, size_t size);
void dfa_add_edge(struct dfa_builder *builder, struct char_range range, const void *key, size_t size);
