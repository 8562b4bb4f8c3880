/* A state is split into parts: each frame that takes many tokens is one, and the rest together another. Parts
 * recur more often than states do, and walking the trie for each separately avoids a product of their
 * DFAs. */
#include "grammar/masks.h"

#include <string.h>

#include "base/memory.h"

enum {
    NODES_PER_NEW_STATE = 64, /* about what making a state costs, in nodes read by a terminal */
    NEW_STATE_ALLOWANCE = 64
};

/* Adds nothing and returns false if it gave up because there were `state_limit`. */
static bool walk_table(struct tokens *found, struct lazy_dfa *dfa, const struct trie *trie, int32_t state,
                       int32_t state_limit) {
    int32_t *out = found->ids + found->count;
    int32_t path[MAX_TOKEN_BYTES + 1];
    path[0] = state;
    for (size_t at = 0, count = trie->count; at < count;) {
        struct trie_node node = trie->nodes[at];
        int32_t next = lazy_dfa_after_byte(dfa, path[node.depth], node.byte);
        if (next == DEAD_STATE) {
            at = node.end;
            continue;
        }
        if (next >= state_limit) {
            return false;
        }
        path[node.depth + 1] = next;
        *out = node.token;
        out += node.token >= 0;
        at++;
    }
    found->count = out - found->ids;
    return true;
}

static void walk_terminal(struct tokens *found, struct lazy_dfa *dfa, const struct trie *trie,
                          struct frame frame) {
    const struct terminal *terminal = dfa->rules->all[frame.rule].terminal;
    int32_t closed = lazy_dfa_from(dfa, frame.parent);
    struct place {
        int32_t state; /* UNKNOWN_STATE while inside the terminal */
        struct terminal_cursor cursor;
    } path[MAX_TOKEN_BYTES + 1];
    path[0] = (struct place){UNKNOWN_STATE, frame.cursor};
    for (size_t at = 0; at < trie->count;) {
        struct trie_node node = trie->nodes[at];
        struct place *next = &path[node.depth + 1];
        *next = path[node.depth];
        if (next->state == UNKNOWN_STATE) {
            enum terminal_step step =
                terminal_read(terminal, &next->cursor, node.byte, &(struct char_range){0});
            next->state = step == TERMINAL_REFUSES  ? DEAD_STATE
                          : step == TERMINAL_CLOSES ? closed
                                                    : UNKNOWN_STATE;
        } else {
            next->state = lazy_dfa_after_byte(dfa, next->state, node.byte);
        }
        found->ids[found->count] = node.token;
        found->count += next->state != DEAD_STATE && node.token >= 0;
        at = next->state == DEAD_STATE ? node.end : at + 1;
    }
}

/* Appends the tokens whose bytes can be read from `state`. The lazy DFA's table is the fast way, unless
 * nearly every step leads to a new state, as under a large regex or a counter. Then it is cheaper to ask the
 * terminal. Both ways find the same tokens. */
static void walk_trie(struct tokens *found, struct lazy_dfa *dfa, const struct trie *trie, int32_t state) {
    found->ids =
        memory_grow(found->ids, &found->capacity, found->count + trie->count + 1, sizeof *found->ids);
    struct state_view view = lazy_dfa_view(dfa, state);
    struct frame frame = lazy_dfa_frame(dfa, view.frames[0]);
    int32_t state_limit = INT32_MAX;
    if (view.count == 1 && frame_reads_alone(dfa->rules, &frame)) {
        state_limit = dfa->lists.count + NEW_STATE_ALLOWANCE + trie->count / NODES_PER_NEW_STATE;
    }
    if (!walk_table(found, dfa, trie, state, state_limit)) {
        walk_terminal(found, dfa, trie, frame);
    }
}

/* The union of some bitmasks and a list. */
struct mask {
    const uint32_t *shared[PLAIN_SLICES + 1];
    int shared_count;
    size_t token_count;
    uint32_t own[]; /* the tokens, or a bitmask that is among `shared` */
};

void masks_init(struct masks *masks, const struct token_index *index, const struct rules *rules) {
    *masks = (struct masks){.index = index};
    masks->uncut = memory_new(index->word_count, sizeof *masks->uncut);
    lazy_dfa_init(&masks->dfa, rules);
}

