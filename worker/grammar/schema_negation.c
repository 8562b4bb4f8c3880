/* "not", "if" and dependencies, as branches. A value does not fit a schema if it breaks any one keyword, so a
 * negation is a union with a branch for each. Negations are made once and listed late, which lets them refer
 * to themselves. */
#include "base/memory.h"
#include "grammar/schema_parts.h"
#include "grammar/string_format.h"

/* The branches that are being listed. */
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

static struct word key_of(void *entry) {
    return (struct word){json_object_iter_key(entry), json_object_iter_key_len(entry)};
}

/* An object that has the member, and fits `term`. */
static json_t *with_member(struct word name, json_t *term) {
    return json_pack("{s:s, s:[s%], s:[O]}", "type", "object", "required", name.text, name.length, "allOf",
                     term);
}

/* A test of one member, as in most "if"s, gets branches of its own: proofs see into those, and not into a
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
        struct word name = key_of(entry);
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
        add(negator, with_member(key_of(entry), negate(negator, needed)));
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

void schema_list_negations(struct schema_compiler *compiler, struct schema_node *negation) {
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
        struct word name = key_of(entry);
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
