/* A Thompson NFA, on the way from a regular expression to a DFA. */
#pragma once

#include "grammar/dfa.h"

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

struct nfa nfa_new(struct compilation *compilation);
int32_t nfa_add(struct nfa *nfa, struct nfa_node node);

/* Adds nodes that accept what `DFA` does, and returns the first. */
int32_t nfa_embed(struct nfa *nfa, struct dfa dfa);

/* Subset construction: the DFA of the texts that lead from `node` to acceptance. */
struct dfa nfa_determinize(struct nfa *nfa, int32_t node, bool at_start);

void nfa_free(struct nfa *nfa);
