#include "grammar/schema/logic.h"

#include "base/memory.h"
#include "grammar/schema/string_format.h"

/* Incomplete proofs that terms are unsatisfiable. They avoid negating the other branches of most oneOfs, and
 * prune the cases of a negation. */

struct proof {
    int depth; /* how far to look inside the value */
    bool reads_patterns;
};

static const struct proof QUICK = {1, false};
static const struct proof THOROUGH = {4, true};

static bool is_impossible(struct schema_compiler *compiler, struct terms terms, struct proof proof);

static struct proof inside(struct proof proof) {
    proof.depth--;
    return proof;
}

static struct terms terms_of_property(struct schema_compiler *compiler, struct terms terms,
                                      struct word name) {
    struct terms value = {0};
    for (size_t i = 0; i < terms.count && compilation_spend(compiler->compilation, 10 + name.length / 8);
         i++) {
        json_t *term = terms.items[i];
        json_t *schema = json_object_getn(json_object_get(term, "properties"), name.text, name.length);
        if (!schema && !json_object_get(term, "patternProperties")) {
            schema = json_object_get(term, "additionalProperties");
        }
        value = terms_with(compiler, value, schema);
    }
    return value;
}

static bool has_impossible_property(struct schema_compiler *compiler, struct terms terms,
                                    struct proof proof) {
    for (size_t i = 0; i < terms.count && proof.depth > 0 && !compiler->compilation->failed; i++) {
        size_t index;
        json_t *name;
        json_array_foreach (json_object_get(terms.items[i], "required"), index, name) {
            if (is_impossible(compiler, terms_of_property(compiler, terms, schema_word(name)),
                              inside(proof))) {
                return true;
            }
        }
    }
    return false;
}

static bool has_impossible_item(struct schema_compiler *compiler, struct terms terms, size_t count,
                                struct proof proof) {
    count = MIN(count, terms_prefix_length(terms) + 1);
    for (size_t i = 0; i < count && proof.depth > 0; i++) {
        if (is_impossible(compiler, terms_of_item(compiler, terms, i), inside(proof))) {
            return true;
        }
    }
    return false;
}

/* Whether no string fits all the patterns, and the list if there is one. */
static bool have_no_match(struct schema_compiler *compiler, struct terms terms,
                          const struct summary *summary) {
    struct language language = {compiler->any_text, summary->length.min, summary->length.max};
    for (size_t i = 0; i < terms.count; i++) {
        json_t *pattern = json_object_get(terms.items[i], "pattern");
        if (pattern) {
            schema_restrict(compiler, &language, IN_BOTH,
                            schema_pattern(compiler, schema_word(pattern), REGEX_SEARCH_EITHER));
        }
    }
    for (size_t i = 0; i < summary->values.count; i++) {
        json_t *value = summary->values.items[i];
        if (!json_is_string(value) || schema_language_has(compiler, language, schema_word(value))) {
            return false;
        }
    }
    return summary->lists_values || dfa_is_empty(language.dfa);
}

static bool is_plainly_impossible(struct schema_compiler *compiler, struct terms terms, struct proof proof) {
    struct summary summary = terms_summarize(compiler, terms);
    struct bound low = summary.low;
    struct bound high = summary.high;
    bool is_open = (low.is_exclusive || high.is_exclusive) && !low.is_rounded && !high.is_rounded;
    if (low.value > high.value || (low.value == high.value && is_open)) {
        summary.types &= ~TYPE_NUMBER;
    }
    if (summary.length.min > summary.length.max) {
        summary.types &= ~TYPE_STRING;
    }
    bool reads_patterns = proof.reads_patterns && (summary.types == TYPE_STRING || summary.lists_values);
    if ((summary.lists_values && summary.values.count == 0) ||
        (reads_patterns && have_no_match(compiler, terms, &summary))) {
        return true;
    }
    return !(summary.types & ~(TYPE_ARRAY | TYPE_OBJECT)) &&
           (!(summary.types & TYPE_ARRAY) || summary.items.min > summary.items.max ||
            has_impossible_item(compiler, terms, summary.items.min, proof)) &&
           (!(summary.types & TYPE_OBJECT) || has_impossible_property(compiler, terms, proof));
}

