/* An array's state is its length so far and, for each "contains", how many items have fitted it. */
#include "base/memory.h"
#include "grammar/schema_parts.h"

enum {
    MAX_TALLIES = 8,
    TALLY_BITS = 8,
    MAX_TALLY = (1 << TALLY_BITS) - 1
};

/* How many items, from `first` on, must fit. */
struct tally {
    json_t *fitting;
    json_t *unfitting; /* NULL unless there is a maximum */
    int32_t first;
    struct count_range count;
    json_t *opposite; /* the schema that `fitting` negates, or NULL */
};

struct layout {
    struct schema_compiler *compiler;
    struct terms terms;
    struct count_range count;
    int32_t prefix_length; /* the items after it are treated alike */
    struct tally tallies[MAX_TALLIES];
    int tally_count;
    int32_t distinct_item; /* if they are unique */
};

static void add_tally(struct layout *layout, struct tally tally) {
    if (layout->tally_count == MAX_TALLIES || tally.count.min > MAX_TALLY ||
        (tally.unfitting && tally.count.max > MAX_TALLY)) {
        compilation_fail(layout->compiler->compilation, "an array can count up to %d items of up to %d kinds",
                         MAX_TALLY, MAX_TALLIES);
        return;
    }
    layout->tallies[layout->tally_count++] = tally;
    layout->prefix_length = MAX(layout->prefix_length, tally.first);
}

static void read_tallies(struct layout *layout, json_t *term) {
    struct schema_compiler *compiler = layout->compiler;
    const struct schema_place *violation = term_violation(compiler, term, WRONG_ITEM);
    if (violation) {
        schema_blame(compiler, term, NULL);
        json_t *items = term_other_items(violation->negated);
        add_tally(layout, (struct tally){schema_negation(compiler, items, violation),
                                         .first = json_array_size(term_prefix(violation->negated)),
                                         {1, UNLIMITED},
                                         items});
    }
    json_t *contains = json_object_get(term, "contains");
    if (contains) {
        schema_blame(compiler, term, "contains");
        struct schema_place cause = {.path = compiler->compilation->place, .keyword = "maxContains"};
        json_t *min = json_object_get(term, "minContains");
        json_t *max = json_object_get(term, "maxContains");
        bool has_max = max && schema_number(max) < layout->count.max;
        add_tally(layout,
                  (struct tally){
                      contains, has_max ? schema_negation(compiler, contains, &cause) : NULL,
                      .count = {min ? schema_number(min) : 1, has_max ? schema_number(max) : UNLIMITED}});
    }
}

static int32_t counted(struct list_state state, int tally) {
    return state.marks >> tally * TALLY_BITS & MAX_TALLY;
}

/* Adds a way for each choice of the tallies, from `number` on, that the item counts towards. */
static void add_items(struct list *list, const struct layout *layout, int32_t index, struct terms item,
                      int number, struct list_state next) {
    struct schema_compiler *compiler = layout->compiler;
    if (number == layout->tally_count) {
        list_add(list, schema_rule(compiler, item), next);
        return;
    }
    const struct tally *tally = &layout->tallies[number];
    struct list_state counting = next;
    counting.marks += 1ULL << number * TALLY_BITS;
    bool is_counted = index >= tally->first;
    bool may_count =
        is_counted && counted(next, number) < (tally->unfitting ? tally->count.max : tally->count.min);
    if (may_count && tally->opposite && schema_is_excluded(compiler, item, tally->opposite)) {
        add_items(list, layout, index, item, number + 1, counting);
        return;
    }
    add_items(list, layout, index, terms_with(compiler, item, is_counted ? tally->unfitting : NULL),
              number + 1, next);
    if (may_count && !schema_is_excluded(compiler, item, tally->fitting)) {
        add_items(list, layout, index, terms_with(compiler, item, tally->fitting), number + 1, counting);
    }
}

