#include "answer/call_grammar.h"

#include <string.h>

#include "base/memory.h"
#include "protocol/json_tree.h"

/* What argument_tags and literal.h read as a key. */
#define TAGGED_KEY "[^<>\"\\n]+"
#define LITERAL_KEY "(?![\\s\"'\\[\\]({])[^<:=,)}\\n]*[^\\s<:=,)}]"

struct writer {
    const char *const *markers;
    const struct tokenizer *tokenizer;
};

static json_t *sequence_of(json_t *steps) {
    return json_pack("{so}", "sequence", steps);
}

static json_t *optional(json_t *source) {
    return json_pack("{sosi}", "repeat", source, "max", 1);
}

/* The marker that `text` begins with, if the tokenizer has a token for it; else NULL. */
static const char *token_marker_at(const struct writer *writer, const char *text) {
    for (const char *const *marker = writer->markers; *marker; marker++) {
        if (strncmp(text, *marker, strlen(*marker)) == 0 && tokenizer_find(writer->tokenizer, *marker) >= 0) {
            return *marker;
        }
    }
    return NULL;
}

static json_t *read_steps(const struct writer *writer, const char **pattern);

/* Moves `pattern` past the step. */
static json_t *read_step(const struct writer *writer, const char **pattern) {
    const char *start = (*pattern)++;
    const char *marker = token_marker_at(writer, start);
    if (marker) {
        *pattern = start + strlen(marker);
        return json_pack("{si}", "token", tokenizer_find(writer->tokenizer, marker));
    }
    if (*start == *FORM_SPACE) {
        return json_pack("{sb}", "space", true);
    }
    if (*start == *FORM_ID || *start == *FORM_NUMBER) {
        return json_pack("{ss}", "regex", *start == *FORM_ID ? "[A-Za-z0-9_-]{1,40}" : "[0-9]{1,4}");
    }
    if (*start == *FORM_BEGIN) {
        json_t *choices = json_array();
        do {
            json_array_append_new(choices, read_steps(writer, pattern));
        } while (*(*pattern)++ == *FORM_OR);
        return json_pack("{so}", "any_of", choices);
    }
    while ((unsigned char)**pattern > *FORM_END && !token_marker_at(writer, *pattern)) {
        (*pattern)++;
    }
    return json_pack("{ss%}", "text", start, (size_t)(*pattern - start));
}

static json_t *read_steps(const struct writer *writer, const char **pattern) {
    json_t *steps = json_array();
    while (!strchr(FORM_NAME FORM_OR FORM_END, **pattern)) {
        json_array_append_new(steps, read_step(writer, pattern));
    }
    return sequence_of(steps);
}

/* The source for a pattern, up to any FORM_NAME. NULL is as an empty one. */
static json_t *part(const struct writer *writer, const char *pattern) {
    return read_steps(writer, &(const char *){pattern ? pattern : ""});
}

static void append_escaped(struct buffer *regex, const char *text) {
    for (; *text; text++) {
        buffer_format(regex, "%s%c", strchr("[]|.", *text) ? "\\" : "", *text);
    }
}

static void append_regex_without(struct buffer *regex, const char *marker) {
    buffer_append_text(regex, "(?!(?s:.)*");
    append_escaped(regex, marker);
    buffer_append_text(regex, ")(?s:.)*");
}

static json_t *regex_without(const char *marker) {
    struct buffer regex = {0};
    append_regex_without(&regex, marker);
    json_t *string = json_string(regex.data);
    buffer_free(&regex);
    return string;
}

static json_t *punctuation_of(const struct writer *writer, const struct call_form *form) {
    const struct argument_tags *tags = &form->tags;
    switch (form->syntax) {
    case ARGUMENTS_TAGGED:
        return json_pack("{so so so so so so* so so ss}", "open", part(writer, ""), "comma", part(writer, ""),
                         "close", part(writer, ""), "before_key", part(writer, tags->opening), "infix",
                         part(writer, tags->infix), "string_infix",
                         tags->string_infix ? part(writer, tags->string_infix) : NULL, "after_value",
                         part(writer, tags->closing), "bare_string",
                         regex_without(tags->closing + (*tags->closing == '\n')), "bare_key", TAGGED_KEY);
    case ARGUMENTS_PYTHON:
        return json_pack("{so so so so ss}", "open", part(writer, "("), "comma", part(writer, "," FORM_SPACE),
                         "close", part(writer, ")"), "infix", part(writer, "="), "bare_key", LITERAL_KEY);
    case ARGUMENTS_QUOTED:
        return json_pack("{so so ss}", "quote", part(writer, form->quote), "bare_string",
                         regex_without(form->quote), "bare_key", LITERAL_KEY);
    case ARGUMENTS_JSON:
        break;
    }
    return json_object();
}

