/* Jinja's filters: first those of single values. */
#include <ctype.h>
#include <math.h>
#include <string.h>

#include "template/builtin.h"
#include "template/format.h"
#include "template/operators.h"
#include "template/print.h"

static struct value with_default(const struct call *call) {
    if (call->subject.kind != VALUE_UNDEFINED && (!call_flag(call, 1) || value_is_true(call->subject))) {
        return call->subject;
    }
    return call->given[0] ? *call->given[0] : value_text("");
}

static struct value to_string(const struct call *call) {
    return call->subject;
}

static struct value mark_safe(const struct call *call) {
    struct value text = call->subject;
    text.is_markup = true;
    return text;
}

static struct value escape(const struct call *call) {
    return print_escaped(call->sandbox, call->subject);
}

/* Unlike the method, the filter prints its arguments. */
static struct value replace(const struct call *call) {
    struct value old = value_string(print_plain(call->sandbox, *call->given[0]));
    struct value replacement = value_string(print_plain(call->sandbox, *call->given[1]));
    struct call printed = {.sandbox = call->sandbox,
                           .subject = value_string(call->subject.string),
                           .given = {&old, &replacement, call->given[2]}};
    return method_replace(&printed);
}

static struct value format(const struct call *call) {
    if (call->keywords.count > 0) {
        sandbox_fail(call->sandbox, "'format' with named values is not supported");
    }
    return value_string(
        format_percent(call->sandbox, value_as_string(call->sandbox, call->subject), call->positional));
}

/* A string, or a number of spaces. */
static struct string indentation(struct sandbox *sandbox, struct value width) {
    return width.kind == VALUE_STRING
               ? value_as_string(sandbox, width)
               : string_repeat(sandbox, string_of(" "), value_as_integer(sandbox, width));
}

static struct value indent(const struct call *call) {
    struct sandbox *sandbox = call->sandbox;
    struct string margin = indentation(sandbox, call->given[0] ? *call->given[0] : value_integer(4));
    struct call whole = {.sandbox = sandbox,
                         .subject = operate(sandbox, OPERATION_ADD, call->subject, value_text("\n"))};
    struct list lines = method_split_lines(&whole).list;
    struct string out = {0};
    for (size_t i = 0; i < lines.count; i++) {
        struct string line = lines.items[i].string;
        if (i > 0) {
            string_append_text(sandbox, &out, "\n", false);
        }
        if (i == 0 ? call_flag(call, 1) : line.length > 0 || call_flag(call, 2)) {
            string_append(sandbox, &out, margin);
        }
        string_append(sandbox, &out, line);
    }
    return value_string(out);
}

static struct value to_json(const struct call *call) {
    struct sandbox *sandbox = call->sandbox;
    struct print_style style = {
        .is_json = true,
        .ensure_ascii = call_flag(call, 0),
        .sort_keys = call_flag(call, 3),
        .item_separator = string_of(call_has(call, 1) ? "," : ", "),
        .key_separator = string_of(": "),
    };
    struct string margin;
    if (call_has(call, 1)) {
        margin = indentation(sandbox, *call->given[1]);
        style.indent = &margin;
    }
    if (call_has(call, 2)) {
        struct list separators = value_items(sandbox, *call->given[2]);
        if (separators.count != 2) {
            value_refuse(sandbox, *call->given[2], "a pair of separators");
        }
        style.item_separator = value_as_string(sandbox, separators.items[0]);
        style.key_separator = value_as_string(sandbox, separators.items[1]);
    }
    return value_string(print_styled(sandbox, call->subject, &style));
}

/* Reads a decimal number, or returns none. */
static struct value read_number(struct sandbox *sandbox, struct string string) {
    string = string_strip(sandbox, string, NULL, SIDE_BOTH);
    sandbox_spend(sandbox, string.length);
    char *text = sandbox_allocate(sandbox, string.length + 1);
    *(char *)mempcpy(text, string.bytes, string.length) = '\0';
    char *end;
    struct value number = value_integer(strtoll(text, &end, 10));
    if (*end || number.integer == INT64_MAX || number.integer == INT64_MIN) {
        number = value_float(strtod(text, &end));
    }
    if (end > text && *end == '_') {
        sandbox_fail(sandbox, "numbers with underscores are not supported");
    }
    if (end == text || end != text + string.length || strpbrk(text, "xX(")) {
        return value_none();
    }
    number.from_user = string.from_user && memchr(string.from_user, 1, string.length);
    return number;
}

static struct value to_number(const struct call *call) {
    struct sandbox *sandbox = call->sandbox;
    struct value source =
        call->subject.kind == VALUE_STRING ? read_number(sandbox, call->subject.string) : call->subject;
    bool wants_float = call->variant == VALUE_FLOAT;
    if (source.kind != VALUE_UNDEFINED && !value_is_number(source)) {
        return call->given[0] ? *call->given[0] : wants_float ? value_float(0) : value_integer(0);
    }
    double real = value_as_real(sandbox, source);
    struct value number = {.kind = call->variant, .from_user = source.from_user, .digits = NULL};
    if (wants_float) {
        number.real = real;
    } else if (value_is_wide_integer(source)) {
        number = source;
    } else if (value_is_whole(source)) {
        number.integer = source.integer;
    } else if (fabs(real) < 0x1p63) {
        number.integer = (int64_t)real;
    } else {
        sandbox_fail(sandbox, "integers of more than 64 bits are not supported");
    }
    return number;
}

static struct value absolute(const struct call *call) {
    int sign = signbit(value_as_real(call->sandbox, call->subject)) ? -1 : 1;
    return operate(call->sandbox, OPERATION_MULTIPLY, call->subject, value_integer(sign));
}

/* Filters of lists, dicts and other things to loop over. */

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

/* Each item's key: what is at `path` in it, or the item itself if `path` is NULL. */
static struct list keys_of(struct sandbox *sandbox, struct list items, const struct value *path,
                           bool keep_case) {
    struct list keys = {0};
    for (size_t i = 0; i < items.count; i++) {
        struct value key = path ? follow(sandbox, items.items[i], *path, NULL) : items.items[i];
        if (key.kind == VALUE_STRING && !keep_case) {
            key.string = string_change_case(sandbox, key.string, CASING_LOWER);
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
    {"default", with_default, {"default_value", "boolean"}},
    {"d", with_default, {"default_value", "boolean"}},
    {"string", to_string, .takes_text = true},
    {"safe", mark_safe, .takes_text = true},
    {"escape", escape},
    {"e", escape},
    {"trim", method_strip, {"chars"}, .variant = SIDE_BOTH, .takes_text = true},
    {"lower", method_change_case, .variant = CASING_LOWER, .takes_text = true},
    {"upper", method_change_case, .variant = CASING_UPPER, .takes_text = true},
    {"capitalize", method_change_case, .variant = CASING_CAPITALIZE, .takes_text = true},
    {"title", method_change_case, .variant = CASING_TITLE_FILTER, .takes_text = true},
    {"replace", replace, {"old", "new", "count"}, .required = 2, .takes_text = true},
    {"format", format, .is_variadic = true, .takes_text = true},
    {"indent", indent, {"width", "first", "blank"}},
    {"tojson", to_json, {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"int", to_number, {"default"}, .variant = VALUE_INTEGER},
    {"float", to_number, {"default"}, .variant = VALUE_FLOAT},
    {"abs", absolute},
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

const struct builtin_table FILTERS = {"filter", filters, COUNT_OF(filters)};
