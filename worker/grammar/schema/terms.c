#include "grammar/schema/terms.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/wide_json.h"

json_t *schema_keep(struct schema_compiler *compiler, json_t *made) {
    compilation_spend(compiler->compilation, 100);
    json_array_append_new(compiler->made, made);
    return made;
}

struct schema_node *schema_node(const struct schema_compiler *compiler, const json_t *schema) {
    return map_get(&compiler->nodes, &schema, sizeof schema);
}

struct schema_node *schema_add_node(struct schema_compiler *compiler, json_t *schema, const char *path) {
    struct schema_node *node = compilation_new(compiler->compilation, 1, sizeof *node);
    compilation_spend(compiler->compilation, 35);
    *node = (struct schema_node){schema, path};
    map_put(&compiler->nodes, &schema, sizeof schema, node);
    return node;
}

void schema_locate_errors(struct schema_compiler *compiler, const json_t *schema, const char *keyword) {
    const struct schema_node *node = schema_node(compiler, schema);
    compiler->compilation->path = node ? node->path : NULL;
    compiler->compilation->keyword = node && node->keyword ? node->keyword : keyword;
}

int32_t schema_rule(struct schema_compiler *compiler, struct terms terms) {
    if (terms_are_false(terms)) {
        return NO_TEXT;
    }
    compilation_spend(compiler->compilation, 10 + 2 * terms.count);
    int32_t number = interner_add(&compiler->met, terms.items, terms.count * sizeof *terms.items);
    if ((size_t)number == compiler->met_rules.count) {
        tokens_push(&compiler->met_rules, rules_declare(compiler->rules));
    }
    return compiler->met_rules.ids[number];
}

enum value_type schema_type_named(const json_t *name) {
    static const struct {
        const char *name;
        enum value_type type;
    } NAMES[] = {{"null", TYPE_NULL},     {"boolean", TYPE_BOOLEAN}, {"integer", TYPE_INTEGER},
                 {"number", TYPE_NUMBER}, {"string", TYPE_STRING},   {"array", TYPE_ARRAY},
                 {"object", TYPE_OBJECT}};
    for (size_t i = 0; i < COUNT_OF(NAMES) && json_is_string(name); i++) {
        if (strcmp(NAMES[i].name, json_string_value(name)) == 0) {
            return NAMES[i].type;
        }
    }
    return 0;
}

bool schema_is_number(const json_t *value) {
    return json_is_number(value) || wide_json_number(value);
}

long double schema_number(const json_t *number) {
    const char *wide = json_is_object(number) ? wide_json_number(number) : NULL;
    if (wide) {
        return strtold(wide, NULL);
    }
    return json_is_integer(number) ? (long double)json_integer_value(number) : json_real_value(number);
}

bool schema_number_is_rounded(const json_t *number) {
    const char *wide = wide_json_number(number);
    if (!wide) {
        return false;
    }
    char digits[MAX_NUMERAL_LENGTH + 1];
    int length = snprintf(digits, sizeof digits, "%.0Lf", schema_number(number));
    return length > MAX_NUMERAL_LENGTH || strcmp(digits, wide) != 0;
}

enum value_type schema_type_of(const json_t *value) {
    static const enum value_type TYPES[] = {
        [JSON_OBJECT] = TYPE_OBJECT, [JSON_ARRAY] = TYPE_ARRAY,   [JSON_STRING] = TYPE_STRING,
        [JSON_TRUE] = TYPE_BOOLEAN,  [JSON_FALSE] = TYPE_BOOLEAN, [JSON_NULL] = TYPE_NULL,
    };
    if (schema_is_number(value)) {
        return json_real_value(value) == floor(json_real_value(value)) ? TYPE_INTEGER : TYPE_FRACTION;
    }
    return value ? TYPES[json_typeof(value)] : 0;
}

