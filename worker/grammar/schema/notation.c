#include "grammar/schema/notation.h"

#include <string.h>

#include "base/memory.h"

static struct dfa pattern(struct schema_compiler *compiler, const char *regex) {
    return schema_pattern(compiler, (struct word){regex, strlen(regex)}, REGEX_WHOLE);
}

static int32_t bare_text(struct schema_compiler *compiler, struct language language, const char *allowed,
                         enum rule_weight weight) {
    schema_restrict(compiler, &language, IN_BOTH, pattern(compiler, allowed));
    return rules_terminal(compiler->rules, language, false, weight);
}

static bool is_any_text(const struct schema_compiler *compiler, struct language language) {
    return language.dfa.states == compiler->any_text.states && language.min_length == 0 &&
           language.max_length == UNLIMITED;
}

/* An escape would count as two characters, so only a string with no rules may have them. */
static int32_t single_quoted(struct schema_compiler *compiler, struct language language,
                             enum rule_weight weight) {
    bool is_free = is_any_text(compiler, language);
    int32_t quote = rules_text(compiler->rules, "'");
    int32_t text = bare_text(compiler, language, is_free ? "(?:[^'\\\\]|\\\\['\"\\\\nrt])*" : "[^'\\\\]*",
                             is_free ? WEIGHT_OF_VALUE : weight);
    return RULES_SEQUENCE(compiler->rules, quote, text, quote);
}

int32_t notation_string(struct schema_compiler *compiler, struct language language, enum rule_weight weight) {
    const struct notation *notation = &compiler->notation;
    if (notation->quote != NO_TEXT) {
        weight = is_any_text(compiler, language) ? WEIGHT_OF_VALUE : weight;
        return RULES_SEQUENCE(compiler->rules, notation->quote,
                              bare_text(compiler, language, notation->bare_string, weight), notation->quote);
    }
    int32_t json = rules_terminal(compiler->rules, language, true, weight);
    return notation->python && json != NO_TEXT
               ? RULES_CHOICE(compiler->rules, json, single_quoted(compiler, language, weight))
               : json;
}

static bool has_bare_keys(const struct schema_compiler *compiler) {
    return notation_is_outer(compiler) || compiler->notation.quote != NO_TEXT;
}

void notation_need_quotes(struct schema_compiler *compiler, bool are_keys) {
    if (are_keys ? has_bare_keys(compiler) : compiler->notation.quote != NO_TEXT) {
        compilation_fail(compiler->compilation, "%s cannot be kept distinct in this model's form of calls",
                         are_keys ? "keys" : "strings");
    }
}

int32_t notation_key(struct schema_compiler *compiler, struct word *name, struct language keys,
                     enum rule_role role) {
    if (name) {
        keys = (struct language){dfa_of_words(compiler->compilation, name, 1), 0, UNLIMITED};
    }
    enum rule_weight weight = name ? WEIGHT_OF_WORDS : WEIGHT_OF_PATTERN;
    if (role == DISTINCT) {
        notation_need_quotes(compiler, true);
    }
    if (has_bare_keys(compiler)) {
        int32_t key = bare_text(compiler, keys, compiler->notation.bare_key, weight);
        if (name && key == NO_TEXT) {
            compilation_fail(compiler->compilation,
                             "this model's form of calls cannot spell the key \"%.40s\"", name->text);
        }
        return key;
    }
    int32_t json =
        name ? rules_terminal(compiler->rules, keys, true, weight) : schema_key_rule(compiler, keys, role);
    return compiler->notation.python && role == ORDINARY && json != NO_TEXT
               ? RULES_CHOICE(compiler->rules, json, single_quoted(compiler, keys, weight))
               : json;
}

/* A parser takes a bare string that spells a value of another of the member's types for that value. */
static void exclude_other_types(struct schema_compiler *compiler, struct language *strings,
                                enum value_type types) {
    static const struct {
        enum value_type type;
        const char *regex;
    } spellings[] = {
        {TYPE_NULL, "\\s*(?:null|None)\\s*"},
        {TYPE_BOOLEAN, "\\s*(?:[tT]rue|[fF]alse)\\s*"},
        {TYPE_INTEGER, "\\s*-?(?:0|[1-9][0-9]*)\\s*"},
        {TYPE_FRACTION, "\\s*-?(?:0|[1-9][0-9]*)(?:\\.[0-9]+)?(?:[eE][-+]?[0-9]+)?\\s*"},
        {TYPE_ARRAY, "(?s)\\s*\\[.*"},
        {TYPE_OBJECT, "(?s)\\s*\\{.*"},
    };
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        if (types & spellings[i].type) {
            schema_restrict(compiler, strings, IN_FIRST_ONLY, pattern(compiler, spellings[i].regex));
        }
    }
}

static int32_t bare_string(struct schema_compiler *compiler, struct terms value, enum value_type types) {
    const struct notation *notation = &compiler->notation;
    struct language strings = schema_all_strings(compiler, value);
    enum rule_weight weight = is_any_text(compiler, strings) ? WEIGHT_OF_VALUE : WEIGHT_OF_PATTERN;
    /* Where any value will do, it does not matter what the text is taken for. */
    if (notation->string_infix == NO_TEXT && value.count > 0) {
        exclude_other_types(compiler, &strings, types);
    }
    return bare_text(compiler, strings, notation->bare_string, weight);
}

int32_t notation_member(struct schema_compiler *compiler, int32_t key, const struct word *name,
                        struct terms value) {
    const struct notation *notation = &compiler->notation;
    struct rules *rules = compiler->rules;
    compiler->compilation->keyword = NULL;
    if (terms_are_false(value)) {
        return NO_TEXT;
    }
    if (!notation_is_outer(compiler) || !notation->bare_string) {
        int32_t infix = notation_is_outer(compiler) ? notation->infix : compiler->colon;
        return RULES_SEQUENCE(rules, key, infix, schema_rule(compiler, value));
    }
    enum value_type types =
        schema_member_types(compiler->outermost, name ? name->text : NULL, name ? name->length : 0);
    int32_t string = types & TYPE_STRING ? bare_string(compiler, value, types) : NO_TEXT;
    int32_t other = types == TYPE_STRING
                        ? NO_TEXT
                        : schema_rule(compiler, terms_with(compiler, value, compiler->no_string));
    int32_t either = notation->string_infix == NO_TEXT
                         ? RULES_SEQUENCE(rules, notation->infix, RULES_CHOICE(rules, string, other))
                         : RULES_CHOICE(rules, RULES_SEQUENCE(rules, notation->string_infix, string),
                                        RULES_SEQUENCE(rules, notation->infix, other));
    return RULES_SEQUENCE(rules, notation->before_key, key, either, notation->after_value);
}
