/* Which keys an object may have, and which terms apply to the value of each. A key that JavaScript and Python
 * would match to different patternProperties must satisfy both if it is declared, and is otherwise left out.
 */
#include "base/memory.h"
#include "grammar/schema_parts.h"

struct language schema_keys(struct schema_compiler *compiler, struct terms terms) {
    struct terms names = {0};
    for (size_t i = 0; i < terms.count; i++) {
        names = terms_with(compiler, names, json_object_get(terms.items[i], "propertyNames"));
    }
    return names.count > 0 ? schema_all_strings(compiler, names)
                           : (struct language){compiler->any_text, 0, UNLIMITED};
}

static struct dfa key_pattern(struct schema_compiler *compiler, json_t *term, void *entry,
                              enum regex_mode mode) {
    schema_locate_errors(compiler, term, "patternProperties");
    struct word pattern = {json_object_iter_key(entry), json_object_iter_key_len(entry)};
    return schema_pattern(compiler, pattern, mode);
}

int32_t schema_member(struct schema_compiler *compiler, int32_t key, struct terms value) {
    compiler->compilation->keyword = NULL;
    int32_t rule = schema_rule(compiler, value);
    return rule == NO_TEXT ? NO_TEXT : RULES_SEQUENCE(compiler->rules, key, compiler->colon, rule);
}

struct terms schema_declared_value(struct schema_compiler *compiler, struct terms terms, struct word name) {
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
            if (dfa_measure(key_pattern(compiler, term, entry, REGEX_SEARCH_EITHER), name) >= 0) {
                value = terms_with(compiler, value, json_object_iter_value(entry));
                is_additional &= dfa_measure(key_pattern(compiler, term, entry, REGEX_SEARCH), name) < 0;
            }
        }
        value =
            terms_with(compiler, value, is_additional ? json_object_get(term, "additionalProperties") : NULL);
    }
    return value;
}

/* Keys that the patterns so far have all treated alike. */
struct key_class {
    struct dfa keys;
    struct terms value;
    bool is_additional; /* to the term at hand */
    struct key_class *next;
};

static void split_classes(struct schema_compiler *compiler, struct key_class **link, json_t *term,
                          void *entry) {
    struct compilation *compilation = compiler->compilation;
    struct dfa sure = key_pattern(compiler, term, entry, REGEX_SEARCH);
    struct dfa possible = key_pattern(compiler, term, entry, REGEX_SEARCH_EITHER);
    while (*link && !compilation->failed) {
        struct key_class *class = *link;
        struct dfa matching = dfa_combine(compilation, class->keys, IN_BOTH, sure);
        class->keys = dfa_combine(compilation, class->keys, IN_FIRST_ONLY, possible);
        if (!dfa_is_empty(matching)) {
            struct terms value = terms_with(compiler, class->value, json_object_iter_value(entry));
            *link = compilation_new(compilation, 1, sizeof **link);
            **link = (struct key_class){matching, value, false, class};
        }
        link = &class->next;
    }
}

static struct dfa without_names(struct compilation *compilation, struct dfa keys, json_t *declared) {
    struct word *names = compilation_new(compilation, json_object_size(declared), sizeof *names);
    size_t count = 0;
    for (void *entry = json_object_iter(declared); entry; entry = json_object_iter_next(declared, entry)) {
        names[count++] = (struct word){json_object_iter_key(entry), json_object_iter_key_len(entry)};
    }
    return dfa_combine(compilation, keys, IN_FIRST_ONLY, dfa_of_words(compilation, names, count));
}

int32_t schema_other_member(struct schema_compiler *compiler, struct terms terms, struct language keys,
                            struct other_keys *others) {
    struct key_class all = {keys.dfa};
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
        if (terms_are_false(class->value)) {
            continue;
        }
        keys.dfa = without_names(compiler->compilation, class->keys, others->declared);
        int32_t key = schema_key_rule(compiler, keys, others->role);
        if (key != NO_TEXT && others->role == DISTINCT) {
            int32_t count = language_count(compiler->compilation, &keys);
            others->fewest = MIN(others->fewest, count);
            others->kind_count++;
        }
        if (key != NO_TEXT) {
            members = RULES_CHOICE(compiler->rules, members, schema_member(compiler, key, class->value));
        }
    }
    return members;
}

static void add_wrong_keys(struct schema_compiler *compiler, struct schema_node *violation, struct dfa keys,
                           json_t *schema) {
    json_t *negation = schema_negation(compiler, schema, violation);
    if (json_is_false(negation) || dfa_is_empty(keys)) {
        return;
    }
    struct wrong_keys *added = compilation_new(compiler->compilation, 1, sizeof *added);
    *added =
        (struct wrong_keys){keys, schema_keep(compiler, json_pack("{s:O}", "additionalProperties", negation)),
                            violation->wrong_member->by_pattern};
    violation->wrong_member->by_pattern = added;
}

const struct wrong_keys *schema_wrong_keys(struct schema_compiler *compiler, struct schema_node *violation) {
    struct compilation *compilation = compiler->compilation;
    if (violation->wrong_member) {
        return violation->wrong_member->by_pattern;
    }
    violation->wrong_member = compilation_new(compilation, 1, sizeof *violation->wrong_member);
    violation->wrong_member->by_name = schema_keep(compiler, json_object());
    json_t *schema = violation->negated;
    json_t *additional = json_object_get(schema, "additionalProperties");
    struct dfa others = compiler->any_text;
    json_t *patterns = json_object_get(schema, "patternProperties");
    for (void *entry = json_object_iter(patterns); entry && !compilation->failed;
         entry = json_object_iter_next(patterns, entry)) {
        add_wrong_keys(compiler, violation, key_pattern(compiler, schema, entry, REGEX_SEARCH),
                       json_object_iter_value(entry));
        if (additional) {
            others = dfa_combine(compilation, others, IN_FIRST_ONLY,
                                 key_pattern(compiler, schema, entry, REGEX_SEARCH_EITHER));
        }
    }
    if (additional) {
        add_wrong_keys(compiler, violation,
                       without_names(compilation, others, json_object_get(schema, "properties")), additional);
    }
    json_t *names = json_object_get(schema, "propertyNames");
    if (names) {
        struct terms wrong =
            terms_with(compiler, (struct terms){0}, schema_negation(compiler, names, violation));
        add_wrong_keys(compiler, violation, schema_dfa(compiler, schema_all_strings(compiler, wrong)),
                       json_false());
    }
    return violation->wrong_member->by_pattern;
}

/* The term is made once, so that a schema that refers to itself comes back to the same terms. */
json_t *schema_wrong_value(struct schema_compiler *compiler, struct schema_node *violation,
                           struct word name) {
    const struct wrong_keys *by_pattern = schema_wrong_keys(compiler, violation);
    json_t *term = json_object_getn(violation->wrong_member->by_name, name.text, name.length);
    if (term || !compilation_spend(compiler->compilation, 20 + name.length / 4)) {
        return term ? term : json_false();
    }
    json_t *own = json_object_getn(json_object_get(violation->negated, "properties"), name.text, name.length);
    term = schema_negation(compiler, own, violation);
    for (; by_pattern && compilation_spend(compiler->compilation, name.length);
         by_pattern = by_pattern->next) {
        if (dfa_measure(by_pattern->keys, name) >= 0) {
            json_t *negation = json_object_get(by_pattern->term, "additionalProperties");
            term = json_is_false(term) ? negation : schema_either(compiler, term, negation, violation);
        }
    }
    json_object_setn_nocheck(violation->wrong_member->by_name, name.text, name.length, term);
    return term;
}