/* After a failure, everything is impossible. */
static bool is_impossible(struct schema_compiler *compiler, struct terms terms, struct proof proof) {
    if (compiler->compilation->failed || is_plainly_impossible(compiler, terms, proof)) {
        return true;
    }
    const struct schema_node *branches = terms_take_branches(compiler, &terms, ONE_OF);
    size_t index;
    json_t *branch;
    json_array_foreach (branches ? branches->schema : NULL, index, branch) {
        if (!is_impossible(compiler, terms_with(compiler, terms, branch), proof)) {
            return false;
        }
    }
    return branches != NULL;
}

bool schema_is_excluded(struct schema_compiler *compiler, struct terms terms, json_t *schema) {
    struct terms both = terms_with(compiler, terms, schema);
    return is_impossible(compiler, both, QUICK) || is_impossible(compiler, both, THOROUGH);
}

/* "not", "if" and dependencies, as branches. A value does not fit a schema if it breaks any one keyword, so a
 * negation is a union with a branch for each. A negation is made once and expanded lazily, so it may be
 * recursive. */

/* The negation that is being expanded. */
struct negator {
    struct schema_compiler *compiler;
    const struct schema_node *cause;
    json_t *schema;
    json_t *branches;
};

/* Takes `term`. */
static struct schema_node *add_term(struct schema_compiler *compiler, json_t *term,
                                    const struct schema_node *cause) {
    struct schema_node *node = schema_add_node(compiler, schema_keep(compiler, term), cause->path);
    node->keyword = cause->keyword;
    node->constrains = true;
    return node;
}

static json_t *make_violation(struct schema_compiler *compiler, enum violation violation, json_t *schema,
                              const struct schema_node *cause) {
    struct schema_node *node = add_term(compiler, json_object(), cause);
    node->violation = violation;
    node->negated = schema;
    return node->schema;
}

json_t *schema_either(struct schema_compiler *compiler, json_t *one, json_t *other,
                      const struct schema_node *cause) {
    struct schema_node *node = add_term(compiler, json_pack("[O, O]", one, other), cause);
    node->branching = CONDITION;
    return node->schema;
}

json_t *schema_negation(struct schema_compiler *compiler, json_t *schema, const struct schema_node *cause) {
    if (json_object_size(schema) == 0 || compiler->compilation->failed) {
        return json_boolean(json_is_false(schema));
    }
    struct schema_node *node = schema_node(compiler, schema);
    if (!node) {
        node = schema_add_node(compiler, schema, cause->path);
        node->constrains = true;
    }
    if (!node->negation) {
        struct schema_node *negation = add_term(compiler, json_array(), cause);
        negation->branching = NEGATION;
        negation->negated = schema;
        node->negation = negation->schema;
    }
    return node->negation;
}

static json_t *negate(const struct negator *negator, json_t *schema) {
    return schema_negation(negator->compiler, schema, negator->cause);
}

static json_t *get(const struct negator *negator, const char *keyword) {
    return json_object_get(negator->schema, keyword);
}

/* Takes `branch`. */
static void add(const struct negator *negator, json_t *branch) {
    compilation_spend(negator->compiler->compilation, 200);
    if (!json_is_false(branch)) {
        json_array_append_new(negator->branches, branch);
    }
}

static void add_negation(const struct negator *negator, json_t *schema) {
    add(negator, json_incref(negate(negator, schema)));
}

static void add_violation(const struct negator *negator, const char *type, enum violation violation) {
    json_t *term = make_violation(negator->compiler, violation, negator->schema, negator->cause);
    add(negator, json_pack("{s:s*, s:[O]}", "type", type, "allOf", term));
}

