#include "grammar/schema/scalars.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "grammar/schema/notation.h"
#include "grammar/schema/string_format.h"

static void restrict_to_format(struct schema_compiler *compiler, struct language *language, json_t *term) {
    const struct string_format *format =
        string_format_find(json_string_value(json_object_get(term, "format")));
    if (format) {
        schema_locate_errors(compiler, term, "format");
        struct word pattern = {format->pattern, strlen(format->pattern)};
        schema_restrict(compiler, language, IN_BOTH, schema_pattern(compiler, pattern, REGEX_WHOLE));
        language->max_length = MIN(language->max_length, format->max_length ? format->max_length : UNLIMITED);
    }
}

/* The strings among `values` that `language` has. */
static struct dfa of_listed(struct schema_compiler *compiler, struct terms values, struct language language) {
    struct word *words = compilation_new(compiler->compilation, values.count, sizeof *words);
    size_t count = 0;
    for (size_t i = 0; i < values.count; i++) {
        if (json_is_string(values.items[i]) &&
            schema_language_has(compiler, language, schema_word(values.items[i]))) {
            words[count++] = schema_word(values.items[i]);
        }
    }
    return dfa_of_words(compiler->compilation, words, count);
}

static void exclude_listed(struct schema_compiler *compiler, struct language *language, json_t *listed) {
    struct terms values = {compilation_new(compiler->compilation, json_array_size(listed), sizeof(json_t *))};
    for (; values.count < json_array_size(listed); values.count++) {
        values.items[values.count] = json_array_get(listed, values.count);
    }
    schema_restrict(compiler, language, IN_FIRST_ONLY, of_listed(compiler, values, *language));
}

/* A validator that treats formats as annotations finds this format in every string, so no string fits its
 * negation. That is an error if it would drop strings that the schema asks for by another format, a pattern
 * or a list. */
static void exclude_format(struct schema_compiler *compiler, struct language *language, struct terms terms,
                           const struct schema_node *violation, bool is_asked_for) {
    json_t *format = json_object_get(violation->negated, "format");
    for (size_t i = 0; i < terms.count; i++) {
        is_asked_for &= !json_equal(format, json_object_get(terms.items[i], "format"));
    }
    if (is_asked_for) {
        schema_locate_errors(compiler, violation->schema, NULL);
        compilation_fail(compiler->compilation,
                         "cannot be enforced, since it needs a string not to have the format %s",
                         json_string_value(format));
    }
    language->dfa = dfa_of_words(compiler->compilation, NULL, 0);
}

struct language schema_strings(struct schema_compiler *compiler, struct terms terms,
                               const struct summary *summary) {
    struct language language = {compiler->any_text, summary->length.min, summary->length.max};
    for (size_t i = 0; i < terms.count; i++) {
        json_t *pattern = json_object_get(terms.items[i], "pattern");
        if (pattern) {
            schema_locate_errors(compiler, terms.items[i], "pattern");
            schema_restrict(compiler, &language, IN_BOTH,
                            schema_pattern(compiler, schema_word(pattern), REGEX_SEARCH));
        }
        restrict_to_format(compiler, &language, terms.items[i]);
    }
    bool is_asked_for = summary->lists_values || language.dfa.states != compiler->any_text.states;
    for (size_t i = 0; i < terms.count; i++) {
        const struct schema_node *violation = term_violation(compiler, terms.items[i], NO_MATCH);
        if (violation) {
            schema_locate_errors(compiler, violation->negated, "pattern");
            struct word pattern = schema_word(json_object_get(violation->negated, "pattern"));
            schema_restrict(compiler, &language, IN_FIRST_ONLY,
                            schema_pattern(compiler, pattern, REGEX_SEARCH_EITHER));
        }
        violation = term_violation(compiler, terms.items[i], OTHER_SCALAR);
        if (violation && !summary->lists_values) {
            exclude_listed(compiler, &language, json_object_get(violation->negated, "enum"));
        }
    }
    compiler->compilation->keyword = NULL;
    if (summary->lists_values) {
        language = (struct language){of_listed(compiler, summary->values, language), 0, UNLIMITED};
    }
    for (size_t i = 0; i < terms.count && !dfa_is_empty(language.dfa); i++) {
        const struct schema_node *violation = term_violation(compiler, terms.items[i], OTHER_FORMAT);
        if (violation) {
            exclude_format(compiler, &language, terms, violation, is_asked_for);
        }
    }
    return language;
}

struct dfa schema_dfa(struct schema_compiler *compiler, struct language language) {
    if (language.min_length > 0 || language.max_length != UNLIMITED) {
        schema_restrict(compiler, &language, IN_BOTH,
                        dfa_of_lengths(compiler->compilation, language.min_length, language.max_length));
    }
    return language.dfa;
}

struct language schema_unite(struct schema_compiler *compiler, struct cases cases, schema_speller *spell) {
    struct language all = {dfa_of_words(compiler->compilation, NULL, 0), 0, UNLIMITED};
    for (size_t i = 0; i < cases.count && !compiler->compilation->failed; i++) {
        struct summary summary = terms_summarize(compiler, cases.all[i]);
        struct language language = spell(compiler, cases.all[i], &summary);
        if (cases.count == 1) {
            return language;
        }
        schema_restrict(compiler, &all, IN_EITHER, schema_dfa(compiler, language));
    }
    return all;
}

