/* From a grammar's source to rules. */
#include "base/memory.h"
#include "grammar/compiled_grammar.h"
#include "grammar/regex.h"
#include "grammar/schema/schema.h"

enum {
    MAX_SOURCE_DEPTH = 32,
    MAX_BRANCHES = 1000
};

struct builder {
    struct compilation *compilation;
    struct rules *rules;
    struct schema_compiler *schemas;
    struct schema_compiler *arguments; /* NULL until there is a notation */
    int token_count;
    int depth;
    const json_t *source; /* whose form is being built; a nested one replaces it */
};

static int32_t build(struct builder *builder, const json_t *source);

static int32_t malformed(struct builder *builder, const char *form, const char *expected) {
    compilation_fail(builder->compilation, "\"%s\" must be %s", form, expected);
    return NO_TEXT;
}

static int32_t build_schema(struct builder *builder, json_t *value) {
    return RULES_SEQUENCE(builder->rules, WHITESPACE, schema_compile(builder->schemas, value));
}

static int32_t build_arguments(struct builder *builder, json_t *value) {
    return builder->arguments ? schema_compile(builder->arguments, value)
                              : malformed(builder, "arguments", "in a notation");
}

static int32_t build_part(struct builder *builder, const json_t *notation, const char *name) {
    const json_t *source = json_object_get(notation, name);
    return source ? build(builder, source) : NO_TEXT;
}

static int32_t build_notation(struct builder *builder, json_t *value) {
    const json_t *inside = json_object_get(builder->source, "in");
    struct notation notation = {
        .python = json_is_true(json_object_get(value, "python")),
        .sorts_keys = json_is_true(json_object_get(value, "sorts_keys")),
        .bare_key = json_string_value(json_object_get(value, "bare_key")),
        .bare_string = json_string_value(json_object_get(value, "bare_string")),
    };
    const struct {
        const char *name;
        int32_t *rule;
    } parts[] = {
        {"quote", &notation.quote},
        {"open", &notation.braces[0]},
        {"close", &notation.braces[1]},
        {"comma", &notation.comma},
        {"before_key", &notation.before_key},
        {"infix", &notation.infix},
        {"string_infix", &notation.string_infix},
        {"after_value", &notation.after_value},
    };
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        *parts[i].rule = build_part(builder, value, parts[i].name);
    }
    bool lacks_regex = notation.quote != NO_TEXT ? !notation.bare_key || !notation.bare_string
                                                 : notation.infix != NO_TEXT && !notation.bare_key;
    if (builder->arguments || lacks_regex) {
        return malformed(builder, "notation", "the only one, with a regex for all that is bare");
    }
    builder->arguments = schema_compiler_new(builder->rules, &notation);
    return build(builder, inside);
}

static int32_t build_regex(struct builder *builder, json_t *value) {
    if (!json_is_string(value)) {
        return malformed(builder, "regex", "a string");
    }
    struct language language = {regex_compile(builder->compilation, schema_word(value), REGEX_WHOLE), 0,
                                UNLIMITED};
    return rules_terminal(builder->rules, language, false, WEIGHT_OF_PATTERN);
}

static int32_t build_choice(struct builder *builder, json_t *value) {
    struct word *words = compilation_new(builder->compilation, json_array_size(value), sizeof *words);
    size_t count = 0;
    for (; json_is_string(json_array_get(value, count)); count++) {
        words[count] = schema_word(json_array_get(value, count));
    }
    if (count == 0 || count < json_array_size(value)) {
        return malformed(builder, "choice", "an array of at least one string");
    }
    return rules_words(builder->rules, words, count, false);
}

static int32_t build_text(struct builder *builder, json_t *value) {
    struct word word = schema_word(value);
    return word.text ? rules_words(builder->rules, &word, 1, false) : malformed(builder, "text", "a string");
}

static bool is_below(const json_t *value, int32_t end) {
    return json_is_integer(value) && json_integer_value(value) >= 0 && json_integer_value(value) < end;
}

