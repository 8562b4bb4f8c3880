/* Which strings fit some terms. */
#include <string.h>

#include "base/memory.h"
#include "grammar/schema_parts.h"
#include "grammar/string_format.h"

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

/* To a validator that takes formats for annotations, every string has this one; so none is written. That is
 * refused if it would lose strings that the schema asks for by another format, a pattern or a list. */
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

bool schema_language_has(struct schema_compiler *compiler, struct language language, struct word word) {
    return compilation_spend(compiler->compilation, word.length) && language_has(&language, word);
}
