/* Filters of lists, dicts and other things to loop over. */
#include <ctype.h>

#include "template/builtin.h"
#include "template/casing.h"
#include "template/operators.h"
#include "template/print.h"

enum {
    SELECT_KEEPS = 1,
    SELECT_BY_ATTRIBUTE = 2,
};

static struct value path_key(struct string part) {
    int64_t index = 0;
    for (size_t i = 0; i < part.length; i++) {
        if (!isdigit((unsigned char)part.bytes[i]) || index > INT32_MAX) {
            return value_string(part);
        }
        index = 10 * index + (part.bytes[i] - '0');
    }
    return part.length > 0 ? value_integer(index) : value_string(part);
}

/* Follows a path such as "function.name" or "calls.0". `fallback`, if not NULL, replaces what is undefined.
 */
static struct value follow(struct sandbox *sandbox, struct value item, struct value path,
                           const struct value *fallback) {
    bool is_last = false;
    while (!is_last && path.kind != VALUE_NONE) {
        struct value key = path;
        is_last = true;
        if (path.kind == VALUE_STRING) {
            size_t dot = string_find(sandbox, path.string, string_of("."), 0);
            is_last = dot == STRING_NOT_FOUND;
            key = path_key(string_slice(path.string, 0, MIN(dot, path.string.length)));
            path.string = string_slice(path.string, is_last ? 0 : dot + 1, path.string.length);
        }
        item = access_item(sandbox, item, key);
        if (item.kind == VALUE_UNDEFINED && fallback && fallback->kind != VALUE_NONE) {
            item = *fallback;
        }
    }
    return item;
}

/* What stands for each item: the item, or what is at `path` unless that is NULL. */
static struct list keys_of(struct sandbox *sandbox, struct list items, const struct value *path,
                           bool keep_case) {
    struct list keys = {0};
    for (size_t i = 0; i < items.count; i++) {
        struct value key = path ? follow(sandbox, items.items[i], *path, NULL) : items.items[i];
        if (key.kind == VALUE_STRING && !keep_case) {
            key.string = casing_apply(sandbox, key.string, CASING_LOWER);
        }
        list_append(sandbox, &keys, key);
    }
    return keys;
}

static struct value length(const struct call *call) {
    return value_integer((int64_t)value_length(call->sandbox, call->subject));
}

static struct value to_list(const struct call *call) {
    return value_list(VALUE_LIST, value_items(call->sandbox, call->subject));
}

static struct value item_at_end(const struct call *call) {
    struct value index = value_integer(call->variant);
    if (call->subject.kind == VALUE_STRING) {
        return access_item(call->sandbox, call->subject, index);
    }
    struct value items = to_list(call);
    if (call->subject.kind == VALUE_GENERATOR) {
        if (call->variant != 0) {
            value_refuse(call->sandbox, call->subject, "a sequence");
        }
        *call->subject.unread =
            access_slice(call->sandbox, items, value_integer(1), value_none(), value_none()).list;
    }
    return access_item(call->sandbox, items, index);
}

static struct value reverse(const struct call *call) {
    if (call->subject.kind == VALUE_STRING) {
        return access_slice(call->sandbox, call->subject, value_none(), value_none(), value_integer(-1));
    }
    struct list items = list_reverse(call->sandbox, value_items(call->sandbox, call->subject));
    return call->subject.kind == VALUE_GENERATOR ? value_list(VALUE_LIST, items)
                                                 : value_generator(call->sandbox, items);
}

static struct value join(const struct call *call) {
    struct sandbox *sandbox = call->sandbox;
    struct list items = keys_of(sandbox, value_items(sandbox, call->subject), call->given[1], true);
    return value_string(
        join_items(sandbox, items, call->given[0] ? print_plain(sandbox, *call->given[0]) : string_of("")));
}

static struct list pairs_of(const struct call *call) {
    if (call->subject.kind != VALUE_DICT) {
        value_refuse(call->sandbox, call->subject, "a dict");
    }
    return table_pairs(call->sandbox, call->subject.table);
}

static struct value dict_items(const struct call *call) {
    return value_generator(call->sandbox,
                           call->subject.kind == VALUE_UNDEFINED ? (struct list){0} : pairs_of(call));
}

static struct value sort_dict(const struct call *call) {
    struct sandbox *sandbox = call->sandbox;
    struct string by = call->given[1] ? value_as_string(sandbox, *call->given[1]) : string_of("key");
    if (!string_is(by, "key") && !string_is(by, "value")) {
        sandbox_fail(sandbox, "'dictsort' sorts by 'key' or 'value'");
    }
    struct value path = value_integer(string_is(by, "value"));
    struct list pairs = pairs_of(call);
    struct list keys = keys_of(sandbox, pairs, &path, call_flag(call, 0));
    return value_list(VALUE_LIST, list_sort(sandbox, pairs, keys, call_flag(call, 2)));
}

static struct value sort(const struct call *call) {
    struct list items = value_items(call->sandbox, call->subject);
    struct list keys = keys_of(call->sandbox, items, call->given[2], call_flag(call, 1));
    return value_list(VALUE_LIST, list_sort(call->sandbox, items, keys, call_flag(call, 0)));
}