bool schema_are_equal(struct compilation *compilation, json_t *left, json_t *right) {
    if (json_is_string(left)) {
        return compilation_spend(compilation, 2 + json_string_length(left) / 64) && json_equal(left, right);
    }
    enum value_type type = schema_type_of(left);
    if (!compilation_spend(compilation, 6) || type != schema_type_of(right)) {
        return false;
    }
    if (type & TYPE_NUMBER) {
        return schema_number(left) == schema_number(right);
    }
    if (json_array_size(left) != json_array_size(right) ||
        json_object_size(left) != json_object_size(right)) {
        return false;
    }
    const char *key;
    size_t at;
    json_t *part;
    json_array_foreach (left, at, part) {
        if (!schema_are_equal(compilation, part, json_array_get(right, at))) {
            return false;
        }
    }
    json_object_keylen_foreach (left, key, at, part) {
        if (!compilation_spend(compilation, at / 8) ||
            !schema_are_equal(compilation, part, json_object_getn(right, key, at))) {
            return false;
        }
    }
    return type & (TYPE_ARRAY | TYPE_OBJECT) || left == right;
}

json_t *schema_describe(struct schema_compiler *compiler, json_t *value) {
    compilation_spend(compiler->compilation, 150 * (json_array_size(value) + json_object_size(value)));
    json_t *part;
    if (json_is_array(value)) {
        json_t *items = json_array();
        size_t index;
        json_array_foreach (value, index, part) {
            json_array_append_new(items, json_pack("{s:O}", "const", part));
        }
        return schema_keep(compiler, json_pack("{s:s, s:o, s:b, s:I}", "type", "array", "prefixItems", items,
                                               "items", false, "minItems", (json_int_t)index));
    }
    json_t *properties = json_object();
    json_t *required = json_array();
    const char *key;
    size_t length;
    json_object_keylen_foreach (value, key, length, part) {
        json_object_setn_new(properties, key, length, json_pack("{s:O}", "const", part));
        json_array_append_new(required, json_stringn(key, length));
    }
    return schema_keep(compiler, json_pack("{s:s, s:o, s:o, s:b}", "type", "object", "properties", properties,
                                           "required", required, "additionalProperties", false));
}

enum {
    STEPS_PER_TERM = 60
};

static struct terms with_term(struct schema_compiler *compiler, struct terms terms, json_t *term) {
    json_t **items = compilation_new(compiler->compilation, terms.count + 1, sizeof *items);
    for (size_t i = 0; i < terms.count; i++) {
        if (terms.items[i] == term) {
            return terms;
        }
        items[i] = terms.items[i];
    }
    items[terms.count] = term;
    return (struct terms){items, terms.count + 1};
}

struct terms terms_with(struct schema_compiler *compiler, struct terms terms, json_t *schema) {
    if (!schema || !compilation_spend(compiler->compilation, STEPS_PER_TERM / 3) || json_is_true(schema)) {
        return terms;
    }
    if (!json_is_object(schema)) {
        return with_term(compiler, terms, schema);
    }
    const struct schema_node *node = schema_node(compiler, schema);
    if (node && node->or_null) {
        return with_term(compiler, terms, node->or_null);
    }
    if (node && node->only_refers) {
        return terms_with(compiler, terms, node->target);
    }
    if (!node || node->constrains) {
        terms = with_term(compiler, terms, schema);
    }
    if (node) {
        terms = terms_with(compiler, terms, node->target);
        for (size_t i = 0; i < json_array_size(node->conditions); i++) {
            terms = terms_with(compiler, terms, json_array_get(node->conditions, i));
        }
    }
    size_t index;
    json_t *part;
    json_array_foreach (json_object_get(schema, "allOf"), index, part) {
        terms = terms_with(compiler, terms, part);
    }
    json_t *unions[] = {json_object_get(schema, "anyOf"), json_object_get(schema, "oneOf")};
    for (size_t i = 0; i < COUNT_OF(unions); i++) {
        terms = unions[i] ? with_term(compiler, terms, unions[i]) : terms;
    }
    return terms;
}

bool terms_are_false(struct terms terms) {
    for (size_t i = 0; i < terms.count; i++) {
        if (json_is_false(terms.items[i])) {
            return true;
        }
    }
    return false;
}

