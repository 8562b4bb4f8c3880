/* From a regular expression's tree to a Thompson NFA, and from that to a DFA. */
#include <string.h>

#include "base/memory.h"
#include "base/tokens.h"
#include "grammar/regex.h"
#include "grammar/regex_parse.h"

enum {
    STEPS_PER_NODE = 20
};

enum nfa_kind {
    NFA_FAIL,
    NFA_ACCEPT,
    NFA_ACCEPT_ANY_REST,
    NFA_CHARACTER, /* one of `set`, then `next` */
    NFA_FORK,      /* both `next` and `other` */
    NFA_IF_START,  /* `next` at the start of the text, and `other` elsewhere */
    NFA_IF_END     /* `next`, with no more characters */
};

/* The first nodes are one of each kind that has no successor, so that such a kind is also a node's number. */
struct nfa_node {
    enum nfa_kind kind;
    int32_t next;
    int32_t other;
    struct charset set;
    uint32_t seen[2]; /* the search that last came by, before and after the end of the text */
};

struct nfa {
    struct compilation *compilation;
    struct nfa_node *nodes;
    size_t count;
    size_t capacity;
    uint32_t search;
};

static int32_t nfa_add(struct nfa *nfa, struct nfa_node node) {
    compilation_spend(nfa->compilation, STEPS_PER_NODE);
    nfa->nodes = memory_grow(nfa->nodes, &nfa->capacity, nfa->count + 1, sizeof node);
    nfa->nodes[nfa->count] = node;
    return nfa->count++;
}

static struct nfa nfa_new(struct compilation *compilation) {
    struct nfa nfa = {.compilation = compilation};
    for (enum nfa_kind kind = NFA_FAIL; kind <= NFA_ACCEPT_ANY_REST; kind++) {
        nfa_add(&nfa, (struct nfa_node){.kind = kind, .next = kind, .set = CHARSET_ALL});
    }
    return nfa;
}

/* Adds nodes that accept what `dfa` does, and returns the first. */
static int32_t nfa_embed(struct nfa *nfa, struct dfa dfa) {
    int32_t base = nfa->count;
    for (int32_t state = 0; state < dfa.state_count; state++) {
        nfa_add(nfa, (struct nfa_node){NFA_FORK, dfa.states[state].shortest ? NFA_FAIL : NFA_ACCEPT});
    }
    for (int32_t state = 0; state < dfa.state_count && !nfa->compilation->failed; state++) {
        int32_t first = 0;
        for (int32_t i = dfa.states[state].first_edge; first <= LAST_EDGE_END; i++) {
            struct dfa_edge edge = dfa.edges[i];
            if (edge.target != NO_STATE) {
                struct charset set = charset_range(nfa->compilation, first, edge.last);
                int32_t step = nfa_add(nfa, (struct nfa_node){NFA_CHARACTER, base + edge.target, .set = set});
                int32_t fork =
                    nfa_add(nfa, (struct nfa_node){NFA_FORK, step, nfa->nodes[base + state].other});
                nfa->nodes[base + state].other = fork;
            }
            first = edge.last + 1;
        }
    }
    return base;
}

struct subsets {
    struct nfa *nfa;
    struct tokens pending; /* twice a node's number, plus one if the text has to end here */
    struct tokens members; /* the key of a state: its nodes that read or accept, ascending */
};

static int compare_nodes(const void *left, const void *right) {
    return *(const int32_t *)left - *(const int32_t *)right;
}

