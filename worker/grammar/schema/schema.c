#include "base/memory.h"
#include "grammar/schema/check.h"
#include "grammar/schema/containers.h"

struct union_rule {
    int32_t rule;
    const struct schema_node *node;
    struct union_rule *next;
};

struct schema_compiler *schema_compiler_new(struct rules *rules, const struct notation *notation) {
    struct schema_compiler *compiler = memory_new(1, sizeof *compiler);
    compiler->compilation = rules->compilation;
    compiler->rules = rules;
    compiler->made = json_array();
    compiler->any_string = schema_keep(compiler, json_pack("{s:s}", "type", "string"));
    compiler->no_string = schema_keep(
        compiler, json_pack("{s:[sssss]}", "type", "null", "boolean", "number", "array", "object"));
    compiler->notation = *notation;
    compiler->any_text = dfa_of_lengths(rules->compilation, 0, UNLIMITED);
    compiler->comma = RULES_SEQUENCE(rules, rules_text(rules, ","), WHITESPACE);
    compiler->colon = RULES_SEQUENCE(rules, WHITESPACE, rules_text(rules, ":"), WHITESPACE);
    compiler->brackets[0] = rules_text(rules, "[");
    compiler->brackets[1] = rules_text(rules, "]");
    compiler->braces[0] = rules_text(rules, "{");
    compiler->braces[1] = rules_text(rules, "}");
    return compiler;
}

void schema_compiler_free(struct schema_compiler *compiler) {
    map_free(&compiler->nodes, NULL);
    map_free(&compiler->dfas, NULL);
    map_free(&compiler->outer_rules, NULL);
    map_free(&compiler->scalars, NULL);
    interner_free(&compiler->met);
    tokens_free(&compiler->met_rules);
    /* Negations may refer to each other in a cycle, which reference counting would never free. */
    for (size_t i = 0; i < json_array_size(compiler->made); i++) {
        json_array_clear(json_array_get(compiler->made, i));
    }
    json_decref(compiler->made);
    free(compiler);
}

static int32_t define(struct schema_compiler *compiler, struct terms terms);

static int32_t define_union(struct schema_compiler *compiler, struct cases cases,
                            const struct schema_node *node) {
    int32_t *choices = compilation_new(compiler->compilation, cases.count, sizeof *choices);
    for (size_t i = 0; i < cases.count; i++) {
        choices[i] = (notation_is_outer(compiler) ? define : schema_rule)(compiler, cases.all[i]);
    }
    struct union_rule *made = compilation_new(compiler->compilation, 1, sizeof *made);
    *made = (struct union_rule){rules_group(compiler->rules, RULE_CHOICE, choices, cases.count), node,
                                compiler->unions};
    compiler->unions = made;
    return made->rule;
}

/* Such a union would overflow a matcher at the opening quote. */
static void refuse_heavy_unions(struct schema_compiler *compiler) {
    for (; compiler->unions && !compiler->compilation->failed; compiler->unions = compiler->unions->next) {
        if (rules_weigh_strings(compiler->rules, compiler->unions->rule) > MAX_TOTAL_WEIGHT) {
            schema_locate_errors(compiler, compiler->unions->node->schema, NULL);
            compilation_fail(
                compiler->compilation,
                "has too many kinds of string; up to %d patterns and formats can be followed at once",
                MAX_TOTAL_WEIGHT / WEIGHT_OF_PATTERN);
        }
    }
}

/* For an array or an object that "enum" or "const" lists. The other terms apply to its parts as usual. */
static int32_t define_listed_container(struct schema_compiler *compiler, struct terms terms,
                                       struct summary summary, json_t *value) {
    if (json_is_array(value) && !schema_uniqueness_fits(compiler, terms, value)) {
        return NO_TEXT;
    }
    terms = terms_with(compiler, terms, schema_describe(compiler, value));
    summary.items.min = MAX(summary.items.min, (int32_t)json_array_size(value));
    return (json_is_array(value) ? schema_array : schema_object)(compiler, terms, &summary);
}

static int32_t define(struct schema_compiler *compiler, struct terms terms) {
    if (compiler->compilation->failed || terms_are_false(terms)) {
        return NO_TEXT;
    }
    struct terms context = terms;
    const struct schema_node *branches = terms_take_branches(compiler, &context, NEGATION);
    if (branches && branches->branching <= ONE_OF) {
        struct cases cases = {schema_branches(compiler, context, branches),
                              json_array_size(branches->schema)};
        return define_union(compiler, cases, branches);
    }
    if (branches) {
        return define_union(compiler, schema_cases(compiler, terms), branches);
    }
    struct summary summary = terms_summarize(compiler, terms);
    struct tokens choices = {0};
    tokens_push(&choices, schema_scalars(compiler, terms, &summary));
    for (size_t i = 0; i < summary.values.count && !compiler->compilation->failed; i++) {
        json_t *value = summary.values.items[i];
        if (schema_type_of(value) & (TYPE_ARRAY | TYPE_OBJECT)) {
            tokens_push(&choices, define_listed_container(compiler, terms, summary, value));
        }
    }
    if (!summary.lists_values && summary.types & TYPE_ARRAY) {
        tokens_push(&choices, schema_array(compiler, terms, &summary));
    }
    if (!summary.lists_values && summary.types & TYPE_OBJECT) {
        tokens_push(&choices, schema_object(compiler, terms, &summary));
    }
    int32_t rule = rules_group(compiler->rules, RULE_CHOICE, choices.ids, choices.count);
    tokens_free(&choices);
    return rule;
}

/* With punctuation of its own, it shares no rule with an inner object of the same schema. */
static int32_t root_rule(struct schema_compiler *compiler, json_t *schema) {
    struct terms terms = terms_with(compiler, (struct terms){0}, schema);
    if (compiler->notation.infix == NO_TEXT) {
        return schema_rule(compiler, terms);
    }
    int32_t *rule = map_get(&compiler->outer_rules, &schema, sizeof schema);
    if (!rule) {
        rule = compilation_new(compiler->compilation, 1, sizeof *rule);
        map_put(&compiler->outer_rules, &schema, sizeof schema, rule);
        compiler->outermost = schema;
        schema_locate_errors(compiler, schema, NULL);
        *rule = define(compiler, terms);
        compiler->outermost = NULL;
    }
    return *rule;
}

int32_t schema_compile(struct schema_compiler *compiler, json_t *schema) {
    struct compilation *compilation = compiler->compilation;
    schema_check(compiler, schema);
    int32_t root = root_rule(compiler, schema);
    for (; compiler->defined < compiler->met.count && !compilation->failed; compiler->defined++) {
        size_t size;
        const void *items = interner_key(&compiler->met, compiler->defined, &size);
        struct terms terms = {compilation_own(compilation, memory_copy(items, size)),
                              size / sizeof(json_t *)};
        schema_locate_errors(compiler, terms.count > 0 ? terms.items[0] : NULL, NULL);
        int32_t definition = define(compiler, terms);
        rules_define(compiler->rules, compiler->met_rules.ids[compiler->defined], definition);
    }
    refuse_heavy_unions(compiler);
    schema_locate_errors(compiler, NULL, NULL);
    return root;
}

void schema_explain_emptiness(struct schema_compiler *compiler) {
    if (compiler->narrowed) {
        schema_locate_errors(compiler, compiler->narrowed, NULL);
        compilation_fail(compiler->compilation, "cannot be enforced, since no answer fits unless it takes "
                                                "several undeclared properties to do so");
    }
}
