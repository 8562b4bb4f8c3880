#include "answer/call_grammar.h"

#include <string.h>

#include "base/memory.h"
#include "protocol/json_tree.h"

struct writer {
    const struct call_form *form;
    const struct tokenizer *tokenizer;
};

static json_t *sequence_of(json_t *steps) {
    return json_pack("{so}", "sequence", steps);
}

/* The marker that `text` begins with, if the tokenizer has a token for it; else NULL. */
static const char *token_marker_at(const struct writer *writer, const char *text) {
    for (const char *const *marker = writer->form->markers; *marker; marker++) {
        if (strncmp(text, *marker, strlen(*marker)) == 0 && tokenizer_find(writer->tokenizer, *marker) >= 0) {
            return *marker;
        }
    }
    return NULL;
}

/* `text` is a part of the form. */
static void add_part(json_t *steps, const struct writer *writer, const char *text) {
    while (*text) {
        const char *marker = token_marker_at(writer, text);
        size_t length = marker ? strlen(marker) : 1;
        if (marker) {
            json_array_append_new(steps,
                                  json_pack("{si}", "token", tokenizer_find(writer->tokenizer, marker)));
        } else if (*text == ' ') {
            json_array_append_new(steps, json_pack("{sb}", "space", true));
        } else {
            while (text[length] && text[length] != ' ' && !token_marker_at(writer, text + length)) {
                length++;
            }
            json_array_append_new(steps, json_pack("{ss%}", "text", text, length));
        }
        text += length;
    }
}

static void add_optional_part(json_t *steps, const struct writer *writer, const char *text) {
    json_t *part = json_array();
    add_part(part, writer, text);
    json_array_append_new(steps, json_pack("{sosi}", "repeat", sequence_of(part), "max", 1));
}

/* What comes before a tool's name. Where no marker has told a call from text, the model has to be free to
 * begin it in its own way. */
static void add_head(json_t *steps, const struct writer *writer) {
    if (writer->form->bare_after) {
        add_part(steps, writer, " { ");
        add_optional_part(steps, writer, "\"type\": \"function\", ");
        add_part(steps, writer, "\"name\": \"");
    } else if (writer->form->key) {
        json_array_append_new(steps, json_pack("{ss}", "text", "{\"name\": \""));
    }
}

static json_t *one_tool(const struct writer *writer, const char *name, json_t *schema) {
    const struct call_form *form = writer->form;
    char *named = form->key ? memory_format("%s\", \"%s\":", name, form->key) : NULL;
    json_t *steps = json_pack("[{ss}]", "text", named ? named : name);
    add_part(steps, writer, form->key ? "" : form->infix);
    json_array_append_new(steps, json_pack("{sO}", "schema", schema));
    add_part(steps, writer, form->key ? "}" : "");
    free(named);
    return sequence_of(steps);
}

/* Adds one call of any of the tools, with its closing. */
static void add_call(json_t *steps, const struct writer *writer, json_t *schemas) {
    json_t *tools = json_array();
    const char *name;
    json_t *schema;
    json_object_foreach (schemas, name, schema) {
        json_array_append_new(tools, one_tool(writer, name, schema));
    }
    add_head(steps, writer);
    json_array_append_new(steps, json_pack("{so}", "any_of", tools));
    add_part(steps, writer, writer->form->closing);
}

json_t *call_grammar_of_calls(const struct call_form *form, const struct tokenizer *tokenizer,
                              json_t *schemas, bool one_call) {
    const struct writer writer = {form, tokenizer};
    json_t *steps = json_array();
    (form->bare_after ? add_optional_part : add_part)(steps, &writer, form->opening);
    add_call(steps, &writer, schemas);
    if (!one_call) {
        json_t *further = json_array();
        add_part(further, &writer, form->separator);
        add_call(further, &writer, schemas);
        json_array_append_new(steps, json_pack("{so}", "repeat", sequence_of(further)));
    }
    add_part(steps, &writer, form->ending);
    return sequence_of(steps);
}

/* Appends the character at `text` as a regex spells it, in a class or outside; returns what follows it. */
static const char *append_character(struct buffer *out, const char *text) {
    buffer_append_text(out, strchr("[]|", *text) ? "\\" : "");
    do {
        buffer_append(out, text++, 1);
    } while ((*text & 0xC0) == 0x80);
    return text;
}