/* Takes `values`. */
static void negate_values(const struct negator *negator, json_t *values) {
    struct schema_compiler *compiler = negator->compiler;
    json_t *listed = schema_keep(compiler, json_pack("{s:o}", "enum", values));
    json_t *parts = json_pack("[O]", make_violation(compiler, OTHER_SCALAR, listed, negator->cause));
    for (size_t i = 0; i < json_array_size(values) && compilation_spend(compiler->compilation, 2); i++) {
        json_t *value = json_array_get(values, i);
        if (schema_type_of(value) & (TYPE_ARRAY | TYPE_OBJECT)) {
            json_array_append(parts, negate(negator, schema_describe(compiler, value)));
        }
    }
    add(negator, json_pack("{s:o}", "allOf", parts));
}

static void negate_limits(const struct negator *negator) {
    static const struct {
        const char *inclusive, *exclusive;
    } SIDES[] = {{"minimum", "exclusiveMinimum"}, {"maximum", "exclusiveMaximum"}};
    static const struct {
        const char *type, *min, *max;
    } COUNTS[] = {{"string", "minLength", "maxLength"},
                  {"array", "minItems", "maxItems"},
                  {"object", "minProperties", "maxProperties"}};
    for (int side = 0; side < 2; side++) {
        json_t *inclusive = get(negator, SIDES[side].inclusive);
        json_t *exclusive = get(negator, SIDES[side].exclusive);
        if (inclusive) {
            const char *opposite = json_is_true(exclusive) ? SIDES[!side].inclusive : SIDES[!side].exclusive;
            add(negator, json_pack("{s:s, s:O}", "type", "number", opposite, inclusive));
        }
        if (schema_is_number(exclusive)) {
            add(negator, json_pack("{s:s, s:O}", "type", "number", SIDES[!side].inclusive, exclusive));
        }
    }
    for (size_t i = 0; i < COUNT_OF(COUNTS); i++) {
        long double min = schema_number(get(negator, COUNTS[i].min));
        json_t *max = get(negator, COUNTS[i].max);
        if (min > 0) {
            add(negator, json_pack("{s:s, s:i}", "type", COUNTS[i].type, COUNTS[i].max, (int)min - 1));
        }
        if (max && schema_number(max) < MAX_MINIMUM) {
            add(negator,
                json_pack("{s:s, s:i}", "type", COUNTS[i].type, COUNTS[i].min, (int)schema_number(max) + 1));
        }
    }
}

static void negate_scalars(const struct negator *negator) {
    if (get(negator, "type")) {
        add_violation(negator, NULL, OTHER_TYPE);
    }
    if (get(negator, "enum")) {
        negate_values(negator, json_incref(get(negator, "enum")));
    }
    if (get(negator, "const")) {
        negate_values(negator, json_pack("[O]", get(negator, "const")));
    }
    if (get(negator, "multipleOf")) {
        add_violation(negator, "number", NO_MULTIPLE);
    }
    if (get(negator, "pattern")) {
        add_violation(negator, "string", NO_MATCH);
    }
    if (string_format_find(json_string_value(get(negator, "format")))) {
        add_violation(negator, "string", OTHER_FORMAT);
    }
}

