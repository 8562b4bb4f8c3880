/* The rules of an array or an object, from a state machine over its elements. */
#include <string.h>

#include "base/memory.h"
#include "grammar/schema_parts.h"

enum {
    STEPS_PER_WAY = 15,
    TO_THE_END = -1
};

struct way {
    int32_t element;
    int32_t next; /* a state's number, or TO_THE_END */
};

struct stop {
    size_t first_way;
    bool may_close;
    bool is_looped_to;
    int32_t onward; /* reads an element, and all that follows it */
    int32_t after;  /* reads what follows the element before */
};

struct list {
    struct schema_compiler *compiler;
    struct interner states;
    struct stop *stops; /* by state; one more ends the ways */
    size_t stop_capacity;
    struct way *ways;
    size_t way_count;
    size_t way_capacity;
};

static void add_way(struct list *list, struct way way) {
    compilation_spend(list->compiler->compilation, STEPS_PER_WAY);
    list->ways = memory_grow(list->ways, &list->way_capacity, list->way_count + 1, sizeof way);
    list->ways[list->way_count++] = way;
}

void list_add(struct list *list, int32_t element, struct list_state next) {
    if (element != NO_TEXT) {
        add_way(list, (struct way){element, interner_add(&list->states, &next, sizeof next)});
    }
}

void list_add_rest(struct list *list, int32_t element, struct count_range count) {
    struct rules *rules = list->compiler->rules;
    if (element == NO_TEXT || count.max < 1) {
        return;
    }
    int32_t another = RULES_SEQUENCE(rules, list->compiler->comma, element, WHITESPACE);
    int32_t others =
        rules_repeat(rules, another, MAX(count.min - 1, 0), count.max - (count.max != UNLIMITED));
    add_way(list, (struct way){RULES_SEQUENCE(rules, element, WHITESPACE, others), TO_THE_END});
}

/* Returns how many states there are. */
static int32_t explore(struct list *list, list_expander *expand, void *context, struct list_state state) {
    int32_t count = interner_add(&list->states, &state, sizeof state);
    list->stops = memory_grow(NULL, &list->stop_capacity, 1, sizeof *list->stops);
    list->stops[0] = (struct stop){0};
    for (; count < list->states.count && !list->compiler->compilation->failed; count++) {
        memcpy(&state, interner_key(&list->states, count, NULL), sizeof state);
        bool may_close = expand(list, context, state);
        list->stops = memory_grow(list->stops, &list->stop_capacity, count + 2, sizeof *list->stops);
        list->stops[count].may_close = may_close;
        list->stops[count + 1] = (struct stop){list->way_count};
    }
    return count;
}

/* Rules are built from the end, so those that a way leads back to are declared first. */
static void declare_loops(struct list *list, int32_t count) {
    for (int32_t state = 0; state < count; state++) {
        for (size_t i = list->stops[state].first_way; i < list->stops[state + 1].first_way; i++) {
            int32_t next = list->ways[i].next;
            if (next != TO_THE_END && next <= state && !list->stops[next].is_looped_to) {
                list->stops[next].is_looped_to = true;
                list->stops[next].after = rules_declare(list->compiler->rules);
            }
        }
    }
}

static void build(struct list *list, struct stop *stop, int32_t close) {
    struct rules *rules = list->compiler->rules;
    struct tokens choices = {0};
    for (size_t i = stop->first_way; i < stop[1].first_way; i++) {
        struct way way = list->ways[i];
        if (way.next == TO_THE_END) {
            tokens_push(&choices, RULES_SEQUENCE(rules, way.element, close));
        } else if (way.element == EMPTY_TEXT) {
            tokens_push(&choices, list->stops[way.next].onward);
        } else {
            tokens_push(&choices,
                        RULES_SEQUENCE(rules, way.element, WHITESPACE, list->stops[way.next].after));
        }
    }
    stop->onward = rules_group(rules, RULE_CHOICE, choices.ids, choices.count);
    tokens_free(&choices);
    int32_t more = RULES_SEQUENCE(rules, list->compiler->comma, stop->onward);
    int32_t after = stop->may_close ? RULES_CHOICE(rules, close, more) : more;
    if (stop->is_looped_to) {
        rules_define(rules, stop->after, after);
    } else {
        stop->after = after;
    }
}

int32_t schema_list(struct schema_compiler *compiler, const int32_t brackets[2], list_expander *expand,
                    void *context, struct list_state start) {
    struct list list = {compiler};
    int32_t count = explore(&list, expand, context, start);
    if (!compiler->compilation->failed) {
        declare_loops(&list, count);
    }
    for (int32_t state = count - 1; state >= 0 && !compiler->compilation->failed; state--) {
        build(&list, &list.stops[state], brackets[1]);
    }
    struct stop first = list.stops[0];
    interner_free(&list.states);
    free(list.stops);
    free(list.ways);
    int32_t inside =
        first.may_close ? RULES_CHOICE(compiler->rules, brackets[1], first.onward) : first.onward;
    return RULES_SEQUENCE(compiler->rules, brackets[0], WHITESPACE, inside);
}
