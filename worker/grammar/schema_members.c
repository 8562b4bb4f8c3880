/* Which keys an object may have, and which terms apply to the value of each. A key that JavaScript and Python
 * would match to different patternProperties must satisfy both if it is declared, and is otherwise left out.
 */
#include "base/memory.h"
#include "grammar/schema_parts.h"

struct language schema_keys(struct schema_compiler *compiler, struct terms terms) {
    struct terms names = {0};
    for (size_t i = 0; i < terms.count; i++) {
        json_t *schema = json_object_get(terms.items[i], "propertyNames");
        names = terms_with(compiler, names, schema);
        if (schema && terms_take_branches(compiler, &names)) {
            schema_blame(compiler, terms.items[i], "propertyNames");
            compilation_fail(compiler->compilation, "cannot be enforced with anyOf or oneOf in it");
        }
    }
    struct summary summary = terms_summarize(compiler, names);
    summary.lists_values |= !(summary.types & TYPE_STRING);
    return schema_strings(compiler, names, &summary);
}

static struct automaton key_pattern(struct schema_compiler *compiler, json_t *term, void *entry,
                                    enum regex_mode mode) {
    schema_blame(compiler, term, "patternProperties");
    struct word pattern = {json_object_iter_key(entry), json_object_iter_key_len(entry)};
    return schema_pattern(compiler, pattern, mode);
}

static int32_t make_member(struct schema_compiler *compiler, int32_t key, int32_t value) {
    compiler->compilation->keyword = NULL;
    return RULES_SEQUENCE(compiler->rules, key, compiler->colon, value);
}

int32_t schema_declared_member(struct schema_compiler *compiler, struct terms terms, struct word name) {
    struct compilation *compilation = compiler->compilation;
    struct terms value = {0};
    for (size_t i = 0; i < terms.count && compilation_spend(compilation, 15 + name.length / 8); i++) {
        json_t *term = terms.items[i];
        json_t *own = json_object_getn(json_object_get(term, "properties"), name.text, name.length);
        bool is_additional = !own;
        value = terms_with(compiler, value, own);
        json_t *patterns = json_object_get(term, "patternProperties");
        for (void *entry = json_object_iter(patterns); entry && compilation_spend(compilation, name.length);
             entry = json_object_iter_next(patterns, entry)) {
            if (automaton_measure(key_pattern(compiler, term, entry, REGEX_SEARCH_EITHER), name) >= 0) {
                value = terms_with(compiler, value, json_object_iter_value(entry));
                is_additional &=
                    automaton_measure(key_pattern(compiler, term, entry, REGEX_SEARCH), name) < 0;
            }
        }
        value =
            terms_with(compiler, value, is_additional ? json_object_get(term, "additionalProperties") : NULL);
    }
    return make_member(compiler, rules_words(compiler->rules, &name, 1, true), schema_rule(compiler, value));
}

/* Keys that the patterns so far have all treated alike. */
struct key_class {
    struct automaton keys;
    struct terms value;
    bool is_additional; /* to the term at hand */
    struct key_class *next;
};

static void split_classes(struct schema_compiler *compiler, struct key_class **link, json_t *term,
                          void *entry) {
    struct compilation *compilation = compiler->compilation;
    struct automaton sure = key_pattern(compiler, term, entry, REGEX_SEARCH);
    struct automaton possible = key_pattern(compiler, term, entry, REGEX_SEARCH_EITHER);
    while (*link && !compilation->failed) {
        struct key_class *class = *link;
        struct automaton matching = automaton_combine(compilation, class->keys, IN_BOTH, sure);
        class->keys = automaton_combine(compilation, class->keys, IN_FIRST_ONLY, possible);
        if (!automaton_is_empty(matching)) {
            struct terms value = terms_with(compiler, class->value, json_object_iter_value(entry));
            *link = compilation_new(compilation, 1, sizeof **link);
            **link = (struct key_class){matching, value, false, class};
        }
        link = &class->next;
    }
}

static struct automaton without_names(struct compilation *compilation, struct automaton keys,
                                      json_t *declared) {
    struct word *names = compilation_new(compilation, json_object_size(declared), sizeof *names);
    size_t count = 0;
    for (void *entry = json_object_iter(declared); entry; entry = json_object_iter_next(declared, entry)) {
        names[count++] = (struct word){json_object_iter_key(entry), json_object_iter_key_len(entry)};
    }
    return automaton_combine(compilation, keys, IN_FIRST_ONLY, automaton_of_words(compilation, names, count));
}

int32_t schema_other_member(struct schema_compiler *compiler, struct terms terms, struct language keys,
                            json_t *declared) {
    struct key_class all = {keys.automaton};
    struct key_class *classes = &all;
    for (size_t i = 0; i < terms.count && !compiler->compilation->failed; i++) {
        json_t *patterns = json_object_get(terms.items[i], "patternProperties");
        for (struct key_class *class = classes; class; class = class->next) {
            class->is_additional = compilation_spend(compiler->compilation, 1);
        }
        for (void *entry = json_object_iter(patterns); entry && !compiler->compilation->failed;
             entry = json_object_iter_next(patterns, entry)) {
            split_classes(compiler, &classes, terms.items[i], entry);
        }
        json_t *additional = json_object_get(terms.items[i], "additionalProperties");
        for (struct key_class *class = classes; class; class = class->next) {
            class->value = terms_with(compiler, class->value, class->is_additional ? additional : NULL);
        }
    }
    int32_t members = NO_TEXT;
    for (struct key_class *class = classes; class && !compiler->compilation->failed; class = class->next) {
        int32_t value = schema_rule(compiler, class->value);
        if (value != NO_TEXT) {
            keys.automaton = without_names(compiler->compilation, class->keys, declared);
            int32_t key = rules_terminal(compiler->rules, keys, true, WEIGHT_OF_PATTERN);
            members = RULES_CHOICE(compiler->rules, members, make_member(compiler, key, value));
        }
    }
    return members;
}
