/* The methods of Python's strings. */
#include "template/builtin.h"
#include "template/format.h"

static struct string subject_of(const struct call *call) {
    return value_as_string(call->sandbox, call->subject);
}

static struct string string_argument(const struct call *call, int parameter) {
    return value_as_string(call->sandbox, *call->given[parameter]);
}

/* A count that is negative or left out means no limit. */
static uint64_t limit_argument(const struct call *call, int parameter) {
    return call_has(call, parameter) ? (uint64_t)value_as_integer(call->sandbox, *call->given[parameter])
                                     : UINT64_MAX;
}

struct value method_strip(const struct call *call) {
    struct string characters = call_has(call, 0) ? string_argument(call, 0) : string_of("");
    return value_string(
        string_strip(call->sandbox, subject_of(call), call_has(call, 0) ? &characters : NULL, call->variant));
}

struct value method_change_case(const struct call *call) {
    return value_string(string_change_case(call->sandbox, subject_of(call), call->variant));
}

/* Where `part` next occurs. The empty string occurs once between each two characters. */
static size_t find_next(struct sandbox *sandbox, struct string string, struct string part, size_t from,
                        bool is_first) {
    if (part.length > 0 || is_first) {
        return string_find(sandbox, string, part, from);
    }
    if (from == string.length) {
        return STRING_NOT_FOUND;
    }
    sandbox_spend(sandbox, 1);
    string_next(string, &from);
    return from;
}

struct value method_replace(const struct call *call) {
    struct string string = subject_of(call);
    struct string old = string_argument(call, 0);
    struct string replacement = string_argument(call, 1);
    uint64_t limit = limit_argument(call, 2);
    struct string out = {0};
    size_t from = 0;
    for (uint64_t done = 0; done < limit; done++) {
        size_t at = find_next(call->sandbox, string, old, from, done == 0);
        if (at == STRING_NOT_FOUND) {
            break;
        }
        string_append(call->sandbox, &out, string_slice(string, from, at));
        string_append(call->sandbox, &out, replacement);
        from = at + old.length;
    }
    string_append(call->sandbox, &out, string_slice(string, from, string.length));
    return value_string(out);
}

static struct value count(const struct call *call) {
    struct string string = subject_of(call);
    struct string part = string_argument(call, 0);
    int64_t found = 0;
    size_t at = find_next(call->sandbox, string, part, 0, true);
    for (; at != STRING_NOT_FOUND; found++) {
        at = find_next(call->sandbox, string, part, at + part.length, false);
    }
    return value_integer(found);
}

/* The white space nearest to one side. */
static struct string find_space(struct sandbox *sandbox, struct string string, enum side side,
                                size_t *start) {
    size_t at = side == SIDE_START ? 0 : string.length;
    while (at != (side == SIDE_START ? string.length : 0)) {
        sandbox_spend(sandbox, 1);
        size_t before = at;
        if (character_is_space(side == SIDE_START ? string_next(string, &at)
                                                  : string_previous(string, &at))) {
            *start = MIN(before, at);
            return string_slice(string, *start, MAX(before, at));
        }
    }
    *start = STRING_NOT_FOUND;
    return string_of("");
}

static size_t find_from_side(struct sandbox *sandbox, struct string string, struct string part,
                             enum side side) {
    return side == SIDE_START ? string_find(sandbox, string, part, 0)
                              : string_find_last(sandbox, string, part);
}

static struct value split(const struct call *call) {
    struct sandbox *sandbox = call->sandbox;
    enum side side = call->variant;
    bool at_spaces = !call_has(call, 0);
    struct string separator = at_spaces ? string_of(" ") : string_argument(call, 0);
    if (separator.length == 0) {
        sandbox_fail(sandbox, "a separator cannot be empty");
    }
    uint64_t limit = limit_argument(call, 1);
    struct string rest = subject_of(call);
    struct list parts = {0};
    while (true) {
        size_t at;
        if (at_spaces) {
            rest = string_strip(sandbox, rest, NULL, side);
            separator = find_space(sandbox, rest, side, &at);
        } else {
            at = find_from_side(sandbox, rest, separator, side);
        }
        if (at == STRING_NOT_FOUND || parts.count == limit) {
            break;
        }
        struct string before = string_slice(rest, 0, at);
        struct string after = string_slice(rest, at + separator.length, rest.length);
        list_append(sandbox, &parts, value_string(side == SIDE_START ? before : after));
        rest = side == SIDE_START ? after : before;
    }
    if (!at_spaces || rest.length > 0) {
        list_append(sandbox, &parts, value_string(rest));
    }
    return value_list(VALUE_LIST, side == SIDE_START ? parts : list_reverse(sandbox, parts));
}