struct language schema_all_strings(struct schema_compiler *compiler, struct terms terms) {
    return schema_unite(compiler, schema_cases(compiler, terms_with(compiler, terms, compiler->any_string)),
                        schema_strings);
}

/* The cache's entry for `description`, which it frees. A new entry is NO_TEXT. */
static int32_t *remember(struct schema_compiler *compiler, struct buffer *description) {
    compilation_spend(compiler->compilation, 50 + description->length / 4);
    int32_t *rule = map_get(&compiler->scalars, description->data, description->length);
    if (!rule) {
        rule = compilation_new(compiler->compilation, 1, sizeof *rule);
        map_put(&compiler->scalars, description->data, description->length, rule);
    }
    buffer_free(description);
    return rule;
}

int32_t schema_key_rule(struct schema_compiler *compiler, struct language keys, enum rule_role role) {
    struct dfa dfa = keys.dfa;
    struct buffer description = {0};
    buffer_format(&description, "key %d %d %d %d ", role, keys.min_length, keys.max_length, dfa.state_count);
    buffer_append(&description, dfa.states, dfa.state_count * sizeof *dfa.states);
    buffer_append(&description, dfa.edges, dfa.states[dfa.state_count].first_edge * sizeof *dfa.edges);
    int32_t *rule = remember(compiler, &description);
    if (*rule == NO_TEXT) {
        *rule = rules_give_role(compiler->rules,
                                rules_terminal(compiler->rules, keys, true, WEIGHT_OF_PATTERN), role);
    }
    return *rule;
}

static int32_t define_string(struct schema_compiler *compiler, struct terms terms,
                             const struct summary *summary) {
    static const char *const KEYWORDS[] = {"pattern", "format"};
    struct buffer description = {0};
    buffer_format(&description, "string %d %d", summary->length.min, summary->length.max);
    for (size_t i = 0; i < terms.count * COUNT_OF(KEYWORDS); i++) {
        json_t *text = json_object_get(terms.items[i / 2], KEYWORDS[i % 2]);
        if (text) {
            buffer_format(&description, " %s %zu ", KEYWORDS[i % 2], json_string_length(text));
            buffer_append(&description, json_string_value(text), json_string_length(text));
        }
    }
    for (size_t i = 0; i < terms.count; i++) {
        if (json_object_size(terms.items[i]) == 0 && !term_violation(compiler, terms.items[i], OTHER_TYPE)) {
            buffer_format(&description, " violation %p", (void *)terms.items[i]);
        }
    }
    int32_t *rule = remember(compiler, &description);
    if (*rule == NO_TEXT) {
        *rule = notation_string(compiler, schema_strings(compiler, terms, summary), WEIGHT_OF_PATTERN);
    }
    return *rule;
}

/* For a number that must be met exactly. */
static long double exact_number(struct compilation *compilation, const json_t *number) {
    if (schema_number_is_rounded(number)) {
        compilation_fail(compilation, "a number in \"enum\" or \"const\" has too many digits to enforce");
        return 0;
    }
    return schema_number(number);
}

static void add_condition(struct compilation *compilation, struct numerals *numerals, enum numeral_test test,
                          long double value) {
    struct numeral_condition *condition = compilation_new(compilation, 1, sizeof *condition);
    *condition = (struct numeral_condition){test, value, numerals->conditions};
    numerals->conditions = condition;
}

static struct numerals gather_numerals(struct schema_compiler *compiler, struct terms terms,
                                       const struct summary *summary) {
    struct compilation *compilation = compiler->compilation;
    struct numerals numerals = {summary->low, summary->high,
                                .only_integers = !(summary->types & TYPE_FRACTION)};
    if (!(summary->types & TYPE_INTEGER)) {
        add_condition(compilation, &numerals, NO_MULTIPLE_OF, 1);
    }
    for (size_t i = 0; i < terms.count; i++) {
        const struct schema_node *violation = term_violation(compiler, terms.items[i], NO_MULTIPLE);
        json_t *term = violation ? violation->negated : terms.items[i];
        if (json_object_get(term, "multipleOf")) {
            schema_locate_errors(compiler, term, "multipleOf");
            add_condition(compilation, &numerals, violation ? NO_MULTIPLE_OF : MULTIPLE_OF,
                          schema_number(json_object_get(term, "multipleOf")));
        }
        violation = summary->lists_values ? NULL : term_violation(compiler, terms.items[i], OTHER_SCALAR);
        size_t index;
        json_t *value;
        json_array_foreach (violation ? json_object_get(violation->negated, "enum") : NULL, index, value) {
            if (compilation_spend(compilation, 1) && schema_is_number(value)) {
                add_condition(compilation, &numerals, OTHER_THAN, exact_number(compilation, value));
            }
        }
    }
    return numerals;
}

