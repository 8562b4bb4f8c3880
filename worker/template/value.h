/* A template's values: Python's, as in Jinja's ImmutableSandboxedEnvironment. */
#pragma once

#include <jansson.h>

#include "base/memory.h"
#include "template/string.h"

enum value_kind {
    VALUE_UNDEFINED,
    VALUE_NONE,
    VALUE_BOOLEAN,
    VALUE_INTEGER,
    VALUE_FLOAT,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_RANGE,
    VALUE_VIEW,      /* from keys(), values() or items() */
    VALUE_GENERATOR, /* from filters such as `map`: always true, without a length, and read only once */
    VALUE_DICT,
    VALUE_NAMESPACE,
    VALUE_LOOP,
    VALUE_MACRO,
    VALUE_FUNCTION,
};

/* Immutable, and grown in place as strings are. A zeroed list is empty. */
struct list {
    const struct value *items;
    size_t count;
    struct list_store *store;
};

struct value {
    enum value_kind kind;
    bool
        from_user; /* covers what printing adds: digits, quotes, brackets. A string's bytes have their own. */
    bool is_markup; /* a string from `safe` or `escape`, which escapes what is added to it */
    union {
        int64_t integer; /* booleans too */
        struct {
            double real;
            const char *digits; /* or NULL. An integer past 64 bits is a float that prints as these */
        };
        struct string string; /* for an undefined value, the name that was missing */
        struct list list;     /* lists, tuples, ranges and views */
        struct list *unread;  /* generators */
        struct table *table;  /* dicts and namespaces */
        struct loop *loop;
        struct {
            const struct node *definition;
            struct scope *scope;
        } macro;
        struct {
            const struct builtin *builtin;
            const struct value *subject; /* of a method */
        } function;
    };
};

/* A dict, in insertion order. A zeroed table is empty. */
struct table {
    struct entry {
        struct value key;
        struct value value;
    } * entries;
    size_t count;
    size_t capacity;
};

void list_append(struct sandbox *sandbox, struct list *list, struct value item);
struct list list_reverse(struct sandbox *sandbox, struct list list);

struct table *table_new(struct sandbox *sandbox);
struct value *table_find(struct sandbox *sandbox, const struct table *table, struct value key);
void table_set(struct sandbox *sandbox, struct table *table, struct value key, struct value value);

/* Each entry as a tuple of key and value. */
struct list table_pairs(struct sandbox *sandbox, const struct table *table);

static inline struct value value_undefined(struct string name) {
    return (struct value){.kind = VALUE_UNDEFINED, .string = name};
}

static inline struct value value_none(void) {
    return (struct value){.kind = VALUE_NONE};
}

static inline struct value value_boolean(bool truth) {
    return (struct value){.kind = VALUE_BOOLEAN, .integer = truth};
}

static inline struct value value_integer(int64_t integer) {
    return (struct value){.kind = VALUE_INTEGER, .integer = integer};
}

static inline struct value value_float(double real) {
    return (struct value){.kind = VALUE_FLOAT, .real = real};
}

static inline struct value value_string(struct string string) {
    return (struct value){.kind = VALUE_STRING, .string = string};
}

static inline struct value value_text(const char *text) {
    return value_string(string_of(text));
}

static inline struct value value_list(enum value_kind kind, struct list list) {
    return (struct value){.kind = kind, .list = list};
}

static inline bool value_is_whole(struct value value) {
    return value.kind == VALUE_BOOLEAN || value.kind == VALUE_INTEGER;
}

static inline bool value_is_wide_integer(struct value value) {
    return value.kind == VALUE_FLOAT && value.digits;
}

static inline bool value_is_number(struct value value) {
    return value_is_whole(value) || value.kind == VALUE_FLOAT;
}

static inline bool value_has_list(struct value value) {
    return value.kind >= VALUE_LIST && value.kind <= VALUE_VIEW;
}

struct value value_generator(struct sandbox *sandbox, struct list items);

/* The result borrows the strings of `json`. */
struct value value_from_json(struct sandbox *sandbox, json_t *json, bool from_user);

/* Fails with "expected WHAT, but found ...". */
void value_refuse(struct sandbox *sandbox, struct value value, const char *what) __attribute__((noreturn));

/* These fail on a value of another kind. */
int64_t value_as_integer(struct sandbox *sandbox, struct value value);
double value_as_real(struct sandbox *sandbox, struct value value);
struct string value_as_string(struct sandbox *sandbox, struct value value);

bool value_is_true(struct value value);
bool value_equals(struct sandbox *sandbox, struct value left, struct value right);

/* Negative, zero or positive; NaN if the two have no order. */
double value_compare(struct sandbox *sandbox, struct value left, struct value right);

/* What a loop over the value would visit. */
struct list value_items(struct sandbox *sandbox, struct value value);
size_t value_length(struct sandbox *sandbox, struct value value);

/* A stable sort of `items` by `keys`, of which there are as many. */
struct list list_sort(struct sandbox *sandbox, struct list items, struct list keys, bool reverse);