/* A text without the marker is made of other characters than its first, and of beginnings of it: `stubs`,
 * which its first character or the end follows, and `mismatches`, which end in some other wrong character. */
static char *regex_without(const char *marker) {
    struct buffer first = {0};
    struct buffer stubs = {0};
    struct buffer mismatches = {0};
    const char *rest = append_character(&first, marker);
    int depth = 0;
    for (; *rest; depth++) {
        struct buffer next = {0};
        rest = append_character(&next, rest);
        buffer_format(&mismatches, "(?:[^%s%s]%s%s", first.data, next.data, *rest ? "|" : "",
                      *rest ? next.data : "");
        buffer_format(&stubs, "%s%s", *rest ? "(?:" : "", *rest ? next.data : "");
        buffer_free(&next);
    }
    for (int i = 0; i < depth; i++) {
        buffer_append_text(&mismatches, ")");
        buffer_append_text(&stubs, i > 0 ? ")?" : "");
    }
    char *regex = memory_format("(?:[^%s]|(?:%s%s)*%s%s)*(?:%s%s)*", first.data, first.data, stubs.data,
                                first.data, mismatches.data, first.data, stubs.data);
    buffer_free(&first);
    buffer_free(&stubs);
    buffer_free(&mismatches);
    return regex;
}

static char *regex_of_names(json_t *schemas) {
    struct buffer regex = {0};
    const char *name;
    json_t *schema;
    json_object_foreach (schemas, name, schema) {
        buffer_append_text(&regex, regex.length > 0 ? "|" : "(?:");
        for (const char *at = name; *at; at++) {
            buffer_format(&regex, "%s%c", *at == '.' ? "\\" : "", *at);
        }
    }
    buffer_append_text(&regex, ")");
    return regex.data;
}

/* A call without a marker is one only at the start, where text must therefore not look like it. */
static void forbid_bare_call(struct buffer *regex, json_t *schemas) {
    char *names = regex_of_names(schemas);
    buffer_format(regex, "(?!\\s*\\{[\\s\\S]*\"name\"\\s*:\\s*\"%s\")", names);
    free(names);
}

/* Beside a format, only what an answer begins with is taken for a call. */
static json_t *regex_unlike_calls(const struct call_form *form, json_t *schemas, json_t *format) {
    const json_t *given = json_object_get(format, "regex");
    struct buffer regex = {0};
    if (form->bare_after) {
        forbid_bare_call(&regex, schemas);
    }
    buffer_append_text(&regex, "(?!\\s*");
    for (const char *at = form->markers[0]; *at;) {
        at = append_character(&regex, at);
    }
    buffer_append_text(&regex, ")(?:");
    buffer_append(&regex, json_string_value(given), json_string_length(given));
    buffer_append_text(&regex, ")");
    json_decref(format);
    format = json_pack("{ss%}", "regex", regex.data, regex.length);
    buffer_free(&regex);
    return format;
}

/* With patternProperties, since "properties" would declare the key, and so fix its place. */
json_t *call_grammar_unlike_calls(const struct call_form *form, json_t *schemas, json_t *format) {
    if (json_object_get(format, "regex")) {
        return regex_unlike_calls(form, schemas, format);
    }
    json_t *schema = form->bare_after ? json_tree_copy_schema(json_object_get(format, "schema")) : NULL;
    if (!schema) {
        return format;
    }
    char *names = regex_of_names(schemas);
    json_array_append_new(
        json_object_get(schema, "allOf"),
        json_pack("{s{s{so}}}", "patternProperties", "^name$", "pattern", json_sprintf("^(?!%s$)", names)));
    free(names);
    json_decref(format);
    return json_pack("{so}", "schema", schema);
}

json_t *call_grammar_after_text(const struct call_form *form, json_t *schemas, json_t *calls) {
    char *regex = regex_without(form->markers[0]);
    json_t *source;
    if (form->bare_after) {
        struct buffer text = {0};
        forbid_bare_call(&text, schemas);
        buffer_append_text(&text, regex);
        source = json_pack("{s[{ss}o]}", "any_of", "regex", text.data, calls);
        buffer_free(&text);
    } else {
        source = json_pack("{s[{ss}{sosi}]}", "sequence", "regex", regex, "repeat", calls, "max", 1);
    }
    free(regex);
    return source;
}