static void negate_items(const struct negator *negator) {
    json_t *prefix = term_prefix(negator->schema);
    for (size_t i = 0;
         i < json_array_size(prefix) && compilation_spend(negator->compiler->compilation, 4 * i); i++) {
        json_t *items = json_array();
        while (json_array_size(items) < i) {
            json_array_append(items, json_true());
        }
        json_array_append(items, negate(negator, json_array_get(prefix, i)));
        add(negator,
            json_pack("{s:s, s:i, s:o}", "type", "array", "minItems", (int)i + 1, "prefixItems", items));
    }
    json_t *others = negate(negator, term_other_items(negator->schema));
    if (json_is_true(others)) {
        add(negator, json_pack("{s:s, s:i}", "type", "array", "minItems", (int)json_array_size(prefix) + 1));
    } else if (!json_is_false(others)) {
        add_violation(negator, "array", WRONG_ITEM);
    }
    if (json_is_true(get(negator, "uniqueItems"))) {
        add_violation(negator, "array", EQUAL_ITEMS);
    }
    json_t *contains = get(negator, "contains");
    long double min = get(negator, "minContains") ? schema_number(get(negator, "minContains")) : 1;
    json_t *max = get(negator, "maxContains");
    if (contains && min == 1) {
        add(negator,
            json_pack("{s:s, s:{s:[O]}}", "type", "array", "items", "allOf", negate(negator, contains)));
    } else if (contains && min > 1) {
        add(negator, json_pack("{s:s, s:O, s:i, s:i}", "type", "array", "contains", contains, "minContains",
                               0, "maxContains", (int)min - 1));
    }
    if (contains && max && schema_number(max) < MAX_MINIMUM) {
        add(negator, json_pack("{s:s, s:O, s:i}", "type", "array", "contains", contains, "minContains",
                               (int)schema_number(max) + 1));
    }
}

/* An object that has no such member, as a schema. */
static json_t *without_member(struct word name) {
    return json_pack("{s:{s%:b}}", "properties", name.text, name.length, false);
}

/* An object that has the member, and fits `term`. */
static json_t *with_member(struct word name, json_t *term) {
    return json_pack("{s:s, s:[s%], s:[O]}", "type", "object", "required", name.text, name.length, "allOf",
                     term);
}

/* A test of one member, as in most "if"s, becomes plain branches, since the proofs cannot see into a
 * violation. With more members the branches would multiply. */
static void negate_members(const struct negator *negator) {
    json_t *required = get(negator, "required");
    json_t *properties = get(negator, "properties");
    if (json_array_size(required) > 1 || json_object_size(properties) > 1 ||
        get(negator, "patternProperties") || get(negator, "additionalProperties") ||
        get(negator, "propertyNames")) {
        add_violation(negator, "object", WRONG_MEMBER);
        return;
    }
    if (json_array_size(required) == 1) {
        add(negator, json_pack("{s:s, s:[o]}", "type", "object", "allOf",
                               without_member(schema_word(json_array_get(required, 0)))));
    }
    void *entry = json_object_iter(properties);
    if (entry) {
        struct word name = schema_key(entry);
        json_t *wrong = json_pack("{s:{s%:O}}", "properties", name.text, name.length,
                                  negate(negator, json_object_iter_value(entry)));
        add(negator, with_member(name, schema_keep(negator->compiler, wrong)));
    }
}

static const char *const DEPENDENCIES[] = {"dependencies", "dependentRequired", "dependentSchemas"};

static void negate_dependencies(const struct negator *negator, json_t *dependencies) {
    struct schema_compiler *compiler = negator->compiler;
    for (void *entry = json_object_iter(dependencies); entry && !compiler->compilation->failed;
         entry = json_object_iter_next(dependencies, entry)) {
        json_t *needed = json_object_iter_value(entry);
        needed =
            json_is_array(needed) ? schema_keep(compiler, json_pack("{s:O}", "required", needed)) : needed;
        add(negator, with_member(schema_key(entry), negate(negator, needed)));
    }
}

static void add_none_of(const struct negator *negator, json_t *branches) {
    json_t *parts = json_array();
    for (size_t i = 0; i < json_array_size(branches); i++) {
        json_array_append(parts, negate(negator, json_array_get(branches, i)));
    }
    add(negator, json_pack("{s:o}", "allOf", parts));
}