struct schema_node *terms_take_branches(struct schema_compiler *compiler, struct terms *terms,
                                        enum branching last) {
    struct schema_node *next = NULL;
    for (size_t i = 0; i < terms->count && !(next && next->branching <= ONE_OF); i++) {
        struct schema_node *node =
            json_is_array(terms->items[i]) ? schema_node(compiler, terms->items[i]) : NULL;
        if (node && node->branching <= last && (!next || node->branching < next->branching)) {
            next = node;
        }
    }
    if (!next) {
        return NULL;
    }
    struct terms rest = {compilation_new(compiler->compilation, terms->count, sizeof *rest.items)};
    for (size_t i = 0; i < terms->count; i++) {
        if (terms->items[i] != next->schema) {
            rest.items[rest.count++] = terms->items[i];
        }
    }
    *terms = rest;
    return next;
}

struct schema_node *term_violation(const struct schema_compiler *compiler, const json_t *term,
                                   enum violation violation) {
    struct schema_node *node =
        json_is_object(term) && json_object_size(term) == 0 ? schema_node(compiler, term) : NULL;
    return node && node->violation == violation ? node : NULL;
}

/* Before draft 2020-12, an array in "items" was the prefix. */
json_t *term_prefix(const json_t *term) {
    json_t *items = json_object_get(term, "items");
    return json_is_array(items) ? items : json_object_get(term, "prefixItems");
}

json_t *term_other_items(const json_t *term) {
    json_t *items = json_object_get(term, "items");
    return json_is_array(items) ? json_object_get(term, "additionalItems") : items;
}

size_t terms_prefix_length(struct terms terms) {
    size_t length = 0;
    for (size_t i = 0; i < terms.count; i++) {
        length = MAX(length, json_array_size(term_prefix(terms.items[i])));
    }
    return length;
}

struct terms terms_of_item(struct schema_compiler *compiler, struct terms terms, size_t index) {
    struct terms item = {0};
    for (size_t i = 0; i < terms.count && compilation_spend(compiler->compilation, 10); i++) {
        json_t *own = json_array_get(term_prefix(terms.items[i]), index);
        item = terms_with(compiler, item, own ? own : term_other_items(terms.items[i]));
    }
    return item;
}

/* The values are those of `array`, or else just `single`. */
static void restrict_values(struct compilation *compilation, struct summary *summary, json_t *array,
                            json_t *single) {
    size_t count = array ? json_array_size(array) : 1;
    struct terms kept = {compilation_new(compilation, count, sizeof *kept.items)};
    for (size_t i = 0; i < count && !compilation->failed; i++) {
        json_t *value = array ? json_array_get(array, i) : single;
        bool is_kept = !summary->lists_values;
        for (size_t j = 0; j < summary->values.count && !is_kept; j++) {
            is_kept = schema_are_equal(compilation, summary->values.items[j], value);
        }
        if (is_kept && schema_type_of(value) & summary->types) {
            kept.items[kept.count++] = value;
        }
    }
    summary->values = kept;
    summary->lists_values = true;
}

static void restrict_count(struct count_range *range, const json_t *term, const char *min, const char *max) {
    json_t *lowest = json_object_get(term, min);
    json_t *highest = json_object_get(term, max);
    range->min = lowest ? MAX(range->min, schema_number(lowest)) : range->min;
    range->max = highest ? MIN(range->max, schema_number(highest)) : range->max;
}

/* `sign` is 1 for a lower bound and -1 for an upper one. */
static void restrict_bound(struct bound *bound, const json_t *number, int sign, bool is_exclusive) {
    if (!number || json_is_boolean(number)) {
        return;
    }
    long double value = schema_number(number);
    if (value * sign > bound->value * sign) {
        *bound = (struct bound){value};
    }
    if (value == bound->value) {
        bound->is_exclusive |= is_exclusive;
        bound->is_rounded |= schema_number_is_rounded(number);
    }
}

static void restrict_side(struct bound *bound, const json_t *inclusive, const json_t *exclusive, int sign) {
    restrict_bound(bound, inclusive, sign, json_is_true(exclusive));
    restrict_bound(bound, exclusive, sign, true);
}

