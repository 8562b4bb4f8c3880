/* An array's state is its length so far and, for each "contains", how many items have fitted it. */
#include "base/memory.h"
#include "grammar/schema/containers.h"

enum {
    MAX_COUNTERS = 8,
    COUNTER_BITS = 8,
    MAX_COUNTER = (1 << COUNTER_BITS) - 1
};

/* How many items, from `first` on, must fit. */
struct counter {
    json_t *fitting;
    json_t *unfitting; /* NULL unless there is a maximum */
    int32_t first;
    struct count_range count;
    json_t *opposite; /* the schema that `fitting` negates, or NULL */
};

struct array_plan {
    struct schema_compiler *compiler;
    struct terms terms;
    struct count_range count;
    int32_t prefix_length; /* the items after it are treated alike */
    struct counter counters[MAX_COUNTERS];
    int counter_count;
    int32_t distinct_item; /* if they are unique */
};

static void add_counter(struct array_plan *plan, struct counter counter) {
    if (plan->counter_count == MAX_COUNTERS || counter.count.min > MAX_COUNTER ||
        (counter.unfitting && counter.count.max > MAX_COUNTER)) {
        compilation_fail(plan->compiler->compilation, "an array can count up to %d items of up to %d kinds",
                         MAX_COUNTER, MAX_COUNTERS);
        return;
    }
    plan->counters[plan->counter_count++] = counter;
    plan->prefix_length = MAX(plan->prefix_length, counter.first);
}

static void read_counters(struct array_plan *plan, json_t *term) {
    struct schema_compiler *compiler = plan->compiler;
    const struct schema_node *violation = term_violation(compiler, term, WRONG_ITEM);
    if (violation) {
        schema_locate_errors(compiler, term, NULL);
        json_t *items = term_other_items(violation->negated);
        add_counter(plan, (struct counter){schema_negation(compiler, items, violation),
                                           .first = json_array_size(term_prefix(violation->negated)),
                                           {1, UNLIMITED},
                                           items});
    }
    json_t *contains = json_object_get(term, "contains");
    if (contains) {
        schema_locate_errors(compiler, term, "contains");
        struct schema_node cause = {.path = compiler->compilation->path, .keyword = "maxContains"};
        json_t *min = json_object_get(term, "minContains");
        json_t *max = json_object_get(term, "maxContains");
        bool has_max = max && schema_number(max) < plan->count.max;
        add_counter(plan,
                    (struct counter){
                        contains, has_max ? schema_negation(compiler, contains, &cause) : NULL,
                        .count = {min ? schema_number(min) : 1, has_max ? schema_number(max) : UNLIMITED}});
    }
}

static int32_t counted(struct list_state state, int counter) {
    return state.marks >> counter * COUNTER_BITS & MAX_COUNTER;
}

/* Adds an edge for each subset of the counters, from `number` on, that the item counts towards. */
static void add_items(struct list *list, const struct array_plan *plan, int32_t index, struct terms item,
                      int number, struct list_state next) {
    struct schema_compiler *compiler = plan->compiler;
    if (number == plan->counter_count) {
        list_add(list, schema_rule(compiler, item), next);
        return;
    }
    const struct counter *counter = &plan->counters[number];
    struct list_state counting = next;
    counting.marks += 1ULL << number * COUNTER_BITS;
    bool is_counted = index >= counter->first;
    bool may_count =
        is_counted && counted(next, number) < (counter->unfitting ? counter->count.max : counter->count.min);
    if (may_count && counter->opposite && schema_is_excluded(compiler, item, counter->opposite)) {
        add_items(list, plan, index, item, number + 1, counting);
        return;
    }
    add_items(list, plan, index, terms_with(compiler, item, is_counted ? counter->unfitting : NULL),
              number + 1, next);
    if (may_count && !schema_is_excluded(compiler, item, counter->fitting)) {
        add_items(list, plan, index, terms_with(compiler, item, counter->fitting), number + 1, counting);
    }
}

static bool expand(struct list *list, void *context, struct list_state state) {
    const struct array_plan *plan = context;
    struct count_range count = plan->count;
    bool has_enough = true;
    bool has_maximum = false;
    for (int i = 0; i < plan->counter_count; i++) {
        has_enough &= counted(state, i) >= plan->counters[i].count.min;
        has_maximum |= plan->counters[i].unfitting != NULL;
    }
    struct terms item = terms_of_item(plan->compiler, plan->terms, state.index);
    if (state.index >= plan->prefix_length && has_enough && !has_maximum) {
        struct count_range rest = {count.min - state.index,
                                   count.max == UNLIMITED ? UNLIMITED : count.max - state.index};
        list_add_rest(list, rest.max > 0 ? schema_rule(plan->compiler, item) : NO_TEXT, rest);
    } else if (state.index < count.max) {
        struct list_state next = state;
        next.index += count.max != UNLIMITED || state.index < MAX(plan->prefix_length, count.min);
        add_items(list, plan, state.index, item, 0, next);
    }
    return has_enough && state.index >= count.min;
}