static void add_two_of(const struct negator *negator, json_t *branches) {
    struct schema_compiler *compiler = negator->compiler;
    for (size_t i = 0; i < json_array_size(branches) && !compiler->compilation->failed; i++) {
        json_t *one = json_array_get(branches, i);
        struct terms terms = terms_with(compiler, (struct terms){0}, one);
        for (size_t j = 0; j < i; j++) {
            if (!schema_is_excluded(compiler, terms, json_array_get(branches, j))) {
                add(negator, json_pack("{s:[O, O]}", "allOf", json_array_get(branches, j), one));
            }
        }
    }
}

static void negate_combinations(const struct negator *negator) {
    for (size_t i = 0; i < json_array_size(get(negator, "allOf")) && !negator->compiler->compilation->failed;
         i++) {
        add_negation(negator, json_array_get(get(negator, "allOf"), i));
    }
    if (get(negator, "anyOf")) {
        add_none_of(negator, get(negator, "anyOf"));
    }
    if (get(negator, "oneOf")) {
        add_none_of(negator, get(negator, "oneOf"));
        add_two_of(negator, get(negator, "oneOf"));
    }
    if (get(negator, "not")) {
        add(negator, json_incref(get(negator, "not")));
    }
    json_t *test = get(negator, "if");
    if (test) {
        add(negator, json_pack("{s:[O, O]}", "allOf", test, negate(negator, get(negator, "then"))));
        add(negator,
            json_pack("{s:[O, O]}", "allOf", negate(negator, test), negate(negator, get(negator, "else"))));
    }
    for (size_t i = 0; i < COUNT_OF(DEPENDENCIES); i++) {
        negate_dependencies(negator, get(negator, DEPENDENCIES[i]));
    }
}

static void list_negations(struct schema_compiler *compiler, struct schema_node *negation) {
    struct negator negator = {compiler, negation, negation->negated, negation->schema};
    const struct schema_node *node = schema_node(compiler, negation->negated);
    if (json_array_size(negator.branches) > 0 || !compilation_spend(compiler->compilation, 200)) {
        return;
    }
    if (node->or_null) {
        add_none_of(&negator, node->or_null);
        return;
    }
    if (!node->only_refers) {
        negate_scalars(&negator);
        negate_limits(&negator);
        negate_items(&negator);
        negate_members(&negator);
        negate_combinations(&negator);
    }
    add_negation(&negator, node->target);
}

/* A member that needs another makes a violation, which an object checks as it goes: branches would double
 * with each. */
static void add_dependencies(struct schema_compiler *compiler, json_t *conditions, json_t *dependencies,
                             const struct schema_node *cause) {
    for (void *entry = json_object_iter(dependencies); entry && !compiler->compilation->failed;
         entry = json_object_iter_next(dependencies, entry)) {
        struct word name = schema_key(entry);
        json_t *needed = json_object_iter_value(entry);
        for (size_t i = 0;
             i < json_array_size(needed) && compilation_spend(compiler->compilation, 200 + name.length);
             i++) {
            json_t *forbidden = schema_keep(compiler, without_member(schema_word(json_array_get(needed, i))));
            json_object_set_new(forbidden, "required", json_pack("[s%]", name.text, name.length));
            json_array_append(conditions, make_violation(compiler, WRONG_MEMBER, forbidden, cause));
        }
        if (!json_is_array(needed)) {
            json_array_append(conditions,
                              schema_either(compiler, schema_keep(compiler, without_member(name)),
                                            schema_keep(compiler, with_member(name, needed)), cause));
        }
    }
}

json_t *schema_conditions(struct schema_compiler *compiler, const struct schema_node *node) {
    json_t *schema = node->schema;
    json_t *conditions = schema_keep(compiler, json_array());
    struct schema_node cause = {.path = node->path, .keyword = "not"};
    if (json_object_get(schema, "not")) {
        json_array_append(conditions, schema_negation(compiler, json_object_get(schema, "not"), &cause));
    }
    json_t *test = json_object_get(schema, "if");
    if (test) {
        cause.keyword = "if";
        json_t *met = json_pack("{s:[O, O*]}", "allOf", test, json_object_get(schema, "then"));
        json_t *unmet = json_pack("{s:[O, O*]}", "allOf", schema_negation(compiler, test, &cause),
                                  json_object_get(schema, "else"));
        json_array_append(conditions, schema_either(compiler, schema_keep(compiler, met),
                                                    schema_keep(compiler, unmet), &cause));
    }
    for (size_t i = 0; i < COUNT_OF(DEPENDENCIES); i++) {
        cause.keyword = DEPENDENCIES[i];
        add_dependencies(compiler, conditions, json_object_get(schema, DEPENDENCIES[i]), &cause);
    }
    return conditions;
}

