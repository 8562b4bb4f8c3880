/* For the schema files only. A schema is checked as written, and then compiled as `terms`: all that must
 * hold of one value. Following $ref, merging allOf and taking a branch of anyOf all just add terms. */
#pragma once

#include "base/map.h"
#include "grammar/numerals.h"
#include "grammar/regex.h"
#include "grammar/schema.h"

enum {
    MAX_ALTERNATIVES = 1000, /* the branches of a union, or optional properties in a row */
    MAX_MINIMUM = 1000 * 1000
};

/* A term is `false`, a schema whose own keywords hold, an array of branches that is yet to be chosen from, or
 * a violation: an empty object whose place says which keywords must not hold. Terms never change, and last as
 * long as their compilation. */
struct terms {
    json_t **items;
    size_t count;
};

/* In the order that they are chosen from, which keeps properties in the order that the user gave them. */
enum branching {
    ANY_OF,
    ONE_OF,
    CONDITION, /* made for "if" or a dependency */
    NEGATION   /* the ways not to fit a schema; empty until they are first needed */
};

/* The negations that no keyword can say. Like keywords, they pass values of types that they are not about. */
enum violation {
    NO_VIOLATION,
    OTHER_TYPE,
    OTHER_SCALAR, /* than those of "enum" */
    NO_MULTIPLE,
    NO_MATCH,
    OTHER_FORMAT,
    EQUAL_ITEMS,
    WRONG_ITEM,  /* one after the prefix */
    WRONG_MEMBER /* a required one is missing, or a key or a value does not fit */
};

/* What is known of a schema in the user's document, or of a term that compiling makes. */
struct schema_node {
    json_t *schema;
    const char *path;
    const char *keyword; /* that branches or a violation come from */
    json_t *resource;    /* what "#" means here */
    json_t *target;      /* of its $ref */
    json_t *tag;         /* of the branches of a oneOf: a schema that requires its discriminator */
    json_t *or_null;     /* if it is "nullable": the branches that stand for it */
    bool constrains;     /* by its own keywords */
    bool only_refers;    /* its draft ignores the keywords beside $ref */
    json_t *conditions;  /* terms for its "not", "if" and dependencies */
    json_t *negation;    /* once it is made */
    json_t *negated;     /* the schema that this negation or violation is of */
    enum branching branching;
    enum violation violation;
    struct wrong_member *wrong_member; /* once it is made */
    int height; /* of what applies to the same value; 0 until measured, and -1 meanwhile */
    struct schema_node *next;
};

enum value_type {
    TYPE_NULL = 1,
    TYPE_BOOLEAN = 2,
    TYPE_INTEGER = 4,
    TYPE_FRACTION = 8,
    TYPE_STRING = 16,
    TYPE_ARRAY = 32,
    TYPE_OBJECT = 64,
    TYPE_NUMBER = TYPE_INTEGER | TYPE_FRACTION,
    TYPE_ANY = 127
};

struct count_range {
    int32_t min;
    int32_t max;
};

/* The keywords that merge simply. */
struct summary {
    enum value_type types;
    bool lists_values;
    struct terms values; /* those of `types` that every enum and const has */
    struct bound low;
    struct bound high;
    struct count_range length;
    struct count_range items;
    struct count_range properties;
};

/* The alternatives for one value. None has branches left. */
struct cases {
    struct terms *all;
    size_t count;
};

/* A place in an array or an object. */
struct list_state {
    int32_t index;
    int32_t count;
    uint64_t marks;
};

/* Keys that break a rule if their value fits `term`. */
struct wrong_keys {
    struct dfa keys;
    json_t *term; /* has the value's schema as its additionalProperties */
    struct wrong_keys *next;
};

struct wrong_member {
    struct wrong_keys *by_pattern;
    json_t *by_name; /* keeps the results of schema_wrong_value */
};

/* What the undeclared members of one object share. */
struct other_keys {
    json_t *declared;
    enum rule_role role;
    /* If they are DISTINCT: how many kinds of key have been made, and the fewest keys of one kind. */
    int kind_count;
    int32_t fewest;
};

