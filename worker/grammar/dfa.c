#include "grammar/dfa.h"

#include <string.h>

#include "base/memory.h"

enum {
    MAX_STATES = 100 * 1000,
    STEPS_PER_EDGE = 12
};

struct dfa_builder {
    struct compilation *compilation;
    struct interner keys;
    struct dfa_edge *edges;
    size_t edge_count;
    size_t edge_capacity;
    int32_t uncovered; /* the first character that the state being expanded has no edge for */
};

static void cover(struct dfa_builder *builder, int32_t last, int32_t target) {
    if (last < builder->uncovered) {
        return;
    }
    builder->edges =
        memory_grow(builder->edges, &builder->edge_capacity, builder->edge_count + 1, sizeof *builder->edges);
    builder->edges[builder->edge_count++] = (struct dfa_edge){last, target};
    builder->uncovered = last + 1;
}

void dfa_add_edge(struct dfa_builder *builder, struct char_range range, const void *key, size_t size) {
    if (compilation_spend(builder->compilation, STEPS_PER_EDGE + size / 4)) {
        cover(builder, range.first - 1, NO_STATE);
        cover(builder, range.last, interner_add(&builder->keys, key, size));
    }
}

/* A breadth-first search backwards from the accepting states. */
static void measure_shortest(struct dfa *dfa) {
    struct dfa_state *states = dfa->states;
    struct arrival {
        int32_t source;
        int32_t next; /* another edge to the same state, plus one */
    } *arrivals = memory_new(states[dfa->state_count].first_edge, sizeof *arrivals);
    int32_t *first_arrival = memory_new(dfa->state_count, sizeof *first_arrival);
    int32_t *queue = memory_new(dfa->state_count, sizeof *queue);
    int32_t queued = 0;
    for (int32_t state = 0; state < dfa->state_count; state++) {
        for (int32_t edge = states[state].first_edge; edge < states[state + 1].first_edge; edge++) {
            int32_t target = dfa->edges[edge].target;
            if (target != NO_STATE) {
                arrivals[edge] = (struct arrival){state, first_arrival[target]};
                first_arrival[target] = edge + 1;
            }
        }
        if (states[state].shortest == 0) {
            queue[queued++] = state;
        }
    }
    for (int32_t i = 0; i < queued; i++) {
        for (int32_t link = first_arrival[queue[i]]; link; link = arrivals[link - 1].next) {
            int32_t source = arrivals[link - 1].source;
            if (states[source].shortest == UNLIMITED) {
                states[source].shortest = states[queue[i]].shortest + 1;
                queue[queued++] = source;
            }
        }
    }
    free(arrivals);
    free(first_arrival);
    free(queue);
}

/* Removes the edges to dead states, and merges adjacent edges that have the same target. */
static void trim(struct dfa *dfa) {
    struct dfa_state *states = dfa->states;
    int32_t kept = 0;
    for (int32_t state = 0; state < dfa->state_count; state++) {
        int32_t first = states[state].first_edge;
        states[state].first_edge = kept;
        for (int32_t i = first; i < states[state + 1].first_edge; i++) {
            struct dfa_edge edge = dfa->edges[i];
            if (edge.target != NO_STATE && states[edge.target].shortest == UNLIMITED) {
                edge.target = NO_STATE;
            }
            kept -= i > first && dfa->edges[kept - 1].target == edge.target;
            dfa->edges[kept++] = edge;
        }
    }
    states[dfa->state_count].first_edge = kept;
}

static struct dfa empty_dfa(struct compilation *compilation) {
    struct dfa_state states[] = {{0, UNLIMITED}, {1, UNLIMITED}};
    struct dfa_edge edge = {LAST_EDGE_END, NO_STATE};
    return (struct dfa){1, compilation_own(compilation, memory_copy(states, sizeof states)),
                        compilation_own(compilation, memory_copy(&edge, sizeof edge))};
}

struct dfa dfa_build(struct compilation *compilation, dfa_expander *expand, void *context,
                     const void *start_key, size_t size) {
    struct dfa_builder builder = {.compilation = compilation};
    struct dfa_state *states = NULL;
    size_t capacity = 0;
    struct buffer key = {0};
    int32_t count = interner_add(&builder.keys, start_key, size);
    for (; count < builder.keys.count && compilation_spend(compilation, STEPS_PER_EDGE); count++) {
        const void *stored = interner_key(&builder.keys, count, &size);
        buffer_truncate(&key, 0);
        buffer_append(&key, stored, size);
        states = memory_grow(states, &capacity, count + 2, sizeof *states);
        states[count].first_edge = builder.edge_count;
        builder.uncovered = 0;
        states[count].shortest = expand(&builder, context, key.data, size) ? 0 : UNLIMITED;
        cover(&builder, LAST_EDGE_END, NO_STATE);
        states[count + 1] = (struct dfa_state){builder.edge_count, UNLIMITED};
        if (builder.keys.count > MAX_STATES) {
            compilation_fail(compilation, "too complex: its automaton has more than %d states", MAX_STATES);
        }
    }
    buffer_free(&key);
    interner_free(&builder.keys);
    struct dfa dfa = {count, compilation_own(compilation, states),
                      compilation_own(compilation, builder.edges)};
    if (compilation->failed || !states) {
        return empty_dfa(compilation);
    }
    measure_shortest(&dfa);
    trim(&dfa);
    return dfa;
}