enum value_type schema_types_of_term(json_t *term) {
    json_t *names = json_object_get(term, "type");
    enum value_type types = names || json_is_false(term) ? schema_type_named(names) : TYPE_ANY;
    size_t index;
    json_t *name;
    json_array_foreach (names, index, name) {
        types |= schema_type_named(name);
    }
    return types;
}

bool terms_exclude(struct schema_compiler *compiler, struct terms terms, json_t *value) {
    for (size_t i = 0; i < terms.count && compilation_spend(compiler->compilation, 1); i++) {
        const struct schema_node *violation = term_violation(compiler, terms.items[i], OTHER_SCALAR);
        size_t index;
        json_t *excluded;
        json_array_foreach (violation ? json_object_get(violation->negated, "enum") : NULL, index, excluded) {
            if (schema_are_equal(compiler->compilation, excluded, value)) {
                return true;
            }
        }
    }
    return false;
}

struct summary terms_summarize(struct schema_compiler *compiler, struct terms terms) {
    struct compilation *compilation = compiler->compilation;
    struct count_range any = {0, UNLIMITED};
    struct summary summary = {TYPE_ANY, .low = {-INFINITY}, {INFINITY}, .length = any, any, any};
    for (size_t i = 0; i < terms.count && !compilation->failed; i++) {
        compilation_spend(compilation, 4 * json_array_size(json_object_get(terms.items[i], "type")));
        const struct schema_node *violation = term_violation(compiler, terms.items[i], OTHER_TYPE);
        summary.types &=
            violation ? ~schema_types_of_term(violation->negated) : schema_types_of_term(terms.items[i]);
    }
    for (size_t i = 0; i < terms.count && compilation_spend(compilation, STEPS_PER_TERM); i++) {
        json_t *term = terms.items[i];
        if (json_object_get(term, "enum")) {
            restrict_values(compilation, &summary, json_object_get(term, "enum"), NULL);
        }
        if (json_object_get(term, "const")) {
            restrict_values(compilation, &summary, NULL, json_object_get(term, "const"));
        }
        restrict_count(&summary.length, term, "minLength", "maxLength");
        restrict_count(&summary.items, term, "minItems", "maxItems");
        restrict_count(&summary.properties, term, "minProperties", "maxProperties");
        restrict_side(&summary.low, json_object_get(term, "minimum"),
                      json_object_get(term, "exclusiveMinimum"), 1);
        restrict_side(&summary.high, json_object_get(term, "maximum"),
                      json_object_get(term, "exclusiveMaximum"), -1);
    }
    size_t kept = 0;
    for (size_t i = 0; i < summary.values.count; i++) {
        summary.values.items[kept] = summary.values.items[i];
        kept += !terms_exclude(compiler, terms, summary.values.items[i]);
    }
    summary.values.count = kept;
    return summary;
}

struct dfa schema_pattern(struct schema_compiler *compiler, struct word pattern, enum regex_mode mode) {
    struct buffer key = {0};
    *buffer_extend(&key, 1) = mode;
    buffer_append(&key, pattern.text, pattern.length);
    compilation_spend(compiler->compilation, 10 + key.length / 4);
    struct dfa *dfa = map_get(&compiler->dfas, key.data, key.length);
    if (!dfa) {
        dfa = compilation_new(compiler->compilation, 1, sizeof *dfa);
        *dfa = regex_compile(compiler->compilation, pattern, mode);
        map_put(&compiler->dfas, key.data, key.length, dfa);
    }
    buffer_free(&key);
    return *dfa;
}

void schema_restrict(struct schema_compiler *compiler, struct language *language,
                     enum combination combination, struct dfa dfa) {
    bool is_first = combination == IN_BOTH && language->dfa.states == compiler->any_text.states;
    language->dfa = is_first ? dfa : dfa_combine(compiler->compilation, language->dfa, combination, dfa);
}

bool schema_language_has(struct schema_compiler *compiler, struct language language, struct word word) {
    return compilation_spend(compiler->compilation, word.length) && language_has(&language, word);
}