/* Sets `members` to the epsilon closure of `pending`. */
static void close_subset(struct subsets *subsets, bool at_start) {
    struct nfa *nfa = subsets->nfa;
    struct tokens *pending = &subsets->pending;
    struct tokens *members = &subsets->members;
    members->count = 0;
    nfa->search++;
    while (pending->count > 0 && compilation_spend(nfa->compilation, 3)) {
        int32_t number = pending->ids[--pending->count] / 2;
        int32_t has_ended = pending->ids[pending->count] % 2;
        struct nfa_node *node = &nfa->nodes[number];
        has_ended &= number != NFA_ACCEPT;
        if (node->seen[has_ended] == nfa->search || node->kind == NFA_FAIL) {
            continue;
        }
        node->seen[has_ended] = nfa->search;
        if (node->kind == NFA_FORK) {
            tokens_push(pending, node->next * 2 + has_ended);
            tokens_push(pending, node->other * 2 + has_ended);
        } else if (node->kind == NFA_IF_START) {
            tokens_push(pending, (at_start ? node->next : node->other) * 2 + has_ended);
        } else if (node->kind == NFA_IF_END) {
            tokens_push(pending, node->next * 2 + 1);
        } else if (!has_ended) {
            tokens_push(members, number);
        } else if (node->kind == NFA_ACCEPT_ANY_REST) {
            tokens_push(pending, NFA_ACCEPT * 2);
        }
    }
    pending->count = 0;
    if (nfa->nodes[NFA_ACCEPT_ANY_REST].seen[0] == nfa->search) {
        members->count = 0;
        tokens_push(members, NFA_ACCEPT_ANY_REST);
    }
    if (members->count > 1) {
        qsort(members->ids, members->count, sizeof *members->ids, compare_nodes);
    }
}

static bool expand_subset(struct dfa_builder *builder, void *context, const void *key, size_t size) {
    struct subsets *subsets = context;
    const struct nfa *nfa = subsets->nfa;
    const int32_t *members = key;
    size_t count = size / sizeof *members;
    size_t *passed = memory_new(count, sizeof *passed); /* each member's ranges that end before `first` */
    for (int32_t first = 0; first <= LAST_CODE_POINT && compilation_spend(nfa->compilation, count);) {
        int32_t last = LAST_CODE_POINT;
        for (size_t i = 0; i < count; i++) {
            const struct nfa_node *node = &nfa->nodes[members[i]];
            passed[i] += passed[i] < node->set.count && node->set.ranges[passed[i]].last < first;
            if (node->kind == NFA_ACCEPT || passed[i] == node->set.count) {
                continue;
            }
            struct char_range range = node->set.ranges[passed[i]];
            last = MIN(last, range.first <= first ? range.last : range.first - 1);
            if (range.first <= first) {
                tokens_push(&subsets->pending, node->next * 2);
            }
        }
        close_subset(subsets, false);
        if (subsets->members.count > 0) {
            dfa_add_edge(builder, (struct char_range){first, last}, subsets->members.ids,
                         subsets->members.count * sizeof *members);
        }
        first = last + 1;
    }
    free(passed);
    return count > 0 && members[0] <= NFA_ACCEPT_ANY_REST;
}

/* Subset construction: the DFA of the texts that lead from `node` to acceptance. */
static struct dfa nfa_determinize(struct nfa *nfa, int32_t node, bool at_start) {
    struct subsets subsets = {.nfa = nfa};
    tokens_push(&subsets.pending, node * 2);
    close_subset(&subsets, at_start);
    struct dfa dfa = dfa_build(nfa->compilation, expand_subset, &subsets, subsets.members.ids,
                               subsets.members.count * sizeof *subsets.members.ids);
    tokens_free(&subsets.pending);
    tokens_free(&subsets.members);
    return dfa;
}

/* Thompson's construction, from the end backwards: each part is given the NFA node that follows it, and
 * returns its own first. */

struct build_mode {
    bool over_approximates; /* takes what either JavaScript or Python matches */
    bool in_loop;           /* what follows is not all built yet */
};

static int32_t build(struct nfa *nfa, const struct regex_node *node, int32_t next, struct build_mode how);

static int32_t add_fork(struct nfa *nfa, int32_t one, int32_t other) {
    return nfa_add(nfa, (struct nfa_node){NFA_FORK, one, other});
}

static int32_t build_repeat(struct nfa *nfa, const struct regex_node *node, int32_t next,
                            struct build_mode how) {
    int32_t first = next;
    if (node->max == UNLIMITED) {
        first = add_fork(nfa, NFA_FAIL, next);
        int32_t body = build(nfa, node->last_child, first, (struct build_mode){how.over_approximates, true});
        nfa->nodes[first].next = body;
    } else {
        for (int32_t i = node->min; i < node->max && !nfa->compilation->failed; i++) {
            first = add_fork(nfa, build(nfa, node->last_child, first, how), next);
        }
    }
    for (int32_t i = 0; i < node->min && !nfa->compilation->failed; i++) {
        first = build(nfa, node->last_child, first, how);
    }
    return first;
}