static int32_t build_token(struct builder *builder, json_t *value) {
    if (!is_below(value, builder->token_count)) {
        return malformed(builder, "token", "the id of one of the model's tokens");
    }
    return rules_token(builder->rules, json_integer_value(value));
}

static int32_t build_space(struct builder *builder, json_t *value) {
    return json_is_true(value) ? WHITESPACE : malformed(builder, "space", "true");
}

static int32_t build_group(struct builder *builder, json_t *value) {
    bool is_sequence = json_object_get(builder->source, "sequence") == value;
    size_t count = json_array_size(value);
    if (!json_is_array(value) || count > MAX_BRANCHES) {
        return malformed(builder, is_sequence ? "sequence" : "any_of", "an array of at most 1000 grammars");
    }
    int32_t *children = compilation_new(builder->compilation, count, sizeof *children);
    for (size_t i = 0; i < count; i++) {
        children[i] = build(builder, json_array_get(value, i));
    }
    return rules_group(builder->rules, is_sequence ? RULE_SEQUENCE : RULE_CHOICE, children, count);
}

static int32_t build_repeat(struct builder *builder, json_t *value) {
    json_t *min = json_object_get(builder->source, "min");
    json_t *max = json_object_get(builder->source, "max");
    if ((min && !is_below(min, MAX_BRANCHES + 1)) || (max && !is_below(max, UNLIMITED))) {
        return malformed(builder, "repeat", "given whole counts, with a minimum of at most 1000");
    }
    return rules_repeat(builder->rules, build(builder, value), json_integer_value(min),
                        max ? json_integer_value(max) : UNLIMITED);
}

static const struct {
    const char *name;
    int32_t (*build)(struct builder *builder, json_t *value);
} FORMS[] = {
    {"schema", build_schema},     {"regex", build_regex},         {"choice", build_choice},
    {"text", build_text},         {"token", build_token},         {"space", build_space},
    {"any_of", build_group},      {"sequence", build_group},      {"repeat", build_repeat},
    {"notation", build_notation}, {"arguments", build_arguments},
};

static int32_t build(struct builder *builder, const json_t *source) {
    if (builder->depth == MAX_SOURCE_DEPTH) {
        compilation_fail(builder->compilation, "the grammar is more than %d deep", MAX_SOURCE_DEPTH);
    }
    for (size_t i = 0; i < COUNT_OF(FORMS) && compilation_spend(builder->compilation, 3); i++) {
        json_t *value = json_object_get(source, FORMS[i].name);
        if (value) {
            builder->depth++;
            builder->source = source;
            int32_t rule = FORMS[i].build(builder, value);
            builder->depth--;
            return rule;
        }
    }
    compilation_fail(builder->compilation, "a grammar must be a schema, a regex, a choice, or made of those");
    return NO_TEXT;
}

static bool compile(struct rules *rules, const json_t *source, int token_count, int64_t *steps,
                    struct error *error) {
    struct compilation compilation = {.error = error};
    rules_start(rules, &compilation);
    struct builder builder = {.compilation = &compilation,
                              .rules = rules,
                              .schemas = schema_compiler_new(rules, &(struct notation){0}),
                              .token_count = token_count};
    if (!rules_finish(rules, build(&builder, source))) {
        schema_explain_emptiness(builder.arguments ? builder.arguments : builder.schemas);
        compilation_fail(&compilation, "no answer can satisfy it");
    }
    schema_compiler_free(builder.schemas);
    if (builder.arguments) {
        schema_compiler_free(builder.arguments);
    }
    *steps += compilation.work;
    compilation_end(&compilation);
    return !compilation.failed;
}

bool grammar_source_compile(struct rules *rules, const json_t *source, int token_count, struct error *error) {
    return compile(rules, source, token_count, &(int64_t){0}, error);
}

bool grammar_check(const json_t *source, int64_t *steps, struct error *error) {
    struct rules rules;
    bool compiled = compile(&rules, source, INT32_MAX, steps, error);
    rules_free(&rules);
    return compiled;
}
