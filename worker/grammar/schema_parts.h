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

/* A term is `false`, a schema whose own keywords hold, or an array of branches that is yet to be chosen
 * from. Terms never change, and last as long as their compilation. */
struct terms {
    json_t **items;
    size_t count;
};

/* What is known of a schema, or of an array of branches, in the user's document. */
struct schema_place {
    json_t *schema;
    const char *path;
    json_t *resource; /* what "#" means here */
    json_t *target;   /* of its $ref */
    json_t *tag;      /* a schema that requires its discriminator */
    json_t *or_null;  /* if it is "nullable": the branches that stand for it */
    bool constrains;  /* by its own keywords */
    bool is_one_of;
    int height; /* of what applies to the same value; 0 until measured, and -1 meanwhile */
    struct schema_place *next;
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
    struct numerals numerals;
    json_t *odd_multiple; /* a term whose multipleOf is left out of `numerals` */
    struct count_range length;
    struct count_range items;
    struct count_range properties;
};

struct union_rule {
    int32_t rule;
    json_t *branches;
    struct union_rule *next;
};

struct schema_compiler {
    struct compilation *compilation;
    struct rules *rules;
    struct map places;         /* by a schema's address */
    struct map automata;       /* by a pattern's mode and text */
    struct map scalars;        /* rules, by a description */
    struct interner met;       /* lists of terms */
    struct tokens met_rules;   /* and the rule of each */
    int32_t defined;           /* how many of those are defined */
    struct union_rule *unions; /* that are yet to be weighed */
    json_t *made;              /* keeps the JSON that compiling makes */
    struct automaton any_text;
    int32_t comma; /* with whitespace after it */
    int32_t colon; /* with whitespace around it */
    int32_t brackets[2];
    int32_t braces[2];
};

/* schema.c. The rule may be defined only later. */
int32_t schema_rule(struct schema_compiler *compiler, struct terms terms);
json_t *schema_keep(struct schema_compiler *compiler, json_t *made);
struct schema_place *schema_place(const struct schema_compiler *compiler, const json_t *schema);

/* Makes errors name `keyword`, which may be NULL, at the place of `schema`. */
void schema_blame(struct schema_compiler *compiler, const json_t *schema, const char *keyword);

/* schema_check.c. After it, keywords have the right types and references have no empty circles. */
void schema_check(struct schema_compiler *compiler, json_t *root);

/* schema_reference.c. Sets `resource` to what "#" means at the schema returned. NULL after a failure. */
json_t *schema_resolve(struct compilation *compilation, json_t **resource, struct word reference);
json_t *schema_resource(json_t *schema, json_t *outer);

/* schema_terms.c. `schema` may be NULL. */
struct terms terms_with(struct schema_compiler *compiler, struct terms terms, json_t *schema);

/* Takes the first array of branches out of `terms`; NULL if there is none. */
json_t *terms_take_branches(struct schema_compiler *compiler, struct terms *terms);
struct terms terms_of_item(struct schema_compiler *compiler, struct terms terms, size_t index);
size_t terms_prefix_length(struct terms terms);
struct summary terms_summarize(struct schema_compiler *compiler, struct terms terms);
enum value_type schema_type_named(const json_t *name);
long double schema_number(const json_t *number);

/* schema_exclusion.c. Fails unless no value can fit `context` and two of the branches. */
void schema_require_exclusion(struct schema_compiler *compiler, struct terms context, json_t *branches);

/* schema_scalars.c */
struct automaton schema_pattern(struct schema_compiler *compiler, struct word pattern, enum regex_mode mode);
struct language schema_strings(struct schema_compiler *compiler, struct terms terms,
                               const struct summary *summary);
int32_t schema_scalars(struct schema_compiler *compiler, struct terms terms, const struct summary *summary);
bool schema_language_has(struct schema_compiler *compiler, struct language language, struct word word);

/* schema_array.c. A list is `element`s, each followed by whitespace, with commas between; at least one. */
int32_t schema_array(struct schema_compiler *compiler, struct terms terms, const struct summary *summary);
int32_t schema_list(struct schema_compiler *compiler, int32_t element, struct count_range count);

/* schema_object.c */
int32_t schema_object(struct schema_compiler *compiler, struct terms terms, const struct summary *summary);

/* schema_members.c: a key, a colon and a value. */
struct language schema_keys(struct schema_compiler *compiler, struct terms terms);
int32_t schema_declared_member(struct schema_compiler *compiler, struct terms terms, struct word name);
int32_t schema_other_member(struct schema_compiler *compiler, struct terms terms, struct language keys,
                            json_t *declared);
