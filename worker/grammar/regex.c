/* Thompson's construction, from the end backwards: each part is given the NFA node that follows it, and
 * returns its own first. */
#include "grammar/regex.h"

#include <string.h>

#include "grammar/nfa.h"
#include "grammar/regex_parse.h"

struct build_mode {
    bool over_approximates; /* takes what either JavaScript or Python matches */
    bool in_loop;           /* what follows is not all built yet */
};

static int32_t build(struct nfa *nfa, const struct regex_node *node, int32_t next,
                     struct build_mode build_mode);

static int32_t add_fork(struct nfa *nfa, int32_t one, int32_t other) {
    return nfa_add(nfa, (struct nfa_node){NFA_FORK, one, other});
}

static int32_t build_repeat(struct nfa *nfa, const struct regex_node *node, int32_t next,
                            struct build_mode build_mode) {
    int32_t first = next;
    if (node->max == UNLIMITED) {
        first = add_fork(nfa, NFA_FAIL, next);
        int32_t body =
            build(nfa, node->last_child, first, (struct build_mode){build_mode.over_approximates, true});
        nfa->nodes[first].next = body;
    } else {
        for (int32_t i = node->min; i < node->max && !nfa->compilation->failed; i++) {
            first = add_fork(nfa, build(nfa, node->last_child, first, build_mode), next);
        }
    }
    for (int32_t i = 0; i < node->min && !nfa->compilation->failed; i++) {
        first = build(nfa, node->last_child, first, build_mode);
    }
    return first;
}

/* The rest of the text must fit both the lookahead and all that follows it. Either may hold a ^. */
static int32_t build_lookahead(struct nfa *nfa, const struct regex_node *node, int32_t next,
                               struct build_mode build_mode) {
    if (build_mode.in_loop) {
        compilation_fail(nfa->compilation, "the regex has a lookahead under * or +, which is not supported");
        return NFA_FAIL;
    }
    bool is_negative = node->kind == REGEX_NOT_AHEAD;
    build_mode.over_approximates ^= is_negative;
    int32_t ahead = build(nfa, node->last_child, NFA_ACCEPT_ANY_REST, build_mode);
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
static int32_t build_end(struct nfa *nfa, int32_t next, struct build_mode build_mode) {
    int32_t end = nfa_add(nfa, (struct nfa_node){NFA_IF_END, next});
    if (!build_mode.over_approximates) {
        return end;
    }
    int32_t any_end = nfa_add(nfa, (struct nfa_node){NFA_IF_END, NFA_ACCEPT});
    struct charset newline = charset_range(nfa->compilation, '\n', '\n');
    return add_fork(nfa, end, nfa_add(nfa, (struct nfa_node){NFA_CHARACTER, any_end, .set = newline}));
}

static int32_t build(struct nfa *nfa, const struct regex_node *node, int32_t next,
                     struct build_mode build_mode) {
    if (!compilation_spend(nfa->compilation, 1)) {
        return NFA_FAIL;
    }
    int32_t first = NFA_FAIL;
    switch (node->kind) {
    case REGEX_CLASS:
        return nfa_add(nfa, (struct nfa_node){NFA_CHARACTER, next,
                                              .set = build_mode.over_approximates ? node->class.possible
                                                                                  : node->class.sure});
    case REGEX_SEQUENCE:
        for (const struct regex_node *child = node->last_child; child; child = child->previous) {
            next = build(nfa, child, next, build_mode);
        }
        return next;
    case REGEX_CHOICE:
        for (const struct regex_node *child = node->last_child; child; child = child->previous) {
            int32_t branch = build(nfa, child, next, build_mode);
            first = first == NFA_FAIL ? branch : add_fork(nfa, branch, first);
        }
        return first;
    case REGEX_REPEAT:
        return build_repeat(nfa, node, next, build_mode);
    case REGEX_START:
        return nfa_add(nfa, (struct nfa_node){NFA_IF_START, next, NFA_FAIL});
    case REGEX_END:
        return build_end(nfa, next, build_mode);
    default:
        return build_lookahead(nfa, node, next, build_mode);
    }
}

struct dfa regex_compile(struct compilation *compilation, struct word pattern, enum regex_mode mode) {
    const struct regex_node *tree = regex_parse(compilation, pattern, mode);
    struct nfa nfa = nfa_new(compilation);
    struct build_mode build_mode = {.over_approximates = mode == REGEX_SEARCH_EITHER};
    int32_t first = build(&nfa, tree, mode == REGEX_WHOLE ? NFA_ACCEPT : NFA_ACCEPT_ANY_REST, build_mode);
    if (mode != REGEX_WHOLE) {
        first = add_fork(&nfa, first, NFA_FAIL);
        int32_t skip = nfa_add(&nfa, (struct nfa_node){NFA_CHARACTER, first, .set = CHARSET_ALL});
        nfa.nodes[first].other = skip;
    }
    struct dfa dfa = nfa_determinize(&nfa, first, true);
    nfa_free(&nfa);
    return dfa;
}

struct dfa regex_compile_text(struct compilation *compilation, const char *pattern) {
    return regex_compile(compilation, (struct word){pattern, strlen(pattern)}, REGEX_WHOLE);
}
