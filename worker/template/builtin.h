/* The filters, tests, methods and functions that templates can call. */
#pragma once

#include "template/value.h"

enum {
    MAX_PARAMETERS = 4
};

struct call {
    struct sandbox *sandbox;
    struct value subject; /* what is filtered or tested, or whose method it is */
    struct list positional;
    struct table keywords;
    const struct value *given[MAX_PARAMETERS]; /* by parameter; NULL where left out */
    int variant;
};

typedef struct value builtin_function(const struct call *call);

struct builtin {
    const char *name;
    builtin_function *function; /* NULL where only the name is known, so that a call is refused clearly */
    const char *parameters[MAX_PARAMETERS];
    int required;     /* how many of the parameters */
    int variant;      /* for a function that serves several names */
    bool is_variadic; /* it reads `positional` and `keywords` itself */
    bool takes_text;  /* its subject is printed first, as by str() */
};

struct builtin_table {
    const char *noun;
    const struct builtin *entries;
    size_t count;
};

extern const struct builtin_table FILTERS, TESTS, FUNCTIONS;
extern const struct builtin_table STRING_METHODS, LIST_METHODS, DICT_METHODS, LOOP_METHODS;

/* Without such a name, the first returns NULL and the second fails. */
const struct builtin *builtin_find(const struct builtin_table *table, struct string name);
const struct builtin *builtin_require(struct sandbox *sandbox, const struct builtin_table *table,
                                      struct string name);

/* Matches the call's arguments to the parameters, and makes the call. */
struct value builtin_call(const struct builtin *builtin, struct call call);

/* Whether a parameter was given something other than none, and whether something true. */
bool call_has(const struct call *call, int parameter);
bool call_flag(const struct call *call, int parameter);

/* Methods of strings that filters share. */
builtin_function method_strip, method_replace, method_change_case, method_split_lines;

/* Prints each item, with `separator` between them. */
struct string join_items(struct sandbox *sandbox, struct list items, struct string separator);
