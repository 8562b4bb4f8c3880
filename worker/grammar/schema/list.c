/* The rules of an array or an object, from a state machine over its elements. */
#include <string.h>

#include "base/memory.h"
#include "grammar/schema/containers.h"

enum {
    STEPS_PER_EDGE = 15,
    TO_THE_END = -1
};

struct edge {
    int32_t element;
    int32_t next; /* a state's number, or TO_THE_END */
};

struct list_node {
    size_t first_edge;
    bool may_close;
    bool is_looped_to;
    int32_t onward; /* reads an element, and all that follows it */
    int32_t after;  /* reads what follows the element before */
};

struct list {
    struct schema_compiler *compiler;
    int32_t comma;
    struct interner states;
    struct list_node *nodes; /* by state; one more ends the edges */
    size_t node_capacity;
    struct edge *edges;
    size_t edge_count;
    size_t edge_capacity;
};

static void add_edge(struct list *list, struct edge edge) {
    compilation_spend(list->compiler->compilation, STEPS_PER_EDGE);
    list->edges = memory_grow(list->edges, &list->edge_capacity, list->edge_count + 1, sizeof edge);
    list->edges[list->edge_count++] = edge;
}

void list_add(struct list *list, int32_t element, struct list_state next) {
    if (element != NO_TEXT) {
        add_edge(list, (struct edge){element, interner_add(&list->states, &next, sizeof next)});
    }
}

void list_add_rest(struct list *list, int32_t element, struct count_range count) {
    struct rules *rules = list->compiler->rules;
    if (element == NO_TEXT || count.max < 1) {
        return;
    }
    int32_t another = RULES_SEQUENCE(rules, list->comma, element, WHITESPACE);
    int32_t others =
        rules_repeat(rules, another, MAX(count.min - 1, 0), count.max - (count.max != UNLIMITED));
    add_edge(list, (struct edge){RULES_SEQUENCE(rules, element, WHITESPACE, others), TO_THE_END});
}

/* Returns how many states there are. */
static int32_t explore(struct list *list, list_expander *expand, void *context, struct list_state state) {
    int32_t count = interner_add(&list->states, &state, sizeof state);
    list->nodes = memory_grow(NULL, &list->node_capacity, 1, sizeof *list->nodes);
    list->nodes[0] = (struct list_node){0};
    for (; count < list->states.count && !list->compiler->compilation->failed; count++) {
        memcpy(&state, interner_key(&list->states, count, NULL), sizeof state);
        bool may_close = expand(list, context, state);
        list->nodes = memory_grow(list->nodes, &list->node_capacity, count + 2, sizeof *list->nodes);
        list->nodes[count].may_close = may_close;
        list->nodes[count + 1] = (struct list_node){list->edge_count};
    }
    return count;
}

/* Rules are built from the end, so the targets of back edges are declared first. */
static void declare_loops(struct list *list, int32_t count) {
    for (int32_t state = 0; state < count; state++) {
        for (size_t i = list->nodes[state].first_edge; i < list->nodes[state + 1].first_edge; i++) {
            int32_t next = list->edges[i].next;
            if (next != TO_THE_END && next <= state && !list->nodes[next].is_looped_to) {
                list->nodes[next].is_looped_to = true;
                list->nodes[next].after = rules_declare(list->compiler->rules);
            }
        }
    }
}

static void build(struct list *list, struct list_node *node, int32_t close) {
    struct rules *rules = list->compiler->rules;
    struct tokens choices = {0};
    for (size_t i = node->first_edge; i < node[1].first_edge; i++) {
        struct edge edge = list->edges[i];
        if (edge.next == TO_THE_END) {
            tokens_push(&choices, RULES_SEQUENCE(rules, edge.element, close));
        } else if (edge.element == EMPTY_TEXT) {
            tokens_push(&choices, list->nodes[edge.next].onward);
        } else {
            tokens_push(&choices,
                        RULES_SEQUENCE(rules, edge.element, WHITESPACE, list->nodes[edge.next].after));
        }
    }
    node->onward = rules_group(rules, RULE_CHOICE, choices.ids, choices.count);
    tokens_free(&choices);
    int32_t more = RULES_SEQUENCE(rules, list->comma, node->onward);
    int32_t after = node->may_close ? RULES_CHOICE(rules, close, more) : more;
    if (node->is_looped_to) {
        rules_define(rules, node->after, after);
    } else {
        node->after = after;
    }
}

int32_t schema_list(struct schema_compiler *compiler, const int32_t brackets[2], list_expander *expand,
                    void *context, struct list_state start) {
    struct list list = {compiler, notation_is_outer(compiler) ? compiler->notation.comma : compiler->comma};
    int32_t count = explore(&list, expand, context, start);
    if (!compiler->compilation->failed) {
        declare_loops(&list, count);
    }
    for (int32_t state = count - 1; state >= 0 && !compiler->compilation->failed; state--) {
        build(&list, &list.nodes[state], brackets[1]);
    }
    struct list_node first = list.nodes[0];
    interner_free(&list.states);
    free(list.nodes);
    free(list.edges);
    int32_t inside =
        first.may_close ? RULES_CHOICE(compiler->rules, brackets[1], first.onward) : first.onward;
    return RULES_SEQUENCE(compiler->rules, brackets[0], WHITESPACE, inside);
}