static int32_t define_number(struct schema_compiler *compiler, const struct numerals *numerals) {
    struct bound low = numerals->low;
    struct bound high = numerals->high;
    struct buffer description = {0};
    buffer_format(&description, "number %La %d%d %La %d%d %d", low.value, low.is_exclusive, low.is_rounded,
                  high.value, high.is_exclusive, high.is_rounded, numerals->only_integers);
    for (const struct numeral_condition *at = numerals->conditions;
         at && compilation_spend(compiler->compilation, 50); at = at->next) {
        buffer_format(&description, " %d %La", at->test, at->value);
    }
    int32_t *rule = remember(compiler, &description);
    if (*rule == NO_TEXT) {
        struct language language = numerals_language(compiler->compilation, numerals);
        *rule = rules_terminal(compiler->rules, language, false, WEIGHT_OF_VALUE);
    }
    return *rule;
}

/* A whole number is spelt both as an integer and, where that is no other value, as a real. */
static size_t spell_number(struct compilation *compilation, struct word *words, const json_t *number,
                           const struct numerals *numerals) {
    long double value = exact_number(compilation, number);
    struct buffer spellings[2] = {0};
    size_t count = 0;
    if (!numerals_include(compilation, numerals, value) ||
        !compilation_spend(compilation, json_is_real(number) ? 1000 : 100)) {
        return 0;
    }
    if (value == floorl(value)) {
        buffer_format(&spellings[count++], "%.0Lf", value == 0 ? 0 : value);
    }
    if (!numerals->only_integers && (double)value == value) {
        char real[TEXT_REAL_SIZE];
        text_real(real, value);
        buffer_append_text(&spellings[count++], real);
    }
    for (size_t i = 0; i < count; i++) {
        words[i] = (struct word){compilation_own(compilation, spellings[i].data), spellings[i].length};
    }
    return count;
}

/* true, false, null, and the numbers of "enum" or "const". */
static int32_t define_bare_words(struct schema_compiler *compiler, struct terms terms,
                                 const struct summary *summary, const struct numerals *numerals) {
    static const char *const NAMES[][2] = {
        [JSON_TRUE] = {"true", "True"}, [JSON_FALSE] = {"false", "False"}, [JSON_NULL] = {"null", "None"}};
    json_t *constants[] = {summary->types & TYPE_NULL ? json_null() : NULL,
                           summary->types & TYPE_BOOLEAN ? json_true() : NULL,
                           summary->types & TYPE_BOOLEAN ? json_false() : NULL};
    struct terms values =
        summary->lists_values ? summary->values : (struct terms){constants, COUNT_OF(constants)};
    struct word *words = compilation_new(compiler->compilation, 2 * values.count, sizeof *words);
    size_t count = 0;
    for (size_t i = 0; i < values.count; i++) {
        json_t *value = values.items[i];
        if (schema_is_number(value)) {
            count += spell_number(compiler->compilation, words + count, value, numerals);
        } else if ((json_is_boolean(value) || json_is_null(value)) &&
                   !terms_exclude(compiler, terms, value)) {
            for (int python = 0; python <= compiler->notation.python; python++) {
                const char *name = NAMES[json_typeof(value)][python];
                words[count++] = (struct word){name, strlen(name)};
            }
        }
    }
    return count > 0 ? rules_words(compiler->rules, words, count, false) : NO_TEXT;
}

struct language schema_integers(struct schema_compiler *compiler, struct terms terms,
                                const struct summary *summary) {
    struct compilation *compilation = compiler->compilation;
    struct numerals numerals = gather_numerals(compiler, terms, summary);
    numerals.only_integers = true;
    struct language language = {.max_length = UNLIMITED};
    if (summary->lists_values) {
        struct word *words = compilation_new(compilation, summary->values.count, sizeof *words);
        size_t count = 0;
        for (size_t i = 0; i < summary->values.count; i++) {
            count += spell_number(compilation, words + count, summary->values.items[i], &numerals);
        }
        language.dfa = dfa_of_words(compilation, words, count);
    } else {
        language = numerals_language(compilation, &numerals);
    }
    language.dfa = dfa_combine(compilation, language.dfa, IN_FIRST_ONLY,
                               dfa_of_words(compilation, &(struct word){"-0", 2}, 1));
    return language;
}

int32_t schema_scalars(struct schema_compiler *compiler, struct terms terms, const struct summary *summary) {
    struct numerals numerals = {0};
    int32_t number = NO_TEXT;
    if (summary->types & TYPE_NUMBER) {
        numerals = gather_numerals(compiler, terms, summary);
        number = summary->lists_values ? NO_TEXT : define_number(compiler, &numerals);
        compiler->compilation->keyword = NULL;
    }
    int32_t bare_words = define_bare_words(compiler, terms, summary, &numerals);
    int32_t string = NO_TEXT;
    if (summary->types & TYPE_STRING) {
        string = summary->lists_values
                     ? notation_string(compiler, schema_strings(compiler, terms, summary), WEIGHT_OF_WORDS)
                     : define_string(compiler, terms, summary);
    }
    return RULES_CHOICE(compiler->rules, bare_words, number, string);
}
