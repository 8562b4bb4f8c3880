#include "grammar/nfa.h"

#include "base/memory.h"
#include "base/tokens.h"

enum {
    STEPS_PER_NODE = 20
};

struct nfa nfa_new(struct compilation *compilation) {
    struct nfa nfa = {.compilation = compilation};
    for (enum nfa_kind kind = NFA_FAIL; kind <= NFA_ACCEPT_ANY_REST; kind++) {
        nfa_add(&nfa, (struct nfa_node){.kind = kind, .next = kind, .set = CHARSET_ALL});
    }
    return nfa;
}

int32_t nfa_add(struct nfa *nfa, struct nfa_node node) {
    compilation_spend(nfa->compilation, STEPS_PER_NODE);
    nfa->nodes = memory_grow(nfa->nodes, &nfa->capacity, nfa->count + 1, sizeof node);
    nfa->nodes[nfa->count] = node;
    return nfa->count++;
}

void nfa_free(struct nfa *nfa) {
    free(nfa->nodes);
}

int32_t nfa_embed(struct nfa *nfa, struct dfa dfa) {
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

static bool expand_subset(struct dfa_builder *dfa_builder, void *context, const void *key, size_t size) {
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
            dfa_add_edge(dfa_builder, (struct char_range){first, last}, subsets->members.ids,
                         subsets->members.count * sizeof *members);
        }
        first = last + 1;
    }
    free(passed);
    return count > 0 && members[0] <= NFA_ACCEPT_ANY_REST;
}

struct dfa nfa_determinize(struct nfa *nfa, int32_t node, bool at_start) {
    struct subsets subsets = {.nfa = nfa};
    tokens_push(&subsets.pending, node * 2);
    close_subset(&subsets, at_start);
    struct dfa dfa = dfa_build(nfa->compilation, expand_subset, &subsets, subsets.members.ids,
                               subsets.members.count * sizeof *subsets.members.ids);
    tokens_free(&subsets.pending);
    tokens_free(&subsets.members);
    return dfa;
}