void masks_free(struct masks *masks) {
    for (size_t state = 0; state < masks->known; state++) {
        free(masks->by_state[state]);
    }
    free(masks->by_state);
    free(masks->uncut);
    lazy_dfa_free(&masks->dfa);
    tokens_free(&masks->parts);
    tokens_free(&masks->frames);
    tokens_free(&masks->found);
}

size_t masks_bytes(const struct masks *masks) {
    return masks->bytes + masks->known * sizeof *masks->by_state + lazy_dfa_bytes(&masks->dfa);
}

static void split(struct masks *masks, int32_t state) {
    struct lazy_dfa *dfa = &masks->dfa;
    struct state_view view = lazy_dfa_view(dfa, state);
    struct tokens *parts = &masks->parts;
    parts->count = 0;
    masks->frames.count = 0;
    for (size_t i = 0; i < view.count; i++) {
        struct frame frame = lazy_dfa_frame(dfa, view.frames[i]);
        tokens_push(frame_weigh(dfa->rules, &frame) > WEIGHT_OF_WORDS ? parts : &masks->frames,
                    view.frames[i]);
    }
    for (size_t i = 0; i < parts->count; i++) {
        parts->ids[i] = lazy_dfa_of_frames(dfa, &parts->ids[i], 1);
    }
    if (masks->frames.count > 0) {
        tokens_push(parts, lazy_dfa_of_frames(dfa, masks->frames.ids, masks->frames.count));
    }
}

/* Adds the slice's precomputed mask, and returns whether that is exact for this frame. `frame` may be
 * NULL. */
static bool use_slice_mask(const struct masks *masks, struct mask *mask, const struct frame *frame,
                           const struct slice *slice) {
    const struct terminal *terminal = frame ? masks->dfa.rules->all[frame->rule].terminal : NULL;
    if (!terminal) {
        return false;
    }
    int reach = terminal_reach(terminal, &frame->cursor, slice->alphabet, slice->longest);
    if (reach < 0 || (reach < slice->longest && !frame_reads_alone(masks->dfa.rules, frame))) {
        return false;
    }
    if (reach >= slice->shortest) {
        mask->shared[mask->shared_count++] = slice->masks + (reach - 1) * masks->index->word_count;
    }
    return true;
}

static void find_tokens(struct masks *masks, struct mask *mask, int32_t part) {
    const struct token_index *index = masks->index;
    struct state_view view = lazy_dfa_view(&masks->dfa, part);
    struct frame frame = {0};
    masks->found.count = 0;
    for (size_t i = 0; i < view.count; i++) {
        frame = lazy_dfa_frame(&masks->dfa, view.frames[i]);
        const struct rule *rule = &masks->dfa.rules->all[frame.rule];
        if (rule->kind == RULE_TOKEN) {
            tokens_push(&masks->found, rule->token);
        }
    }
    const struct frame *only = view.count == 1 ? &frame : NULL;
    if (!use_slice_mask(masks, mask, only, &index->all_plain)) {
        for (int slice = 0; slice < PLAIN_SLICES; slice++) {
            if (!use_slice_mask(masks, mask, only, &index->slices[slice])) {
                walk_trie(&masks->found, &masks->dfa, &index->tries[slice], part);
            }
        }
    }
    walk_trie(&masks->found, &masks->dfa, &index->tries[PLAIN_SLICES], part);
}

static struct mask *make_mask(struct masks *masks, int32_t part) {
    struct mask head = {0};
    find_tokens(masks, &head, part);
    const struct tokens *found = &masks->found;
    size_t size = MIN(found->count, masks->index->word_count) * sizeof(uint32_t);
    struct mask *mask = memory_new(1, sizeof *mask + size);
    *mask = head;
    masks->bytes += sizeof *mask + size;
    if (found->count < masks->index->word_count) {
        mask->token_count = found->count;
        memcpy(mask->own, found->ids, size);
        return mask;
    }
    for (size_t i = 0; i < found->count; i++) {
        token_mask_set(mask->own, found->ids[i]);
    }
    mask->shared[mask->shared_count++] = mask->own;
    return mask;
}

static const struct mask *mask_of(struct masks *masks, int32_t part) {
    masks->by_state = memory_grow(masks->by_state, &masks->capacity, part + 1, sizeof *masks->by_state);
    for (; masks->known <= (size_t)part; masks->known++) {
        masks->by_state[masks->known] = NULL;
    }
    if (!masks->by_state[part]) {
        masks->by_state[part] = make_mask(masks, part);
    }
    return masks->by_state[part];
}

