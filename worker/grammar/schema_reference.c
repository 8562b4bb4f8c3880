/* $ref: a JSON pointer in a URI's fragment. */
#include <ctype.h>
#include <string.h>

#include "base/memory.h"
#include "grammar/schema_parts.h"

json_t *schema_resource(json_t *schema, json_t *outer) {
    const char *id = json_string_value(json_object_get(schema, "$id"));
    return id && id[0] != '#' && id[0] != '\0' ? schema : outer;
}

static void decode_percents(struct buffer *out, struct word text) {
    for (size_t i = 0; i < text.length; i++) {
        const char *at = text.text + i;
        bool is_escape = at[0] == '%' && isxdigit((uint8_t)at[1]) && isxdigit((uint8_t)at[2]);
        *buffer_extend(out, 1) = is_escape ? strtol((char[]){at[1], at[2], '\0'}, NULL, 16) : at[0];
        i += is_escape ? 2 : 0;
    }
}

static json_t *step_into(json_t *container, const struct buffer *name) {
    const char *text = buffer_text(name);
    if (json_is_array(container) && name->length > 0 && strspn(text, "0123456789") == name->length) {
        return json_array_get(container, strtoul(text, NULL, 10));
    }
    return json_object_getn(container, text, name->length);
}

json_t *schema_resolve(struct compilation *compilation, json_t **resource, struct word reference) {
    if (reference.text[0] != '#' || (reference.length > 1 && reference.text[1] != '/')) {
        compilation_fail(compilation, "%.200s is not a pointer into this schema, such as #/$defs/Name",
                         reference.text);
        return NULL;
    }
    struct buffer pointer = {0};
    struct buffer name = {0};
    decode_percents(&pointer, reference);
    json_t *target = *resource;
    for (size_t at = 1; at < pointer.length;) {
        buffer_truncate(&name, 0);
        for (at++; at < pointer.length && pointer.data[at] != '/'; at++) {
            char byte = pointer.data[at];
            if (byte == '~' && (pointer.data[at + 1] == '0' || pointer.data[at + 1] == '1')) {
                byte = pointer.data[++at] == '0' ? '~' : '/';
            }
            buffer_append(&name, &byte, 1);
        }
        target = step_into(target, &name);
        *resource = schema_resource(target, *resource);
    }
    buffer_free(&pointer);
    buffer_free(&name);
    if (!target) {
        compilation_fail(compilation, "there is nothing at %.200s", reference.text);
    }
    return target;
}
