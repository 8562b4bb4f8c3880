/* A schema is compiled as `terms`: the conjunction of all that must hold of one value. Following $ref,
 * merging allOf and taking a branch of anyOf all just add terms. */
#pragma once

#include "base/map.h"
#include "grammar/numerals.h"
#include "grammar/regex.h"
#include "grammar/schema/member_types.h"
#include "grammar/schema/schema.h"

enum {
    MAX_ALTERNATIVES = 1000, /* the branches of a union, or optional properties in a row */
    MAX_MINIMUM = 1000 * 1000
};

/* A term is `false`, a schema whose own keywords hold, an array of branches that is yet to be chosen from, or
 * a violation: an empty object whose node says which keywords must not hold. Terms never change, and last as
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

/* The negated keywords that JSON Schema has no keyword for. Like keywords, they ignore other types. */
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

struct count_range {
    int32_t min;
    int32_t max;
};

/* The intersection of the terms' types, listed values and bounds. */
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

struct schema_compiler {
    struct compilation *compilation;
    struct rules *rules;
    struct map nodes;          /* by a schema's address */
    struct map dfas;           /* by a pattern's mode and text */
    struct map scalars;        /* rules, by a description */
    struct map outer_rules;    /* by a schema's address */
    struct interner met;       /* lists of terms */
    struct tokens met_rules;   /* and the rule of each */
    int32_t defined;           /* how many of those are defined */
    struct union_rule *unions; /* that are yet to be weighed */
    json_t *made;              /* keeps the JSON that compiling makes */
    json_t *any_string;
    json_t *no_string;
    struct notation notation;
    json_t *outermost; /* the document's schema, while it is defined with punctuation of its own */
    json_t *narrowed;  /* a violation that had to share one undeclared member with another */
    struct dfa any_text;
    int32_t comma; /* with whitespace after it */
    int32_t colon; /* with whitespace around it */
    int32_t brackets[2];
    int32_t braces[2];
};

/* The rule for a value that fits `terms`. schema_compile defines it later. */
int32_t schema_rule(struct schema_compiler *compiler, struct terms terms);
json_t *schema_keep(struct schema_compiler *compiler, json_t *made);
struct schema_node *schema_node(const struct schema_compiler *compiler, const json_t *schema);
struct schema_node *schema_add_node(struct schema_compiler *compiler, json_t *schema, const char *path);

/* Makes later errors name the path of `schema`, and `keyword` unless that is NULL. For branches and
 * violations, they name the keyword that those come from. */
void schema_locate_errors(struct schema_compiler *compiler, const json_t *schema, const char *keyword);

/* `schema` may be NULL. */
struct terms terms_with(struct schema_compiler *compiler, struct terms terms, json_t *schema);
bool terms_are_false(struct terms terms);

/* Takes the next array of branches out of `terms`, unless its kind comes after `last`; NULL if there is none.
 */
struct schema_node *terms_take_branches(struct schema_compiler *compiler, struct terms *terms,
                                        enum branching last);

/* The node of `term` if it is a violation of this kind, or else NULL. */
struct schema_node *term_violation(const struct schema_compiler *compiler, const json_t *term,
                                   enum violation violation);
json_t *term_prefix(const json_t *term);
json_t *term_other_items(const json_t *term);
struct terms terms_of_item(struct schema_compiler *compiler, struct terms terms, size_t index);
size_t terms_prefix_length(struct terms terms);
struct summary terms_summarize(struct schema_compiler *compiler, struct terms terms);

/* Whether a violation rules out this string, number, boolean or null. */
bool terms_exclude(struct schema_compiler *compiler, struct terms terms, json_t *value);

/* By its "type" alone. */
enum value_type schema_types_of_term(json_t *term);

/* The JSON values in "enum", in "const" and as bounds. Numbers may be wide ones, and each of these takes
 * NULL. */
enum value_type schema_type_named(const json_t *name);
enum value_type schema_type_of(const json_t *value);
bool schema_is_number(const json_t *value);
long double schema_number(const json_t *number);
bool schema_number_is_rounded(const json_t *number);

/* Unlike for json_equal, 1 is 1.0. */
bool schema_are_equal(struct compilation *compilation, json_t *left, json_t *right);

/* A schema for just this array or object. */
json_t *schema_describe(struct schema_compiler *compiler, json_t *value);

/* Cached. */
struct dfa schema_pattern(struct schema_compiler *compiler, struct word pattern, enum regex_mode mode);
void schema_restrict(struct schema_compiler *compiler, struct language *language,
                     enum combination combination, struct dfa dfa);
bool schema_language_has(struct schema_compiler *compiler, struct language language, struct word word);

/* Of an object's iterator. */
static inline struct word schema_key(void *entry) {
    return (struct word){json_object_iter_key(entry), json_object_iter_key_len(entry)};
}
