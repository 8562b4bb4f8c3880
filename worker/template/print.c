#include "template/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

#include "base/text.h"

enum {
    SPELLING_BYTES = TEXT_REAL_SIZE /* the longest of all */
};

struct printer {
    struct sandbox *sandbox;
    const struct print_style *style;
    struct string out;
    int level;
};

/* Fills `spelling` and returns true if the character needs an escape. */
typedef bool escaper(char *spelling, int32_t character, int setting);

static void print_value(struct printer *printer, struct value value);

static void put(struct printer *printer, const char *text, bool from_user) {
    string_append_text(printer->sandbox, &printer->out, text, from_user);
}

static void print_number(struct printer *printer, struct value value) {
    bool is_json = printer->style->is_json;
    char spelling[SPELLING_BYTES];
    if (value_is_wide_integer(value)) {
        put(printer, value.digits, value.from_user);
        return;
    }
    if (value.kind == VALUE_INTEGER) {
        sandbox_spend(printer->sandbox, 4);
        snprintf(spelling, sizeof spelling, "%" PRId64, value.integer);
    } else if (isnan(value.real)) {
        snprintf(spelling, sizeof spelling, "%s", is_json ? "NaN" : "nan");
    } else if (isinf(value.real)) {
        snprintf(spelling, sizeof spelling, "%s%s", value.real < 0 ? "-" : "", is_json ? "Infinity" : "inf");
    } else {
        sandbox_spend(printer->sandbox, 200);
        text_real(spelling, value.real);
    }
    put(printer, spelling, value.from_user);
}

/* Escapes a character that is among `characters` as a backslash and the matching one of `letters`. */
static bool escape_by_letter(char *spelling, int32_t character, const char *characters, const char *letters) {
    const char *found = character > 0 && character < 0x80 ? strchr(characters, character) : NULL;
    if (found) {
        snprintf(spelling, SPELLING_BYTES, "\\%c", letters[found - characters]);
    }
    return found;
}

static bool escape_for_json(char *spelling, int32_t character, int ensure_ascii) {
    if (character >= ' ' && character != '"' && character != '\\' && (character < 0x7F || !ensure_ascii)) {
        return false;
    }
    if (character > 0xFFFF) {
        int32_t offset = character - 0x10000;
        snprintf(spelling, SPELLING_BYTES, "\\u%04x\\u%04x", 0xD800 + (offset >> 10),
                 0xDC00 + (offset & 0x3FF));
    } else if (!escape_by_letter(spelling, character, "\"\\\n\r\t\b\f", "\"\\nrtbf")) {
        snprintf(spelling, SPELLING_BYTES, "\\u%04x", character);
    }
    return true;
}

static bool escape_for_python(char *spelling, int32_t character, int quote) {
    if (character == quote || character == '\\' || character < ' ') {
        if (escape_by_letter(spelling, character, "'\"\\\n\r\t", "'\"\\nrt")) {
            return true;
        }
    }
    utf8proc_category_t category = utf8proc_category(character);
    if (character == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS)) {
        return false;
    }
    if (character <= 0xFF) {
        snprintf(spelling, SPELLING_BYTES, "\\x%02x", character);
    } else {
        snprintf(spelling, SPELLING_BYTES, character <= 0xFFFF ? "\\u%04x" : "\\U%08x", character);
    }
    return true;
}

static bool escape_for_html(char *spelling, int32_t character, int setting) {
    static const char *const entities[] = {
        ['"'] = "&#34;", ['&'] = "&amp;", ['\''] = "&#39;", ['<'] = "&lt;", ['>'] = "&gt;",
    };
    (void)setting;
    if ((size_t)character >= COUNT_OF(entities) || !entities[character]) {
        return false;
    }
    snprintf(spelling, SPELLING_BYTES, "%s", entities[character]);
    return true;
}

static void put_escaped(struct printer *printer, struct string string, escaper *escape, int setting) {
    sandbox_spend(printer->sandbox, string.length / 4);
    size_t written = 0;
    for (size_t at = 0, next = 0; at < string.length; at = next) {
        char spelling[SPELLING_BYTES];
        if (escape(spelling, string_next(string, &next), setting)) {
            string_append(printer->sandbox, &printer->out, string_slice(string, written, at));
            put(printer, spelling, string_from_user_at(string, at));
            written = next;
        }
    }
    string_append(printer->sandbox, &printer->out, string_slice(string, written, string.length));
}

