/* Strings, numbers, booleans and null. */
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "grammar/formats.h"
#include "grammar/schema_parts.h"

struct automaton schema_pattern(struct schema_compiler *compiler, struct word pattern, enum regex_mode mode) {
    struct buffer key = {0};
    *buffer_extend(&key, 1) = mode;
    buffer_append(&key, pattern.text, pattern.length);
    compilation_spend(compiler->compilation, 10 + key.length / 4);
    struct automaton *automaton = map_get(&compiler->automata, key.data, key.length);
    if (!automaton) {
        automaton = compilation_new(compiler->compilation, 1, sizeof *automaton);
        *automaton = regex_compile(compiler->compilation, pattern, mode);
        map_put(&compiler->automata, key.data, key.length, automaton);
    }
    buffer_free(&key);
    return *automaton;
}

static void restrict_language(struct schema_compiler *compiler, struct language *language,
                              struct automaton automaton) {
    bool is_first = language->automaton.states == compiler->any_text.states;
    language->automaton =
        is_first ? automaton
                 : automaton_combine(compiler->compilation, language->automaton, IN_BOTH, automaton);
}

static void restrict_to_format(struct schema_compiler *compiler, struct language *language, json_t *term) {
    const char *name = json_string_value(json_object_get(term, "format"));
    if (!name) {
        return;
    }
    schema_blame(compiler, term, "format");
    const struct string_format *format = string_format_find(name);
    if (format && format->pattern) {
        struct word pattern = {format->pattern, strlen(format->pattern)};
        restrict_language(compiler, language, schema_pattern(compiler, pattern, REGEX_WHOLE));
        language->max_length = MIN(language->max_length, format->max_length ? format->max_length : UNLIMITED);
    }
    /* zod gives formats of its own names, and a pattern that says what they mean. */
    if (!format && !json_object_get(term, "pattern")) {
        compilation_fail(compiler->compilation, "%.100s cannot be enforced; a \"pattern\" beside it can",
                         name);
    }
}

struct language schema_strings(struct schema_compiler *compiler, struct terms terms,
                               const struct summary *summary) {
    struct language language = {compiler->any_text, summary->length.min, summary->length.max};
    for (size_t i = 0; i < terms.count; i++) {
        json_t *pattern = json_object_get(terms.items[i], "pattern");
        if (pattern) {
            schema_blame(compiler, terms.items[i], "pattern");
            restrict_language(compiler, &language,
                              schema_pattern(compiler, schema_word(pattern), REGEX_SEARCH));
        }
        restrict_to_format(compiler, &language, terms.items[i]);
    }
    compiler->compilation->keyword = NULL;
    if (!summary->lists_values) {
        return language;
    }
    struct word *words = compilation_new(compiler->compilation, summary->values.count, sizeof *words);
    size_t count = 0;
    for (size_t i = 0; i < summary->values.count; i++) {
        json_t *value = summary->values.items[i];
        if (json_is_string(value) && schema_language_has(compiler, language, schema_word(value))) {
            words[count++] = schema_word(value);
        }
    }
    return (struct language){automaton_of_words(compiler->compilation, words, count), 0, UNLIMITED};
}

bool schema_language_has(struct schema_compiler *compiler, struct language language, struct word word) {
    if (!compilation_spend(compiler->compilation, word.length)) {
        return false;
    }
    int32_t length = automaton_measure(language.automaton, word);
    return length >= language.min_length && length <= language.max_length;
}

/* Takes `description`. The rule there is NO_TEXT until it is made. */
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
    int32_t *rule = remember(compiler, &description);
    if (*rule == NO_TEXT) {
        *rule = rules_terminal(compiler->rules, schema_strings(compiler, terms, summary), true,
                               WEIGHT_OF_PATTERN);
    }
    return *rule;
}

static int32_t define_number(struct schema_compiler *compiler, const struct numerals *numerals) {
    struct buffer description = {0};
    buffer_format(&description, "number %La %d %La %d %La %d", numerals->low.value,
                  numerals->low.is_exclusive, numerals->high.value, numerals->high.is_exclusive,
                  numerals->multiple_of, numerals->only_integers);
    int32_t *rule = remember(compiler, &description);
    if (*rule == NO_TEXT) {
        compiler->compilation->keyword = numerals->multiple_of > 0 ? "multipleOf" : NULL;
        struct language language = numerals_language(compiler->compilation, numerals);
        *rule = rules_terminal(compiler->rules, language, false, WEIGHT_OF_VALUE);
        compiler->compilation->keyword = NULL;
    }
    return *rule;
}

/* A whole number is spelt both as an integer and, where that is no other value, as a real. */
static size_t spell_number(struct compilation *compilation, struct word *words, const json_t *number,
                           const struct numerals *numerals) {
    long double value = schema_number(number);
    struct buffer spellings[2] = {0};
    size_t count = 0;
    if (!numerals_include(numerals, value) ||
        !compilation_spend(compilation, json_is_real(number) ? 1000 : 100)) {
        return 0;
    }
    if (value == floorl(value)) {
        buffer_format(&spellings[count++], "%.0Lf", value);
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

/* All that is spelt without quotes and can be listed. */
static int32_t define_bare_words(struct schema_compiler *compiler, const struct summary *summary) {
    static const char *const NAMES[] = {[JSON_TRUE] = "true", [JSON_FALSE] = "false", [JSON_NULL] = "null"};
    json_t *constants[] = {summary->types & TYPE_NULL ? json_null() : NULL,
                           summary->types & TYPE_BOOLEAN ? json_true() : NULL,
                           summary->types & TYPE_BOOLEAN ? json_false() : NULL};
    struct terms values =
        summary->lists_values ? summary->values : (struct terms){constants, COUNT_OF(constants)};
    struct word *words = compilation_new(compiler->compilation, 2 * values.count, sizeof *words);
    size_t count = 0;
    for (size_t i = 0; i < values.count; i++) {
        json_t *value = values.items[i];
        if (json_is_number(value)) {
            count += spell_number(compiler->compilation, words + count, value, &summary->numerals);
        } else if (json_is_boolean(value) || json_is_null(value)) {
            words[count++] = (struct word){NAMES[json_typeof(value)], strlen(NAMES[json_typeof(value)])};
        }
    }
    return count > 0 ? rules_words(compiler->rules, words, count, false) : NO_TEXT;
}

int32_t schema_scalars(struct schema_compiler *compiler, struct terms terms, const struct summary *summary) {
    if (summary->types & TYPE_NUMBER && summary->odd_multiple) {
        schema_blame(compiler, summary->odd_multiple, "multipleOf");
        compilation_fail(compiler->compilation,
                         "can be enforced only for whole numbers up to %d, and for halves, "
                         "quarters, eighths and sixteenths",
                         MAX_DIVISOR);
    }
    int32_t number = NO_TEXT;
    if (summary->types & TYPE_NUMBER && !summary->lists_values) {
        number = define_number(compiler, &summary->numerals);
    }
    int32_t string = NO_TEXT;
    if (summary->types & TYPE_STRING) {
        string = summary->lists_values
                     ? rules_terminal(compiler->rules, schema_strings(compiler, terms, summary), true,
                                      WEIGHT_OF_WORDS)
                     : define_string(compiler, terms, summary);
    }
    return RULES_CHOICE(compiler->rules, define_bare_words(compiler, summary), number, string);
}