struct union_rule {
    int32_t rule;
    const struct schema_node *node;
    struct union_rule *next;
};

struct schema_compiler {
    struct compilation *compilation;
    struct rules *rules;
    struct map nodes;          /* by a schema's address */
    struct map dfas;           /* by a pattern's mode and text */
    struct map scalars;        /* rules, by a description */
    struct interner met;       /* lists of terms */
    struct tokens met_rules;   /* and the rule of each */
    int32_t defined;           /* how many of those are defined */
    struct union_rule *unions; /* that are yet to be weighed */
    json_t *made;              /* keeps the JSON that compiling makes */
    json_t *any_string;
    json_t *narrowed; /* a violation that one undeclared member had to commit together with another */
    struct dfa any_text;
    int32_t comma; /* with whitespace after it */
    int32_t colon; /* with whitespace around it */
    int32_t brackets[2];
    int32_t braces[2];
};

/* schema.c. The rule may be defined only later. */
int32_t schema_rule(struct schema_compiler *compiler, struct terms terms);
json_t *schema_keep(struct schema_compiler *compiler, json_t *made);
struct schema_node *schema_node(const struct schema_compiler *compiler, const json_t *schema);
struct schema_node *schema_add_node(struct schema_compiler *compiler, json_t *schema, const char *path);

/* Makes errors name `keyword`, which may be NULL, at the place of `schema`. For branches and violations, they
 * name the keyword that those come from. */
void schema_locate_errors(struct schema_compiler *compiler, const json_t *schema, const char *keyword);

/* schema_check.c. After it, keywords have the right types and references have no empty circles. */
void schema_check(struct schema_compiler *compiler, json_t *root);

/* schema_reference.c. Sets `resource` to what "#" means at the schema returned. NULL after a failure. */
json_t *schema_resolve(struct compilation *compilation, json_t **resource, struct word reference);
json_t *schema_resource(json_t *schema, json_t *outer);

/* schema_terms.c. `schema` may be NULL. */
struct terms terms_with(struct schema_compiler *compiler, struct terms terms, json_t *schema);
bool terms_are_false(struct terms terms);

/* Takes the next array of branches out of `terms`, unless its kind comes after `last`; NULL if there is none.
 */
struct schema_node *terms_take_branches(struct schema_compiler *compiler, struct terms *terms,
                                        enum branching last);

/* The place of `term` if it is a violation of this kind, or else NULL. */
struct schema_node *term_violation(const struct schema_compiler *compiler, const json_t *term,
                                   enum violation violation);
json_t *term_prefix(const json_t *term);
json_t *term_other_items(const json_t *term);
struct terms terms_of_item(struct schema_compiler *compiler, struct terms terms, size_t index);
size_t terms_prefix_length(struct terms terms);
struct summary terms_summarize(struct schema_compiler *compiler, struct terms terms);

/* Whether a violation rules out this string, number, boolean or null. */
bool terms_exclude(struct schema_compiler *compiler, struct terms terms, json_t *value);

/* schema_values.c. Numbers may be wide ones, and each of these takes NULL. */
enum value_type schema_type_named(const json_t *name);
enum value_type schema_type_of(const json_t *value);
bool schema_is_number(const json_t *value);
long double schema_number(const json_t *number);
bool schema_number_is_rounded(const json_t *number);

/* Unlike for json_equal, 1 is 1.0. */
bool schema_are_equal(struct compilation *compilation, json_t *left, json_t *right);

/* A schema for just this array or object. */
json_t *schema_describe(struct schema_compiler *compiler, json_t *value);

/* schema_exclusion.c. These look for a proof, and may miss one: that no value fits `terms`; that none fits
 * both `terms` and `schema`. */
bool schema_is_impossible(struct schema_compiler *compiler, struct terms terms);
bool schema_is_excluded(struct schema_compiler *compiler, struct terms terms, json_t *schema);

