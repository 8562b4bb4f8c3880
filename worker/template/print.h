/* Values as text, as Python's str, repr and json.dumps write them. */
#pragma once

#include "template/value.h"

/* The arguments of json.dumps. */
struct print_style {
    bool is_json;
    bool ensure_ascii;
    bool sort_keys;
    const struct string *indent; /* NULL for one line */
    struct string item_separator;
    struct string key_separator;
};

struct string print_styled(struct sandbox *sandbox, struct value value, const struct print_style *style);

/* str() and repr() */
struct string print_plain(struct sandbox *sandbox, struct value value);
struct string print_literal(struct sandbox *sandbox, struct value value);

/* The value as markup: with HTML's special characters escaped, unless it is markup. */
struct value print_escaped(struct sandbox *sandbox, struct value value);
