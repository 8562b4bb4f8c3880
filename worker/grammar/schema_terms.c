#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "grammar/schema_parts.h"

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
    const struct schema_place *place = schema_place(compiler, schema);
    if (place && place->or_null) {
        return with_term(compiler, terms, place->or_null);
    }
    json_t *negated = json_object_get(schema, "not");
    if (json_is_false(schema) || (negated && !json_is_false(negated))) {
        return with_term(compiler, terms, json_false());
    }
    if (!place || place->constrains) {
        terms = with_term(compiler, terms, schema);
    }
    if (place) {
        terms = terms_with(compiler, terms_with(compiler, terms, place->target), place->tag);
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

json_t *terms_take_branches(struct schema_compiler *compiler, struct terms *terms) {
    json_t *branches = NULL;
    struct terms rest = {compilation_new(compiler->compilation, terms->count, sizeof *rest.items)};
    for (size_t i = 0; i < terms->count; i++) {
        if (!branches && json_is_array(terms->items[i])) {
            branches = terms->items[i];
        } else {
            rest.items[rest.count++] = terms->items[i];
        }
    }
    *terms = rest;
    return branches;
}

/* Before draft 2020-12, an array in "items" was the prefix. */
static json_t *prefix_of(json_t *term) {
    json_t *items = json_object_get(term, "items");
    return json_is_array(items) ? items : json_object_get(term, "prefixItems");
}

size_t terms_prefix_length(struct terms terms) {
    size_t length = 0;
    for (size_t i = 0; i < terms.count; i++) {
        length = MAX(length, json_array_size(prefix_of(terms.items[i])));
    }
    return length;
}

struct terms terms_of_item(struct schema_compiler *compiler, struct terms terms, size_t index) {
    struct terms item = {0};
    for (size_t i = 0; i < terms.count && compilation_spend(compiler->compilation, 10); i++) {
        json_t *rest = json_object_get(terms.items[i], "items");
        rest = json_is_array(rest) ? json_object_get(terms.items[i], "additionalItems") : rest;
        json_t *own = json_array_get(prefix_of(terms.items[i]), index);
        item = terms_with(compiler, item, own ? own : rest);
    }
    return item;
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

long double schema_number(const json_t *number) {
    return json_is_integer(number) ? (long double)json_integer_value(number) : json_real_value(number);
}

/* 0 for NULL. */
static enum value_type type_of(const json_t *value) {
    static const enum value_type TYPES[] = {
        [JSON_OBJECT] = TYPE_OBJECT,   [JSON_ARRAY] = TYPE_ARRAY,  [JSON_STRING] = TYPE_STRING,
        [JSON_INTEGER] = TYPE_INTEGER, [JSON_REAL] = TYPE_INTEGER, [JSON_TRUE] = TYPE_BOOLEAN,
        [JSON_FALSE] = TYPE_BOOLEAN,   [JSON_NULL] = TYPE_NULL,
    };
    if (!value) {
        return 0;
    }
    return json_real_value(value) == floor(json_real_value(value)) ? TYPES[json_typeof(value)]
                                                                   : TYPE_FRACTION;
}

/* Unlike for json_equal, 1 is 1.0. */
static bool are_equal(struct compilation *compilation, json_t *left, json_t *right) {
    if (!compilation_spend(compilation, 2 + json_string_length(left) / 64) ||
        type_of(left) != type_of(right) || json_array_size(left) != json_array_size(right) ||
        json_object_size(left) != json_object_size(right)) {
        return false;
    }
    const char *key;
    size_t at;
    json_t *part;
    json_array_foreach (left, at, part) {
        if (!are_equal(compilation, part, json_array_get(right, at))) {
            return false;
        }
    }
    json_object_keylen_foreach (left, key, at, part) {
        if (!compilation_spend(compilation, at / 8) ||
            !are_equal(compilation, part, json_object_getn(right, key, at))) {
            return false;
        }
    }
    if (json_is_number(left)) {
        return schema_number(left) == schema_number(right);
    }
    return json_is_array(left) || json_is_object(left) || json_equal(left, right);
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
            is_kept = are_equal(compilation, summary->values.items[j], value);
        }
        if (is_kept && type_of(value) & summary->types) {
            kept.items[kept.count++] = value;
        }
    }
    summary->values = kept;
    summary->lists_values = true;
}

static void restrict_count(struct count_range *range, const json_t *term, const char *min, const char *max) {
    json_t *highest = json_object_get(term, max);
    range->min = MAX(range->min, json_number_value(json_object_get(term, min)));
    range->max = highest ? MIN(range->max, json_number_value(highest)) : range->max;
}

/* `sign` is 1 for a lower bound and -1 for an upper one. */
static void restrict_bound(struct bound *bound, const json_t *number, int sign, bool is_exclusive) {
    long double value = schema_number(number);
    if (json_is_number(number) &&
        (value * sign > bound->value * sign || (value == bound->value && is_exclusive))) {
        *bound = (struct bound){value, is_exclusive};
    }
}

static void restrict_side(struct bound *bound, const json_t *inclusive, const json_t *exclusive, int sign) {
    restrict_bound(bound, inclusive, sign, json_is_true(exclusive));
    restrict_bound(bound, exclusive, sign, true);
}

static void restrict_multiple(struct summary *summary, json_t *term) {
    long double divisor = schema_number(json_object_get(term, "multipleOf"));
    if (divisor == 0) {
        return;
    }
    long double other = summary->numerals.multiple_of > 0 ? summary->numerals.multiple_of : divisor;
    if (fmodl(divisor, MULTIPLE_UNIT) != 0 || MAX(divisor, other) > MAX_DIVISOR) {
        summary->odd_multiple = term;
        return;
    }
    long double common = divisor;
    for (long double rest = other; rest != 0;) {
        long double remainder = fmodl(common, rest);
        common = rest;
        rest = remainder;
    }
    summary->numerals.multiple_of = divisor / common * other;
}

static enum value_type types_of_term(json_t *term) {
    json_t *names = json_object_get(term, "type");
    enum value_type types = names || json_is_false(term) ? schema_type_named(names) : TYPE_ANY;
    size_t index;
    json_t *name;
    json_array_foreach (names, index, name) {
        types |= schema_type_named(name);
    }
    return types;
}

struct summary terms_summarize(struct schema_compiler *compiler, struct terms terms) {
    struct compilation *compilation = compiler->compilation;
    struct count_range any = {0, UNLIMITED};
    struct summary summary = {TYPE_ANY, .numerals = {{-INFINITY}, {INFINITY}}, .length = any, any, any};
    for (size_t i = 0; i < terms.count && !compilation->failed; i++) {
        compilation_spend(compilation, 4 * json_array_size(json_object_get(terms.items[i], "type")));
        summary.types &= types_of_term(terms.items[i]);
    }
    summary.numerals.only_integers = !(summary.types & TYPE_FRACTION);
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
        restrict_side(&summary.numerals.low, json_object_get(term, "minimum"),
                      json_object_get(term, "exclusiveMinimum"), 1);
        restrict_side(&summary.numerals.high, json_object_get(term, "maximum"),
                      json_object_get(term, "exclusiveMaximum"), -1);
        restrict_multiple(&summary, term);
    }
    return summary;
}
