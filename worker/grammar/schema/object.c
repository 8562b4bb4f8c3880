/* An object has its declared properties in the schema's order, and then any others. Its state is the next
 * declared property, the number of members if that matters, and a bit in `marks` for each violation (a
 * negated subschema) that no member has satisfied yet. */
#include <string.h>

#include "base/memory.h"
#include "grammar/schema/containers.h"

/* Keys that break a rule if their value fits `term`. */
struct wrong_keys {
    struct dfa keys;
    json_t *term; /* has the value's schema as its additionalProperties */
    struct wrong_keys *next;
};

struct wrong_member {
    struct wrong_keys *by_pattern;
    json_t *by_name; /* keeps the results of wrong_value_of */
};

/* What the undeclared members of one object share. */
struct other_keys {
    json_t *declared;
    enum rule_role role;
    /* If they are DISTINCT: how many kinds of key have been made, and the fewest keys of one kind. */
    int kind_count;
    int32_t fewest;
};

/* A key that JavaScript and Python would match to different patternProperties must satisfy both if it is
 * declared, and is otherwise left out. */
static struct language allowed_keys(struct schema_compiler *compiler, struct terms terms) {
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
    return schema_pattern(compiler, schema_key(entry), mode);
}

static struct terms declared_value(struct schema_compiler *compiler, struct terms terms, struct word name) {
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
        names[count++] = schema_key(entry);
    }
    return dfa_combine(compilation, keys, IN_FIRST_ONLY, dfa_of_words(compilation, names, count));
}