/* Choosing among branches, until what is left of the terms is a plain conjunction. */

enum {
    MAX_CASES = 256
};

/* A branch of oneOf must not fit the others. The discriminator is required no sooner than here: a validator
 * does not require it, so no proof that a value fails the oneOf may rest on it. */
struct terms *schema_branches(struct schema_compiler *compiler, struct terms context,
                              const struct schema_node *branches) {
    struct compilation *compilation = compiler->compilation;
    size_t count = json_array_size(branches->schema);
    struct terms *all = compilation_new(compilation, count, sizeof *all);
    schema_locate_errors(compiler, branches->schema, NULL);
    context = terms_with(compiler, context, branches->tag);
    for (size_t i = 0; i < count && !compilation->failed; i++) {
        json_t *branch = json_array_get(branches->schema, i);
        struct terms own = terms_with(compiler, context, branch);
        all[i] = own;
        for (size_t j = 0; j < i && branches->branching == ONE_OF; j++) {
            json_t *other = json_array_get(branches->schema, j);
            if (!schema_is_excluded(compiler, own, other)) {
                all[i] = terms_with(compiler, all[i], schema_negation(compiler, other, branches));
                all[j] = terms_with(compiler, all[j], schema_negation(compiler, branch, branches));
            }
        }
    }
    return all;
}

/* Whether the terms have the schema, or a copy of it. */
static bool includes(struct schema_compiler *compiler, struct terms terms, json_t *schema) {
    for (size_t i = 0; i < terms.count; i++) {
        if (terms.items[i] == schema) {
            return true;
        }
        const struct schema_node *node = schema_node(compiler, terms.items[i]);
        if (node && node->resource == schema_node(compiler, schema)->resource &&
            schema_are_equal(compiler->compilation, terms.items[i], schema)) {
            return true;
        }
    }
    return false;
}

struct search {
    struct schema_compiler *compiler;
    struct cases cases;
    size_t capacity;
};

static void add_cases(struct search *search, struct terms terms) {
    struct schema_compiler *compiler = search->compiler;
    if (compiler->compilation->failed || is_plainly_impossible(compiler, terms, QUICK)) {
        return;
    }
    struct schema_node *branches = terms_take_branches(compiler, &terms, NEGATION);
    while (branches && branches->negated && schema_is_excluded(compiler, terms, branches->negated)) {
        branches = terms_take_branches(compiler, &terms, NEGATION);
    }
    if (!branches) {
        if (search->cases.count == MAX_CASES) {
            compilation_fail(compiler->compilation, "too complex: it makes more than %d cases for one value",
                             MAX_CASES);
        }
        search->cases.all =
            memory_grow(search->cases.all, &search->capacity, search->cases.count + 1, sizeof terms);
        search->cases.all[search->cases.count++] = terms;
        return;
    }
    if (branches->negated) {
        if (includes(compiler, terms, branches->negated)) {
            return;
        }
        list_negations(compiler, branches);
    }
    struct terms *all = schema_branches(compiler, terms, branches);
    for (size_t i = 0; i < json_array_size(branches->schema); i++) {
        add_cases(search, all[i]);
    }
}

struct cases schema_cases(struct schema_compiler *compiler, struct terms terms) {
    struct search search = {compiler};
    add_cases(&search, terms);
    compilation_own(compiler->compilation, search.cases.all);
    return search.cases;
}