static bool ends_line(int32_t character) {
    return (character >= '\n' && character <= '\r') || (character >= 0x1C && character <= 0x1E) ||
           character == 0x85 || character == 0x2028 || character == 0x2029;
}

struct value method_split_lines(const struct call *call) {
    struct string string = subject_of(call);
    sandbox_spend(call->sandbox, string.length / 4);
    struct list lines = {0};
    size_t start = 0;
    for (size_t at = 0, next = 0; at < string.length; at = next) {
        if (ends_line(string_next(string, &next))) {
            next += string_has_at(string, at, string_of("\r\n"));
            list_append(call->sandbox, &lines,
                        value_string(string_slice(string, start, call_flag(call, 0) ? next : at)));
            start = next;
        }
    }
    if (start < string.length) {
        list_append(call->sandbox, &lines, value_string(string_slice(string, start, string.length)));
    }
    return value_list(VALUE_LIST, lines);
}

static bool has_at_side(const struct call *call, struct string part) {
    struct string string = subject_of(call);
    sandbox_spend_on_bytes(call->sandbox, part.length);
    return part.length <= string.length &&
           string_has_at(string, call->variant == SIDE_START ? 0 : string.length - part.length, part);
}

static struct value has_affix(const struct call *call) {
    const struct value *affix = call->given[0];
    struct list choices = affix->kind == VALUE_TUPLE ? affix->list : (struct list){affix, 1};
    for (size_t i = 0; i < choices.count; i++) {
        if (has_at_side(call, value_as_string(call->sandbox, choices.items[i]))) {
            return value_boolean(true);
        }
    }
    return value_boolean(false);
}

static struct value remove_affix(const struct call *call) {
    struct string string = subject_of(call);
    struct string affix = string_argument(call, 0);
    size_t removed = has_at_side(call, affix) ? affix.length : 0;
    size_t start = call->variant == SIDE_START ? removed : 0;
    return value_string(string_slice(string, start, start + string.length - removed));
}

static struct value find(const struct call *call) {
    struct string string = subject_of(call);
    size_t at = find_from_side(call->sandbox, string, string_argument(call, 0), call->variant);
    if (at == STRING_NOT_FOUND) {
        return value_integer(-1);
    }
    return value_integer((int64_t)string_count_characters(call->sandbox, string_slice(string, 0, at)));
}

static struct value join(const struct call *call) {
    struct list items = value_items(call->sandbox, *call->given[0]);
    for (size_t i = 0; i < items.count; i++) {
        if (items.items[i].kind != VALUE_STRING) {
            value_refuse(call->sandbox, items.items[i], "strings to join");
        }
    }
    return value_string(join_items(call->sandbox, items, subject_of(call)));
}

static struct value format(const struct call *call) {
    return value_string(format_braces(call->sandbox, subject_of(call), call->positional, &call->keywords));
}

static const struct builtin methods[] = {
    {"strip", method_strip, {"chars"}, .variant = SIDE_BOTH},
    {"lstrip", method_strip, {"chars"}, .variant = SIDE_START},
    {"rstrip", method_strip, {"chars"}, .variant = SIDE_END},
    {"split", split, {"sep", "maxsplit"}, .variant = SIDE_START},
    {"rsplit", split, {"sep", "maxsplit"}, .variant = SIDE_END},
    {"splitlines", method_split_lines, {"keepends"}},
    {"startswith", has_affix, {"prefix"}, .required = 1, .variant = SIDE_START},
    {"endswith", has_affix, {"suffix"}, .required = 1, .variant = SIDE_END},
    {"removeprefix", remove_affix, {"prefix"}, .required = 1, .variant = SIDE_START},
    {"removesuffix", remove_affix, {"suffix"}, .required = 1, .variant = SIDE_END},
    {"find", find, {"sub"}, .required = 1, .variant = SIDE_START},
    {"rfind", find, {"sub"}, .required = 1, .variant = SIDE_END},
    {"count", count, {"sub"}, .required = 1},
    {"replace", method_replace, {"old", "new", "count"}, .required = 2},
    {"lower", method_change_case, .variant = CASING_LOWER},
    {"upper", method_change_case, .variant = CASING_UPPER},
    {"capitalize", method_change_case, .variant = CASING_CAPITALIZE},
    {"title", method_change_case, .variant = CASING_TITLE},
    {"join", join, {"iterable"}, .required = 1},
    {"format", format, .is_variadic = true},
    {"index"},
    {"partition"},
    {"rpartition"},
    {"isdigit"},
    {"isspace"},
};

const struct builtin_table STRING_METHODS = {"method", methods, COUNT_OF(methods)};