static struct value extreme(const struct call *call) {
    struct list items = value_items(call->sandbox, call->subject);
    struct list keys = keys_of(call->sandbox, items, call->given[1], call_flag(call, 0));
    struct list sorted = list_sort(call->sandbox, items, keys, call->variant);
    return access_item(call->sandbox, value_list(VALUE_LIST, sorted), value_integer(0));
}

static struct value unique(const struct call *call) {
    struct list items = value_items(call->sandbox, call->subject);
    struct list keys = keys_of(call->sandbox, items, call->given[1], call_flag(call, 0));
    struct table seen = {0};
    struct list kept = {0};
    for (size_t i = 0; i < keys.count; i++) {
        table_set(call->sandbox, &seen, keys.items[i], value_none());
        if (seen.count > kept.count) {
            list_append(call->sandbox, &kept, items.items[i]);
        }
    }
    return value_generator(call->sandbox, kept);
}

static struct value sum(const struct call *call) {
    struct list terms =
        keys_of(call->sandbox, value_items(call->sandbox, call->subject), call->given[0], true);
    struct value total = call->given[1] ? *call->given[1] : value_integer(0);
    for (size_t i = 0; i < terms.count; i++) {
        total = operate(call->sandbox, OPERATION_ADD, total, terms.items[i]);
    }
    return total;
}

/* Applies the filter or test that argument number `at` names, with the arguments that follow it. */
static struct value apply_named(const struct call *call, const struct builtin_table *table, size_t at,
                                struct value item) {
    struct call inner = {
        .sandbox = call->sandbox,
        .subject = item,
        .positional = {call->positional.items + at + 1, call->positional.count - at - 1},
        .keywords = call->keywords,
    };
    struct string name = value_as_string(call->sandbox, call->positional.items[at]);
    return builtin_call(builtin_require(call->sandbox, table, name), inner);
}

/* `map` and `select` take anything false, such as none, for an empty list. */
static struct list items_if_any(const struct call *call) {
    return value_is_true(call->subject) ? value_items(call->sandbox, call->subject) : (struct list){0};
}

static struct value map(const struct call *call) {
    struct sandbox *sandbox = call->sandbox;
    const struct value *path = table_find(sandbox, &call->keywords, value_text("attribute"));
    const struct value *fallback = table_find(sandbox, &call->keywords, value_text("default"));
    if (!path && call->positional.count == 0) {
        sandbox_fail(sandbox, "'map' needs a filter or an attribute");
    }
    struct list items = items_if_any(call);
    struct list mapped = {0};
    for (size_t i = 0; i < items.count; i++) {
        list_append(sandbox, &mapped,
                    call->positional.count > 0 ? apply_named(call, &FILTERS, 0, items.items[i])
                                               : follow(sandbox, items.items[i], *path, fallback));
    }
    return value_generator(sandbox, mapped);
}

static struct value select_items(const struct call *call) {
    size_t test_at = call->variant & SELECT_BY_ATTRIBUTE ? 1 : 0;
    if (call->positional.count < test_at) {
        sandbox_fail(call->sandbox, "'selectattr' and 'rejectattr' need an attribute");
    }
    struct list items = items_if_any(call);
    struct list kept = {0};
    for (size_t i = 0; i < items.count; i++) {
        sandbox_spend(call->sandbox, 4);
        struct value verdict = items.items[i];
        if (test_at > 0) {
            verdict = follow(call->sandbox, verdict, call->positional.items[0], NULL);
        }
        if (call->positional.count > test_at) {
            verdict = apply_named(call, &TESTS, test_at, verdict);
        }
        if (value_is_true(verdict) == (call->variant & SELECT_KEEPS)) {
            list_append(call->sandbox, &kept, items.items[i]);
        }
    }
    return value_generator(call->sandbox, kept);
}

static const struct builtin filters[] = {
    {"length", length},
    {"count", length},
    {"list", to_list},
    {"first", item_at_end, .variant = 0},
    {"last", item_at_end, .variant = -1},
    {"reverse", reverse},
    {"join", join, {"d", "attribute"}},
    {"items", dict_items},
    {"dictsort", sort_dict, {"case_sensitive", "by", "reverse"}},
    {"sort", sort, {"reverse", "case_sensitive", "attribute"}},
    {"min", extreme, {"case_sensitive", "attribute"}, .variant = false},
    {"max", extreme, {"case_sensitive", "attribute"}, .variant = true},
    {"unique", unique, {"case_sensitive", "attribute"}},
    {"sum", sum, {"attribute", "start"}},
    {"map", map, .is_variadic = true},
    {"select", select_items, .variant = SELECT_KEEPS, .is_variadic = true},
    {"reject", select_items, .is_variadic = true},
    {"selectattr", select_items, .variant = SELECT_KEEPS | SELECT_BY_ATTRIBUTE, .is_variadic = true},
    {"rejectattr", select_items, .variant = SELECT_BY_ATTRIBUTE, .is_variadic = true},
};

const struct builtin_table SEQUENCE_FILTERS = {"filter", filters, COUNT_OF(filters)};
