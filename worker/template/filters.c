/* Filters of single values. */
#include <math.h>
#include <string.h>

#include "template/builtin.h"
#include "template/casing.h"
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
};

const struct builtin_table FILTERS = {"filter", filters, COUNT_OF(filters), &SEQUENCE_FILTERS};