static void print_string(struct printer *printer, struct value value) {
    struct string string = value.string;
    const struct print_style *style = printer->style;
    const char *quote = "\"";
    if (!style->is_json && (string_find(printer->sandbox, string, string_of("'"), 0) == STRING_NOT_FOUND ||
                            string_find(printer->sandbox, string, string_of("\""), 0) != STRING_NOT_FOUND)) {
        quote = "'";
    }
    put(printer, quote, value.from_user);
    if (style->is_json) {
        put_escaped(printer, string, escape_for_json, style->ensure_ascii);
    } else {
        put_escaped(printer, value_as_string(printer->sandbox, value), escape_for_python, quote[0]);
    }
    put(printer, quote, value.from_user);
}

static void start_line(struct printer *printer) {
    if (printer->style->indent) {
        put(printer, "\n", false);
        for (int i = 0; i < printer->level; i++) {
            sandbox_spend(printer->sandbox, 1);
            string_append(printer->sandbox, &printer->out, *printer->style->indent);
        }
    }
}

static void print_member(struct printer *printer, struct value pair) {
    struct value key = pair.list.items[0];
    if (printer->style->is_json && key.kind != VALUE_STRING) {
        if (!value_is_number(key) && key.kind != VALUE_NONE) {
            value_refuse(printer->sandbox, key, "a key that JSON can hold");
        }
        key = value_string(print_styled(printer->sandbox, key, printer->style));
    }
    print_value(printer, key);
    string_append(printer->sandbox, &printer->out, printer->style->key_separator);
    print_value(printer, pair.list.items[1]);
}

static void print_collection(struct printer *printer, struct value value) {
    struct sandbox *sandbox = printer->sandbox;
    bool is_dict = value.kind == VALUE_DICT;
    bool is_tuple = value.kind == VALUE_TUPLE && !printer->style->is_json;
    struct list items = is_dict ? table_pairs(sandbox, value.table) : value.list;
    if (is_dict && printer->style->sort_keys) {
        items = list_sort(sandbox, items, value_items(sandbox, value), false);
    }
    put(printer, is_dict ? "{" : is_tuple ? "(" : "[", value.from_user);
    printer->level++;
    for (size_t i = 0; i < items.count; i++) {
        if (i > 0) {
            string_append(sandbox, &printer->out, printer->style->item_separator);
        }
        start_line(printer);
        (is_dict ? print_member : print_value)(printer, items.items[i]);
    }
    printer->level--;
    if (items.count > 0) {
        start_line(printer);
    }
    const char *tuple_end = items.count == 1 ? ",)" : ")";
    put(printer, is_dict ? "}" : is_tuple ? tuple_end : "]", value.from_user);
}

static void print_value(struct printer *printer, struct value value) {
    static const char *const booleans[2][2] = {{"False", "True"}, {"false", "true"}};
    bool is_json = printer->style->is_json;
    sandbox_enter(printer->sandbox);
    switch (value.kind) {
    case VALUE_NONE:
        put(printer, is_json ? "null" : "None", value.from_user);
        break;
    case VALUE_BOOLEAN:
        put(printer, booleans[is_json][value.integer], value.from_user);
        break;
    case VALUE_INTEGER:
    case VALUE_FLOAT:
        print_number(printer, value);
        break;
    case VALUE_STRING:
        print_string(printer, value);
        break;
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_DICT:
        print_collection(printer, value);
        break;
    default:
        if (value.kind != VALUE_UNDEFINED || is_json) {
            value_refuse(printer->sandbox, value, "plain data to print");
        }
        put(printer, "Undefined", false);
    }
    sandbox_leave(printer->sandbox);
}

struct string print_styled(struct sandbox *sandbox, struct value value, const struct print_style *style) {
    struct printer printer = {.sandbox = sandbox, .style = style};
    print_value(&printer, value);
    return printer.out;
}

struct string print_literal(struct sandbox *sandbox, struct value value) {
    struct print_style style = {.item_separator = string_of(", "), .key_separator = string_of(": ")};
    return print_styled(sandbox, value, &style);
}

struct string print_plain(struct sandbox *sandbox, struct value value) {
    if (value.kind == VALUE_UNDEFINED) {
        return string_of("");
    }
    return value.kind == VALUE_STRING ? value.string : print_literal(sandbox, value);
}

struct value print_escaped(struct sandbox *sandbox, struct value value) {
    if (value.is_markup) {
        return value;
    }
    struct printer printer = {.sandbox = sandbox};
    put_escaped(&printer, print_plain(sandbox, value), escape_for_html, 0);
    return (struct value){.kind = VALUE_STRING, .is_markup = true, .string = printer.out};
}