static bool expand_unique(struct list *list, void *context, struct list_state state) {
    (void)state;
    const struct array_plan *plan = context;
    list_add_rest(list, plan->distinct_item, plan->count);
    return plan->count.min == 0;
}

static enum value_type types_of(struct schema_compiler *compiler, struct cases cases, bool *lists_values) {
    enum value_type types = 0;
    for (size_t i = 0; i < cases.count; i++) {
        struct summary summary = terms_summarize(compiler, cases.all[i]);
        *lists_values &= summary.lists_values;
        types |= summary.lists_values ? 0 : summary.types;
        for (size_t j = 0; j < summary.values.count; j++) {
            types |= schema_type_of(summary.values.items[j]);
        }
    }
    return types;
}

/* A matcher tells strings apart by their text, and integers too. The array closes before they run out. */
static int32_t define_unique(struct array_plan *plan, json_t *term) {
    struct schema_compiler *compiler = plan->compiler;
    struct rules *rules = compiler->rules;
    struct cases cases = schema_cases(compiler, terms_of_item(compiler, plan->terms, 0));
    bool lists_values = true;
    enum value_type types = types_of(compiler, cases, &lists_values);
    schema_locate_errors(compiler, term, "uniqueItems");
    if (plan->prefix_length > 0 || plan->counter_count > 0) {
        compilation_fail(compiler->compilation, "cannot be enforced beside \"prefixItems\" or \"contains\"");
    }
    if (types & ~TYPE_STRING && types != TYPE_INTEGER) {
        compilation_fail(compiler->compilation,
                         "can be enforced only if the items are all strings, or all integers");
    }
    bool are_strings = types == TYPE_STRING;
    if (are_strings) {
        notation_need_quotes(compiler, false);
    }
    struct language items = schema_unite(compiler, cases, are_strings ? schema_strings : schema_integers);
    int32_t count = language_count(compiler->compilation, &items);
    plan->count.max = MIN(plan->count.max, count);
    enum rule_weight weight = lists_values  ? WEIGHT_OF_WORDS
                              : are_strings ? WEIGHT_OF_PATTERN
                                            : WEIGHT_OF_VALUE;
    plan->distinct_item = rules_give_role(rules, rules_terminal(rules, items, are_strings, weight), DISTINCT);
    int32_t brackets[] = {rules_give_role(rules, rules_text(rules, "["), BEFORE_DISTINCT),
                          compiler->brackets[1]};
    return schema_list(compiler, brackets, expand_unique, plan, (struct list_state){0});
}

static bool has_equal_items(struct compilation *compilation, json_t *array) {
    for (size_t i = 0; i < json_array_size(array) && !compilation->failed; i++) {
        for (size_t j = 0; j < i; j++) {
            if (schema_are_equal(compilation, json_array_get(array, i), json_array_get(array, j))) {
                return true;
            }
        }
    }
    return false;
}

bool schema_uniqueness_fits(struct schema_compiler *compiler, struct terms terms, json_t *array) {
    for (size_t i = 0; i < terms.count; i++) {
        bool must_be_unique = json_is_true(json_object_get(terms.items[i], "uniqueItems"));
        if ((must_be_unique || term_violation(compiler, terms.items[i], EQUAL_ITEMS)) &&
            has_equal_items(compiler->compilation, array) == must_be_unique) {
            return false;
        }
    }
    return true;
}

int32_t schema_array(struct schema_compiler *compiler, struct terms terms, const struct summary *summary) {
    struct array_plan plan = {compiler, terms, summary->items, terms_prefix_length(terms)};
    json_t *unique = NULL;
    json_t *repeating = NULL;
    for (size_t i = 0; i < terms.count && plan.count.min <= plan.count.max; i++) {
        read_counters(&plan, terms.items[i]);
        if (!summary->lists_values) {
            unique = json_is_true(json_object_get(terms.items[i], "uniqueItems")) ? terms.items[i] : unique;
            repeating = term_violation(compiler, terms.items[i], EQUAL_ITEMS) ? terms.items[i] : repeating;
        }
    }
    if (plan.count.min > plan.count.max || (repeating && (unique || plan.count.max < 2))) {
        return NO_TEXT;
    }
    if (repeating) {
        schema_locate_errors(compiler, repeating, NULL);
        compilation_fail(compiler->compilation,
                         "cannot be enforced, since it needs an array to break \"uniqueItems\"");
    }
    return unique && plan.count.max > 1
               ? define_unique(&plan, unique)
               : schema_list(compiler, compiler->brackets, expand, &plan, (struct list_state){0});
}
