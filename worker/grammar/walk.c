/* The table of steps is the fast way, unless nearly every step leads to a new state, as under a large
 * automaton or a counter. Then it is cheaper to ask the terminal. Both ways find the same tokens. */
#include "grammar/walk.h"

#include "base/memory.h"

enum {
    NODES_PER_NEW_STATE = 64, /* about what making a state costs, in nodes read by a terminal */
    NEW_STATE_ALLOWANCE = 64
};

/* Adds nothing and returns false if it gave up because there were `state_limit`. */
static bool walk_table(struct tokens *found, struct lazy_dfa *lazy_dfa, const struct trie *trie,
                       int32_t state, int32_t state_limit) {
    int32_t *out = found->ids + found->count;
    int32_t path[MAX_TOKEN_BYTES + 1];
    path[0] = state;
    for (size_t at = 0, count = trie->count; at < count;) {
        struct trie_node node = trie->nodes[at];
        int32_t next = lazy_dfa_after_byte(lazy_dfa, path[node.depth], node.byte);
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

static void walk_terminal(struct tokens *found, struct lazy_dfa *lazy_dfa, const struct trie *trie,
                          struct frame frame) {
    const struct terminal *terminal = lazy_dfa->rules->all[frame.rule].terminal;
    int32_t closed = lazy_dfa_from(lazy_dfa, frame.parent);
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
            next->state = lazy_dfa_after_byte(lazy_dfa, next->state, node.byte);
        }
        found->ids[found->count] = node.token;
        found->count += next->state != DEAD_STATE && node.token >= 0;
        at = next->state == DEAD_STATE ? node.end : at + 1;
    }
}

void walk_trie(struct tokens *found, struct lazy_dfa *lazy_dfa, const struct trie *trie, int32_t state) {
    found->ids =
        memory_grow(found->ids, &found->capacity, found->count + trie->count + 1, sizeof *found->ids);
    struct state_view view = lazy_dfa_view(lazy_dfa, state);
    struct frame frame = lazy_dfa_frame(lazy_dfa, view.frames[0]);
    int32_t state_limit = INT32_MAX;
    if (view.count == 1 && frame_reads_alone(lazy_dfa->rules, &frame)) {
        state_limit = lazy_dfa->lists.count + NEW_STATE_ALLOWANCE + trie->count / NODES_PER_NEW_STATE;
    }
    if (!walk_table(found, lazy_dfa, trie, state, state_limit)) {
        walk_terminal(found, lazy_dfa, trie, frame);
    }
}