static json_t *in_notation(const struct writer *writer, const struct call_form *form, json_t *source) {
    json_t *notation = punctuation_of(writer, form);
    json_object_set_new(notation, "python", json_boolean(form->python_values));
    json_object_set_new(notation, "sorts_keys", json_boolean(form->sorts_keys));
    return json_pack("{soso}", "notation", notation, "in", source);
}

/* From the first place that has the tool's name to the end of its arguments. */
static json_t *one_tool(const struct writer *writer, const struct call_form *form, const char *name,
                        json_t *schema) {
    const char *again = strchr(form->opening, *FORM_NAME);
    json_t *call = sequence_of(json_pack("[{ss}oo{sO}]", "text", name, part(writer, form->infix),
                                         part(writer, form->syntax == ARGUMENTS_JSON ? FORM_SPACE : ""),
                                         "arguments", schema));
    return again ? sequence_of(json_pack("[{ss}ooo]", "text", name, part(writer, again + 1),
                                         part(writer, form->members ? form->members->head : NULL), call))
                 : call;
}

/* One call of any of the tools, with its closing. */
static json_t *one_call_of(const struct writer *writer, const struct call_form *form, json_t *schemas) {
    const struct call_members *members = form->members;
    json_t *tools = json_array();
    const char *name;
    json_t *schema;
    json_object_foreach (schemas, name, schema) {
        json_array_append_new(tools, one_tool(writer, form, name, schema));
    }
    const char *head = members && !strchr(form->opening, *FORM_NAME) ? members->head : NULL;
    return sequence_of(json_pack("[o{so}oo]", part(writer, head), "any_of", tools,
                                 part(writer, members ? members->tail : NULL), part(writer, form->closing)));
}

json_t *call_grammar_of_calls(const struct call_form *form, const struct tokenizer *tokenizer,
                              json_t *schemas, bool one_call) {
    const struct writer writer = {form->markers, tokenizer};
    json_t *opening = part(&writer, form->opening);
    json_t *call = one_call_of(&writer, form, schemas);
    json_t *steps = json_pack("[oo]", form->bare ? optional(opening) : opening, call);
    if (!one_call) {
        json_t *further = sequence_of(json_pack("[oO]", part(&writer, form->separator), call));
        json_array_append_new(steps, json_pack("{so}", "repeat", further));
    }
    json_array_append_new(steps, part(&writer, form->ending));
    return in_notation(&writer, form, sequence_of(steps));
}

static char *regex_of_names(json_t *schemas) {
    struct buffer regex = {0};
    const char *name;
    json_t *schema;
    json_object_foreach (schemas, name, schema) {
        buffer_append_text(&regex, regex.length > 0 ? "|" : "(?:");
        append_escaped(&regex, name);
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
    if (form->bare) {
        forbid_bare_call(&regex, schemas);
    }
    buffer_append_text(&regex, call_form_opens_with_marker(form) ? "(?!\\s*" : "(?!(?s:.)*");
    append_escaped(&regex, form->markers[0]);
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
    json_t *schema = form->bare ? json_tree_copy_schema(json_object_get(format, "schema")) : NULL;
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

json_t *call_grammar_of_free_text(const struct call_form *form, json_t *schemas) {
    struct buffer regex = {0};
    if (form->bare) {
        forbid_bare_call(&regex, schemas);
    }
    append_regex_without(&regex, form->markers[0]);
    json_t *source = json_pack("{ss}", "regex", regex.data);
    buffer_free(&regex);
    return source;
}

static json_t *framed_text(const struct writer *writer, const struct reasoning_form *form, json_t *text) {
    return form->text_opening
               ? sequence_of(json_pack("[oo]", optional(part(writer, form->text_opening)), text))
               : text;
}

/* The framing before the text is optional, since a prompt may end within it. */
json_t *call_grammar_of_answer(const struct constraints *constraints, const struct tokenizer *tokenizer,
                               json_t *text, json_t *calls) {
    const struct reasoning_form *form = reasoning_form_of(constraints);
    const struct writer writer = {form->markers, tokenizer};
    bool text_may_lead = text && calls && !constraints->calls_or_text && !constraints->form->bare;
    json_t *gap = sequence_of(
        json_pack("[oo]", part(&writer, form->text_closing), optional(part(&writer, form->boundary))));
    json_t *answers = json_array();
    if (calls) {
        json_t *before = text_may_lead ? json_incref(text) : part(&writer, "");
        json_t *lead = sequence_of(json_pack("[oO]", framed_text(&writer, form, before), gap));
        json_array_append_new(answers, sequence_of(json_pack("[oo]", optional(lead), calls)));
    }
    if (text) {
        text = framed_text(&writer, form, text);
        json_array_append_new(answers, form->text_closing
                                           ? sequence_of(json_pack("[oo]", text, optional(json_incref(gap))))
                                           : text);
    }
    json_decref(gap);
    json_t *answer = json_pack("{so}", "any_of", answers);
    return form->boundary ? sequence_of(json_pack("[oo]", optional(part(&writer, form->boundary)), answer))
                          : answer;
}