static bool expand_length(struct dfa_builder *builder, void *context, const void *key, size_t size) {
    const struct char_range *lengths = context;
    int32_t length = *(const int32_t *)key;
    int32_t next = length + (length < lengths->first || lengths->last != UNLIMITED);
    for (size_t i = 0; i < CHARSET_ALL.count && next <= lengths->last; i++) {
        dfa_add_edge(builder, CHARSET_ALL.ranges[i], &next, size);
    }
    return length >= lengths->first && length <= lengths->last;
}

struct dfa dfa_of_lengths(struct compilation *compilation, int32_t min, int32_t max) {
    return dfa_build(compilation, expand_length, &(struct char_range){min, max}, &(int32_t){0},
                     sizeof(int32_t));
}

/* A node of the words' trie: the sorted words from `first` up to `end`, which share `depth` bytes. */
struct branch {
    uint32_t first;
    uint32_t end;
    uint32_t depth;
};

static bool expand_words(struct dfa_builder *builder, void *context, const void *key, size_t size) {
    const struct word *words = context;
    const struct branch *branch = key;
    uint32_t at = branch->first;
    while (at < branch->end && words[at].length == branch->depth) {
        at++;
    }
    bool accepts = at > branch->first;
    compilation_spend(builder->compilation, branch->end - branch->first);
    while (at < branch->end) {
        const char *start = words[at].text + branch->depth;
        const char *end = start;
        int32_t character = charset_read(&end);
        struct branch next = {at, at, branch->depth + (end - start)};
        while (at < branch->end && words[at].length >= next.depth &&
               memcmp(words[at].text + branch->depth, start, end - start) == 0) {
            next.end = ++at;
        }
        dfa_add_edge(builder, (struct char_range){character, character}, &next, size);
    }
    return accepts;
}

static int compare_words(const void *left_word, const void *right_word) {
    const struct word *left = left_word;
    const struct word *right = right_word;
    int order = memcmp(left->text, right->text, MIN(left->length, right->length));
    return order ? order : (left->length > right->length) - (left->length < right->length);
}

void words_sort(struct word *words, size_t count) {
    qsort(words, count, sizeof *words, compare_words);
}

struct dfa dfa_of_words(struct compilation *compilation, struct word *words, size_t count) {
    if (count > 1 && compilation_spend(compilation, count * STEPS_PER_EDGE)) {
        words_sort(words, count);
    }
    return dfa_build(compilation, expand_words, words, &(struct branch){0, count, 0}, sizeof(struct branch));
}

struct product {
    struct dfa sides[2];
    enum combination combination;
};

static bool expand_product(struct dfa_builder *builder, void *context, const void *key, size_t size) {
    static const struct dfa_edge NOWHERE = {LAST_EDGE_END, NO_STATE};
    const struct product *product = context;
    const int32_t *pair = key;
    const struct dfa_edge *edges[2];
    bool accepts[2];
    for (int i = 0; i < 2; i++) {
        const struct dfa *side = &product->sides[i];
        edges[i] = pair[i] == NO_STATE ? &NOWHERE : side->edges + side->states[pair[i]].first_edge;
        accepts[i] = pair[i] != NO_STATE && side->states[pair[i]].shortest == 0;
    }
    bool needs_first = product->combination != IN_EITHER;
    bool needs_second = product->combination == IN_BOTH;
    for (int32_t first = 0; first <= LAST_EDGE_END && compilation_spend(builder->compilation, 1);) {
        int32_t last = MIN(edges[0]->last, edges[1]->last);
        int32_t next[2] = {edges[0]->target, edges[1]->target};
        if (next[0] == NO_STATE ? !needs_first && next[1] != NO_STATE
                                : !needs_second || next[1] != NO_STATE) {
            dfa_add_edge(builder, (struct char_range){first, last}, next, size);
        }
        edges[0] += edges[0]->last == last;
        edges[1] += edges[1]->last == last;
        first = last + 1;
    }
    return needs_first ? accepts[0] && accepts[1] == needs_second : accepts[0] || accepts[1];
}

struct dfa dfa_combine(struct compilation *compilation, struct dfa first, enum combination combination,
                       struct dfa second) {
    struct product product = {{first, second}, combination};
    int32_t start[2] = {0, 0};
    return dfa_build(compilation, expand_product, &product, start, sizeof start);
}

const struct dfa_edge *dfa_find_edge(const struct dfa *dfa, int32_t state, int32_t character) {
    int32_t low = dfa->states[state].first_edge;
    int32_t high = dfa->states[state + 1].first_edge - 1;
    while (low < high) {
        int32_t middle = (low + high) / 2;
        if (dfa->edges[middle].last < character) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return &dfa->edges[low];
}

int32_t dfa_measure(struct dfa dfa, struct word word) {
    int32_t state = 0;
    int32_t count = 0;
    for (const char *at = word.text; at < word.text + word.length && state != NO_STATE; count++) {
        state = dfa_find_edge(&dfa, state, charset_read(&at))->target;
    }
    return state != NO_STATE && dfa.states[state].shortest == 0 ? count : -1;
}