/* Adds what is in both `one` and `other`; in blocks, which the compiler turns into vector instructions. */
static void add_common(uint32_t *restrict out, const uint32_t *one, const uint32_t *other, size_t count) {
    enum {
        BLOCK = 4
    };
    size_t at = 0;
    for (; at + BLOCK <= count; at += BLOCK) {
        for (size_t i = 0; i < BLOCK; i++) {
            out[at + i] |= one[at + i] & other[at + i];
        }
    }
    for (; at < count; at++) {
        out[at] |= one[at] & other[at];
    }
}

static void add_part(struct masks *masks, uint32_t *allowed, int32_t part) {
    const struct mask *mask = mask_of(masks, part);
    for (int i = 0; i < mask->shared_count; i++) {
        add_common(allowed, mask->shared[i], mask->shared[i], masks->index->word_count);
    }
    for (size_t i = 0; i < mask->token_count; i++) {
        token_mask_set(allowed, mask->own[i]);
    }
}

/* A string with only a limit on its length is in a new state after each token. Its mask is that of the same
 * string when it was just long enough, less the tokens that no longer fit. False for any other part. */
static bool add_limited_string(struct masks *masks, uint32_t *allowed, int32_t part) {
    const struct token_index *index = masks->index;
    struct state_view view = lazy_dfa_view(&masks->dfa, part);
    struct frame frame = lazy_dfa_frame(&masks->dfa, view.frames[0]);
    const struct terminal *terminal = masks->dfa.rules->all[frame.rule].terminal;
    if (view.count > 1 || !terminal || !terminal->is_quoted || !terminal_takes_any_text(terminal) ||
        !terminal_is_between_characters(terminal, &frame.cursor) ||
        frame.cursor.length <= terminal->language.min_length) {
        return false;
    }
    int room = MIN(terminal->language.max_length - frame.cursor.length, index->longest_in_string);
    frame.cursor.length = terminal->language.min_length;
    memset(masks->uncut, 0, index->word_count * sizeof *masks->uncut);
    add_part(masks, masks->uncut, lazy_dfa_of_frame(&masks->dfa, frame));
    add_common(allowed, masks->uncut, index->fitting + room * index->word_count, index->word_count);
    return true;
}

/* Any other text with a limit has the mask that it had when just long enough, while there is room for the
 * longest token and then for the shortest way to an end. Returns the part whose mask serves. */
static int32_t without_distant_limit(struct masks *masks, int32_t part) {
    struct state_view view = lazy_dfa_view(&masks->dfa, part);
    struct frame frame = lazy_dfa_frame(&masks->dfa, view.frames[0]);
    const struct terminal *terminal = masks->dfa.rules->all[frame.rule].terminal;
    if (view.count > 1 || !terminal || frame.cursor.length <= terminal->language.min_length ||
        terminal->language.max_length - frame.cursor.length <
            masks->index->longest_token + terminal->language.dfa.state_count) {
        return part;
    }
    frame.cursor.length = terminal->language.min_length;
    return lazy_dfa_of_frame(&masks->dfa, frame);
}

bool masks_fill(struct masks *masks, int32_t state, uint32_t *allowed) {
    size_t word_count = masks->index->word_count;
    memset(allowed, 0, word_count * sizeof *allowed);
    split(masks, state);
    for (size_t i = 0; i < masks->parts.count; i++) {
        if (!add_limited_string(masks, allowed, masks->parts.ids[i])) {
            add_part(masks, allowed, without_distant_limit(masks, masks->parts.ids[i]));
        }
    }
    size_t empty_words = 0;
    while (empty_words < word_count && allowed[empty_words] == 0) {
        empty_words++;
    }
    return empty_words < word_count;
}

int32_t masks_advance(struct masks *masks, int32_t state, int32_t token) {
    const struct token_index *index = masks->index;
    struct tokens *parts = &masks->parts;
    split(masks, state);
    if (index->starts[token] == index->starts[token + 1]) {
        parts->count = 0;
    }
    for (size_t i = 0; i < parts->count; i++) {
        for (uint32_t at = index->starts[token]; at < index->starts[token + 1] && parts->ids[i] != DEAD_STATE;
             at++) {
            parts->ids[i] = lazy_dfa_after_byte(&masks->dfa, parts->ids[i], index->bytes.data[at]);
        }
    }
    tokens_push(parts, lazy_dfa_after_token(&masks->dfa, state, token));
    return lazy_dfa_merge(&masks->dfa, parts->ids, parts->count);
}