/* schema_negation.c. A term for the values that do not fit `schema`, which may be NULL. Errors will name
 * `cause`. */
json_t *schema_negation(struct schema_compiler *compiler, json_t *schema, const struct schema_node *cause);
json_t *schema_either(struct schema_compiler *compiler, json_t *one, json_t *other,
                      const struct schema_node *cause);
void schema_list_negations(struct schema_compiler *compiler, struct schema_node *negation);
json_t *schema_conditions(struct schema_compiler *compiler, const struct schema_node *node);

/* schema_cases.c. The terms of each branch, with `context`. */
struct terms *schema_branches(struct schema_compiler *compiler, struct terms context,
                              const struct schema_node *branches);

/* Chooses from all the branches in `terms`, and leaves out what is plainly impossible. */
struct cases schema_cases(struct schema_compiler *compiler, struct terms terms);

/* schema_strings.c */
struct dfa schema_pattern(struct schema_compiler *compiler, struct word pattern, enum regex_mode mode);
void schema_restrict(struct schema_compiler *compiler, struct language *language,
                     enum combination combination, struct dfa dfa);
struct language schema_strings(struct schema_compiler *compiler, struct terms terms,
                               const struct summary *summary);

/* The texts that `spell` gives for any of the cases. */
typedef struct language schema_speller(struct schema_compiler *compiler, struct terms terms,
                                       const struct summary *summary);
struct language schema_unite(struct schema_compiler *compiler, struct cases cases, schema_speller *spell);

/* As one language, though `terms` may have branches. */
struct language schema_all_strings(struct schema_compiler *compiler, struct terms terms);
struct dfa schema_dfa(struct schema_compiler *compiler, struct language language);
bool schema_language_has(struct schema_compiler *compiler, struct language language, struct word word);

/* schema_scalars.c */
int32_t schema_scalars(struct schema_compiler *compiler, struct terms terms, const struct summary *summary);

/* For terms that allow nothing else. Each has one spelling. */
struct language schema_integers(struct schema_compiler *compiler, struct terms terms,
                                const struct summary *summary);

/* One rule for each language, so that readings can share it. */
int32_t schema_key_rule(struct schema_compiler *compiler, struct language keys, enum rule_role role);

/* schema_list.c: elements between brackets, with commas. `expand` is called once for each state that can be
 * reached. It adds the ways on from there, and returns whether the list may close. */
struct list;
typedef bool list_expander(struct list *list, void *context, struct list_state state);
int32_t schema_list(struct schema_compiler *compiler, const int32_t brackets[2], list_expander *expand,
                    void *context, struct list_state start);

/* `element` is EMPTY_TEXT to go on without one; then every way of the list must raise the index by one. */
void list_add(struct list *list, int32_t element, struct list_state next);

/* All the remaining elements are alike, and there is at least one. */
void list_add_rest(struct list *list, int32_t element, struct count_range count);

/* schema_array.c. The first is for an array that "enum" or "const" lists. */
bool schema_uniqueness_fits(struct schema_compiler *compiler, struct terms terms, json_t *array);
int32_t schema_array(struct schema_compiler *compiler, struct terms terms, const struct summary *summary);

/* schema_object.c */
int32_t schema_object(struct schema_compiler *compiler, struct terms terms, const struct summary *summary);

/* schema_members.c. A member is a key, a colon and a value. */
struct language schema_keys(struct schema_compiler *compiler, struct terms terms);
struct terms schema_declared_value(struct schema_compiler *compiler, struct terms terms, struct word name);
int32_t schema_member(struct schema_compiler *compiler, int32_t key, struct terms value);
int32_t schema_other_member(struct schema_compiler *compiler, struct terms terms, struct language keys,
                            struct other_keys *others);

/* For a WRONG_MEMBER. The second gives a term for the values that are wrong under this key. */
const struct wrong_keys *schema_wrong_keys(struct schema_compiler *compiler, struct schema_node *violation);
json_t *schema_wrong_value(struct schema_compiler *compiler, struct schema_node *violation, struct word name);