/* The rest of the text must fit both the lookahead and all that follows it. Either may hold a ^. */
static int32_t build_lookahead(struct nfa *nfa, const struct regex_node *node, int32_t next,
                               struct build_mode how) {
    if (how.in_loop) {
        compilation_fail(nfa->compilation, "the regex has a lookahead under * or +, which is not supported");
        return NFA_FAIL;
    }
    bool is_negative = node->kind == REGEX_NOT_AHEAD;
    how.over_approximates ^= is_negative;
    int32_t ahead = build(nfa, node->last_child, NFA_ACCEPT_ANY_REST, how);
    int32_t rests[2];
    for (int at_start = 0; at_start < 2; at_start++) {
        struct dfa following = nfa_determinize(nfa, next, at_start);
        struct dfa looked_for = nfa_determinize(nfa, ahead, at_start);
        rests[at_start] = nfa_embed(
            nfa, dfa_combine(nfa->compilation, following, is_negative ? IN_FIRST_ONLY : IN_BOTH, looked_for));
    }
    return nfa_add(nfa, (struct nfa_node){NFA_IF_START, rests[true], rests[false]});
}

/* Python's $ also matches before a last newline, and lets what follows read that newline. */
static int32_t build_end(struct nfa *nfa, int32_t next, struct build_mode how) {
    int32_t end = nfa_add(nfa, (struct nfa_node){NFA_IF_END, next});
    if (!how.over_approximates) {
        return end;
    }
    int32_t any_end = nfa_add(nfa, (struct nfa_node){NFA_IF_END, NFA_ACCEPT});
    struct charset newline = charset_range(nfa->compilation, '\n', '\n');
    return add_fork(nfa, end, nfa_add(nfa, (struct nfa_node){NFA_CHARACTER, any_end, .set = newline}));
}

static int32_t build(struct nfa *nfa, const struct regex_node *node, int32_t next, struct build_mode how) {
    if (!compilation_spend(nfa->compilation, 1)) {
        return NFA_FAIL;
    }
    int32_t first = NFA_FAIL;
    switch (node->kind) {
    case REGEX_CLASS:
        return nfa_add(
            nfa, (struct nfa_node){NFA_CHARACTER, next,
                                   .set = how.over_approximates ? node->class.possible : node->class.sure});
    case REGEX_SEQUENCE:
        for (const struct regex_node *child = node->last_child; child; child = child->previous) {
            next = build(nfa, child, next, how);
        }
        return next;
    case REGEX_CHOICE:
        for (const struct regex_node *child = node->last_child; child; child = child->previous) {
            int32_t branch = build(nfa, child, next, how);
            first = first == NFA_FAIL ? branch : add_fork(nfa, branch, first);
        }
        return first;
    case REGEX_REPEAT:
        return build_repeat(nfa, node, next, how);
    case REGEX_START:
        return nfa_add(nfa, (struct nfa_node){NFA_IF_START, next, NFA_FAIL});
    case REGEX_END:
        return build_end(nfa, next, how);
    default:
        return build_lookahead(nfa, node, next, how);
    }
}

struct dfa regex_compile(struct compilation *compilation, struct word pattern, enum regex_mode mode) {
    const struct regex_node *tree = regex_parse(compilation, pattern, mode);
    struct nfa nfa = nfa_new(compilation);
    struct build_mode how = {.over_approximates = mode == REGEX_SEARCH_EITHER};
    int32_t first = build(&nfa, tree, mode == REGEX_WHOLE ? NFA_ACCEPT : NFA_ACCEPT_ANY_REST, how);
    if (mode != REGEX_WHOLE) {
        first = add_fork(&nfa, first, NFA_FAIL);
        int32_t skip = nfa_add(&nfa, (struct nfa_node){NFA_CHARACTER, first, .set = CHARSET_ALL});
        nfa.nodes[first].other = skip;
    }
    struct dfa dfa = nfa_determinize(&nfa, first, true);
    free(nfa.nodes);
    return dfa;
}

struct dfa regex_compile_text(struct compilation *compilation, const char *pattern) {
    return regex_compile(compilation, (struct word){pattern, strlen(pattern)}, REGEX_WHOLE);
}