static bool expand(struct list *list, void *context, struct list_state state) {
    const struct layout *layout = context;
    struct count_range count = layout->count;
    bool has_enough = true;
    bool has_maximum = false;
    for (int i = 0; i < layout->tally_count; i++) {
        has_enough &= counted(state, i) >= layout->tallies[i].count.min;
        has_maximum |= layout->tallies[i].unfitting != NULL;
    }
    struct terms item = terms_of_item(layout->compiler, layout->terms, state.index);
    if (state.index >= layout->prefix_length && has_enough && !has_maximum) {
        struct count_range rest = {count.min - state.index,
                                   count.max == UNLIMITED ? UNLIMITED : count.max - state.index};
        list_add_rest(list, rest.max > 0 ? schema_rule(layout->compiler, item) : NO_TEXT, rest);
    } else if (state.index < count.max) {
        struct list_state next = state;
        next.index += count.max != UNLIMITED || state.index < MAX(layout->prefix_length, count.min);
        add_items(list, layout, state.index, item, 0, next);
    }
    return has_enough && state.index >= count.min;
}

static bool expand_unique(struct list *list, void *context, struct list_state state) {
    (void)state;
    const struct layout *layout = context;
    list_add_rest(list, layout->distinct_item, layout->count);
    return layout->count.min == 0;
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
static int32_t define_unique(struct layout *layout, json_t *term) {
    struct schema_compiler *compiler = layout->compiler;
    struct rules *rules = compiler->rules;
    struct cases cases = schema_cases(compiler, terms_of_item(compiler, layout->terms, 0));
    bool lists_values = true;
    enum value_type types = types_of(compiler, cases, &lists_values);
    schema_blame(compiler, term, "uniqueItems");
    if (layout->prefix_length > 0 || layout->tally_count > 0) {
        compilation_fail(compiler->compilation, "cannot be enforced beside \"prefixItems\" or \"contains\"");
    }
    if (types & ~TYPE_STRING && types != TYPE_INTEGER) {
        compilation_fail(compiler->compilation,
                         "can be enforced only if the items are all strings, or all integers");
    }
    bool are_strings = types == TYPE_STRING;
    struct language items = schema_unite(compiler, cases, are_strings ? schema_strings : schema_integers);
    int32_t count = language_count(compiler->compilation, &items);
    layout->count.max = MIN(layout->count.max, count);
    enum rule_weight weight = lists_values  ? WEIGHT_OF_WORDS
                              : are_strings ? WEIGHT_OF_PATTERN
                                            : WEIGHT_OF_VALUE;
    layout->distinct_item =
        rules_give_role(rules, rules_terminal(rules, items, are_strings, weight), DISTINCT);
    int32_t brackets[] = {rules_give_role(rules, rules_text(rules, "["), BEFORE_DISTINCT),
                          compiler->brackets[1]};
    return schema_list(compiler, brackets, expand_unique, layout, (struct list_state){0});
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
    struct layout layout = {compiler, terms, summary->items, terms_prefix_length(terms)};
    json_t *unique = NULL;
    json_t *repeating = NULL;
    for (size_t i = 0; i < terms.count && layout.count.min <= layout.count.max; i++) {
        read_tallies(&layout, terms.items[i]);
        if (!summary->lists_values) {
            unique = json_is_true(json_object_get(terms.items[i], "uniqueItems")) ? terms.items[i] : unique;
            repeating = term_violation(compiler, terms.items[i], EQUAL_ITEMS) ? terms.items[i] : repeating;
        }
    }
    if (layout.count.min > layout.count.max || (repeating && (unique || layout.count.max < 2))) {
        return NO_TEXT;
    }
    if (repeating) {
        schema_blame(compiler, repeating, NULL);
        compilation_fail(compiler->compilation,
                         "cannot be enforced, since it needs an array to break \"uniqueItems\"");
    }
    return unique && layout.count.max > 1
               ? define_unique(&layout, unique)
               : schema_list(compiler, compiler->brackets, expand, &layout, (struct list_state){0});
}