static int32_t other_member_rule(struct schema_compiler *compiler, struct terms terms, struct language keys,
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
        int32_t key = notation_key(compiler, NULL, keys, others->role);
        if (key != NO_TEXT && others->role == DISTINCT) {
            int32_t count = language_count(compiler->compilation, &keys);
            others->fewest = MIN(others->fewest, count);
            others->kind_count++;
        }
        if (key != NO_TEXT) {
            members =
                RULES_CHOICE(compiler->rules, members, notation_member(compiler, key, NULL, class->value));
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

/* `violation` is a WRONG_MEMBER. */
static const struct wrong_keys *wrong_keys_of(struct schema_compiler *compiler,
                                              struct schema_node *violation) {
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

/* A term for the values that are wrong under this key. It is made once, so that a schema that refers to
 * itself comes back to the same terms. */
static json_t *wrong_value_of(struct schema_compiler *compiler, struct schema_node *violation,
                              struct word name) {
    const struct wrong_keys *by_pattern = wrong_keys_of(compiler, violation);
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

enum {
    MAX_VIOLATIONS = 64
};

/* A member whose value satisfies the marked violations. */
struct variant {
    int32_t member;
    uint64_t marks;
    struct variant *next;
};

struct property {
    struct variant *variants;
    bool is_required;
    uint64_t by_absence;  /* the violations that it satisfies by being left out */
    uint64_t by_presence; /* and by being there, with any value */
    /* Of this property and all after it: */
    bool has_required;
    uint64_t by_closing;
    uint64_t possible;
};

struct object_plan {
    struct schema_compiler *compiler;
    struct terms terms;
    struct schema_node *violations[MAX_VIOLATIONS];
    int violation_count;
    json_t *names; /* from each declared one to whether it is required */
    struct language keys;
    struct property *properties; /* [count + 1]; the last stands for the others */
    int32_t count;
    struct other_keys others;
    int32_t other_member;     /* or NO_TEXT */
    struct count_range total; /* without the limits that hold anyway */
};

static void add_names(struct object_plan *plan, const json_t *schema, const char *keyword, bool is_required) {
    json_t *listed = json_object_get(schema, keyword);
    void *entry = json_object_iter(listed);
    for (size_t i = 0; entry || i < json_array_size(listed);
         i++, entry = json_object_iter_next(listed, entry)) {
        struct word name = entry ? schema_key(entry) : schema_word(json_array_get(listed, i));
        if (!compilation_spend(plan->compiler->compilation, 30 + name.length / 4)) {
            return;
        }
        if (is_required || !json_object_getn(plan->names, name.text, name.length)) {
            json_object_setn_nocheck(plan->names, name.text, name.length, json_boolean(is_required));
        }
    }
}

static void list_names(struct object_plan *plan) {
    struct schema_compiler *compiler = plan->compiler;
    struct terms terms = plan->terms;
    plan->names = schema_keep(compiler, json_object());
    for (size_t i = 0; i < terms.count; i++) {
        add_names(plan, terms.items[i], "properties", false);
    }
    for (size_t i = 0; i < terms.count; i++) {
        add_names(plan, terms.items[i], "required", true);
    }
    for (size_t i = 0; i < terms.count; i++) {
        struct schema_node *violation = term_violation(compiler, terms.items[i], WRONG_MEMBER);
        if (violation && plan->violation_count == MAX_VIOLATIONS) {
            schema_locate_errors(compiler, terms.items[i], NULL);
            compilation_fail(compiler->compilation, "too complex: an object has more than %d conditions",
                             MAX_VIOLATIONS);
        } else if (violation) {
            plan->violations[plan->violation_count++] = violation;
            add_names(plan, violation->negated, "required", false);
            add_names(plan, violation->negated, "properties", false);
        }
    }
}

static int compare_names(const void *left, const void *right) {
    return strcasecmp(((const struct word *)left)->text, ((const struct word *)right)->text);
}

/* As Jinja's dictsort does. */
static void sort_names(struct object_plan *plan) {
    size_t count = 0;
    struct word *names =
        compilation_new(plan->compiler->compilation, json_object_size(plan->names), sizeof *names);
    for (void *entry = json_object_iter(plan->names); entry;
         entry = json_object_iter_next(plan->names, entry)) {
        names[count++] = schema_key(entry);
    }
    qsort(names, count, sizeof *names, compare_names);
    json_t *sorted = schema_keep(plan->compiler, json_object());
    for (size_t i = 0; i < count; i++) {
        json_object_setn_nocheck(sorted, names[i].text, names[i].length,
                                 json_object_getn(plan->names, names[i].text, names[i].length));
    }
    plan->names = sorted;
}

static bool is_required_by(struct compilation *compilation, const json_t *schema, struct word name) {
    json_t *required = json_object_get(schema, "required");
    for (size_t i = 0; i < json_array_size(required) && compilation_spend(compilation, 2); i++) {
        struct word word = schema_word(json_array_get(required, i));
        if (word.length == name.length && memcmp(word.text, name.text, name.length) == 0) {
            return true;
        }
    }
    return false;
}

/* What the variants of one property are made from. */
struct wrong_values {
    struct word name;
    int32_t key;
    json_t *terms[MAX_VIOLATIONS]; /* for a value that satisfies each violation; NULL if the value cannot
                                      matter */
};

/* Adds a variant for each subset of the violations, from `number` on, that the value can satisfy. */
static void add_variants(struct object_plan *plan, struct property *property,
                         const struct wrong_values *wrong, struct terms value, uint64_t marks, int number) {
    struct schema_compiler *compiler = plan->compiler;
    for (; number < plan->violation_count && !compiler->compilation->failed; number++) {
        struct terms narrower = terms_with(compiler, value, wrong->terms[number]);
        if (wrong->terms[number] && schema_cases(compiler, narrower).count > 0) {
            add_variants(plan, property, wrong, narrower, marks | 1ULL << number, number + 1);
        }
    }
    struct variant *variant = compilation_new(compiler->compilation, 1, sizeof *variant);
    *variant = (struct variant){notation_member(compiler, wrong->key, &wrong->name, value), marks,
                                property->variants};
    property->variants = variant;
    property->possible |= marks;
}

static struct property read_property(struct object_plan *plan, struct word name, bool is_required) {
    struct schema_compiler *compiler = plan->compiler;
    struct property property = {.is_required = is_required};
    for (int i = 0; i < plan->violation_count && !is_required; i++) {
        property.by_absence |=
            (uint64_t)is_required_by(compiler->compilation, plan->violations[i]->negated, name) << i;
    }
    if (!schema_language_has(compiler, plan->keys, name)) {
        return property;
    }
    struct terms value = declared_value(compiler, plan->terms, name);
    if (terms_are_false(value)) {
        return property;
    }
    struct wrong_values wrong = {name};
    for (int i = 0; i < plan->violation_count && !compiler->compilation->failed; i++) {
        json_t *term = wrong_value_of(compiler, plan->violations[i], name);
        const struct schema_node *negation = json_is_array(term) ? schema_node(compiler, term) : NULL;
        if (json_is_true(term) ||
            (negation && negation->negated && schema_is_excluded(compiler, value, negation->negated))) {
            property.by_presence |= 1ULL << i;
        } else if (negation) {
            wrong.terms[i] = term;
        }
    }
    wrong.key = notation_key(compiler, &name, plan->keys, ORDINARY);
    add_variants(plan, &property, &wrong, value, 0, 0);
    return property;
}

static void read_properties(struct object_plan *plan) {
    struct compilation *compilation = plan->compiler->compilation;
    plan->properties =
        compilation_new(compilation, json_object_size(plan->names) + 1, sizeof *plan->properties);
    int optional_run = 0;
    const char *text;
    size_t length;
    json_t *is_required;
    json_object_keylen_foreach (plan->names, text, length, is_required) {
        plan->properties[plan->count++] =
            read_property(plan, (struct word){text, length}, json_is_true(is_required));
        optional_run = json_is_true(is_required) ? 0 : optional_run + 1;
        if (optional_run > MAX_ALTERNATIVES) {
            schema_locate_errors(plan->compiler, plan->terms.items[0], "properties");
            compilation_fail(compilation, "more than %d in a row are optional", MAX_ALTERNATIVES);
        }
    }
    plan->other_member = other_member_rule(plan->compiler, plan->terms, plan->keys, &plan->others);
    struct property *at = plan->properties + plan->count;
    for (int i = 0; i < plan->violation_count && plan->other_member != NO_TEXT; i++) {
        at->possible |= (uint64_t)(wrong_keys_of(plan->compiler, plan->violations[i]) != NULL) << i;
    }
    while (at > plan->properties) {
        at--;
        at->has_required = at->is_required || at[1].has_required;
        at->by_closing = at->by_absence | at[1].by_closing;
        at->possible |= at->by_absence | at->by_presence | at[1].possible;
    }
}

/* An undeclared member that satisfies all the marked violations. */
static int32_t wrong_other_member(struct object_plan *plan, struct terms terms, struct language keys,
                                  uint64_t marks) {
    struct schema_compiler *compiler = plan->compiler;
    if (marks == 0) {
        return other_member_rule(compiler, terms, keys, &plan->others);
    }
    int32_t members = NO_TEXT;
    const struct wrong_keys *wrong = wrong_keys_of(compiler, plan->violations[__builtin_ctzll(marks)]);
    for (; wrong && !compiler->compilation->failed; wrong = wrong->next) {
        struct language fewer = keys;
        fewer.dfa = dfa_combine(compiler->compilation, keys.dfa, IN_BOTH, wrong->keys);
        if (!dfa_is_empty(fewer.dfa)) {
            members = RULES_CHOICE(compiler->rules, members,
                                   wrong_other_member(plan, terms_with(compiler, terms, wrong->term), fewer,
                                                      marks & (marks - 1)));
        }
    }
    return members;
}

/* The member that satisfies the violations comes last, where no repeat of its key can undo that. */
static void add_others(struct list *list, struct object_plan *plan, struct list_state state) {
    struct schema_compiler *compiler = plan->compiler;
    struct count_range count = {plan->total.min - state.count,
                                plan->total.max == UNLIMITED ? UNLIMITED : plan->total.max - state.count};
    count.max = MIN(count.max, plan->others.fewest);
    if (state.marks == 0) {
        list_add_rest(list, plan->other_member, count);
    } else if (count.max > 0) {
        if (state.marks & (state.marks - 1) && count.max > 1) {
            compiler->narrowed = plan->violations[__builtin_ctzll(state.marks)]->schema;
        }
        int32_t last = wrong_other_member(plan, plan->terms, plan->keys, state.marks);
        /* This adds no text. A matcher must see which of the last member's keys the earlier ones use up. */
        int32_t earlier =
            RULES_CHOICE(compiler->rules, plan->other_member, plan->others.role == DISTINCT ? last : NO_TEXT);
        int32_t before = rules_repeat(compiler->rules,
                                      RULES_SEQUENCE(compiler->rules, earlier, WHITESPACE, compiler->comma),
                                      MAX(count.min - 1, 0), count.max - (count.max != UNLIMITED));
        list_add_rest(list, RULES_SEQUENCE(compiler->rules, before, last), (struct count_range){1, 1});
    }
}

static void add_edge(struct list *list, const struct object_plan *plan, int32_t member,
                     struct list_state next) {
    if (!(next.marks & ~plan->properties[next.index].possible)) {
        list_add(list, member, next);
    }
}

static bool expand(struct list *list, void *context, struct list_state state) {
    struct object_plan *plan = context;
    const struct property *property = &plan->properties[state.index];
    struct count_range total = plan->total;
    if (state.index == plan->count) {
        add_others(list, plan, state);
    } else {
        int32_t count = state.count + (total.max != UNLIMITED || state.count < total.min);
        for (const struct variant *at = property->variants;
             at && count <= total.max && compilation_spend(plan->compiler->compilation, 1); at = at->next) {
            if (!(at->marks & ~state.marks)) {
                add_edge(list, plan, at->member,
                         (struct list_state){state.index + 1, count,
                                             state.marks & ~at->marks & ~property->by_presence});
            }
        }
        if (!property->is_required) {
            add_edge(list, plan, EMPTY_TEXT,
                     (struct list_state){state.index + 1, state.count, state.marks & ~property->by_absence});
        }
    }
    return !property->has_required && !(state.marks & ~property->by_closing) && state.count >= total.min;
}

/* With one kind of distinct key, the object closes before they run out. With more, it cannot tell when. */
static void refuse_scarce_keys(const struct object_plan *plan) {
    for (size_t i = 0;
         i < plan->terms.count && plan->others.kind_count > 1 && plan->others.fewest != UNLIMITED; i++) {
        if (json_object_get(plan->terms.items[i], "minProperties")) {
            schema_locate_errors(plan->compiler, plan->terms.items[i], "minProperties");
            compilation_fail(plan->compiler->compilation,
                             "cannot be enforced for several kinds of key, if one has only so many");
        }
    }
}

int32_t schema_object(struct schema_compiler *compiler, struct terms terms, const struct summary *summary) {
    struct count_range total = summary->properties;
    if (total.min > total.max) {
        return NO_TEXT;
    }
    struct object_plan plan = {compiler, terms, .keys = allowed_keys(compiler, terms)};
    list_names(&plan);
    if (compiler->notation.sorts_keys) {
        sort_names(&plan);
    }
    int32_t lacking = total.min;
    for (void *entry = json_object_iter(plan.names); entry && lacking > 0;
         entry = json_object_iter_next(plan.names, entry)) {
        lacking -= json_is_true(json_object_iter_value(entry));
    }
    /* A key that comes twice counts once. */
    plan.others = (struct other_keys){plan.names, lacking > 1 ? DISTINCT : ORDINARY, .fewest = UNLIMITED};
    read_properties(&plan);
    plan.total.min = lacking > 0 ? total.min : 0;
    plan.total.max = plan.other_member != NO_TEXT || total.max < plan.count ? total.max : UNLIMITED;
    struct list_state start = {0};
    if (plan.violation_count > 0) {
        start.marks = UINT64_MAX >> (MAX_VIOLATIONS - plan.violation_count);
        schema_locate_errors(compiler, plan.violations[0]->schema, NULL);
    }
    int32_t braces[] = {
        lacking > 1 ? rules_give_role(compiler->rules, rules_text(compiler->rules, "{"), BEFORE_DISTINCT)
                    : compiler->braces[0],
        compiler->braces[1]};
    int32_t rule = schema_list(compiler, notation_is_outer(compiler) ? compiler->notation.braces : braces,
                               expand, &plan, start);
    refuse_scarce_keys(&plan);
    return rule;
}
