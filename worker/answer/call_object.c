#include "answer/call_object.h"

#include <ctype.h>
#include <jansson.h>
#include <string.h>

#include "base/memory.h"

void nesting_add(struct nesting *nesting, char byte) {
    if (nesting->in_string) {
        nesting->in_string = nesting->escaped || byte != '"';
        nesting->escaped = !nesting->escaped && byte == '\\';
    } else {
        nesting->in_string = byte == '"';
        nesting->depth += (byte == '{' || byte == '[') - (byte == '}' || byte == ']');
    }
}

bool nesting_is_left(const struct nesting *nesting, char byte) {
    return !nesting->in_string && (byte == '<' || byte == '`');
}

static bool end_key(struct call_object *object) {
    const struct {
        const char *key;
        enum member_kind kind;
    } members[] = {
        {object->members->name_key, MEMBER_NAME},
        {object->members->arguments_key, MEMBER_ARGUMENTS},
        {"arguments", MEMBER_ARGUMENTS},
        {"parameters", MEMBER_ARGUMENTS},
        {"type", MEMBER_OTHER},
        {"id", MEMBER_OTHER},
    };
    const char *key = buffer_text(&object->piece);
    for (size_t i = 0; i < COUNT_OF(members) && key[0] == '"'; i++) {
        size_t length = strlen(members[i].key);
        if (strncmp(key + 1, members[i].key, length) == 0 && strcmp(key + 1 + length, "\"") == 0) {
            object->member = members[i].kind;
            return true;
        }
    }
    object->member = MEMBER_OTHER;
    return key[0] == '"' && !object->known_keys_only;
}

static bool read_string(struct buffer *out, const struct buffer *json) {
    json_t *string = json_loadb(buffer_text(json), json->length, JSON_DECODE_ANY, NULL);
    bool is_string = json_is_string(string);
    buffer_append_text(out, is_string ? json_string_value(string) : "");
    json_decref(string);
    return is_string;
}

static bool end_value(struct call_object *object) {
    enum member_kind member = object->member;
    object->member = MEMBER_UNREAD;
    if (member == MEMBER_NAME) {
        /* A grammar keeps text from passing for a call by the names as they are spelt. */
        bool is_disguised = object->known_keys_only && strchr(buffer_text(&object->piece), '\\');
        return object->name.length == 0 && !is_disguised && read_string(&object->name, &object->piece);
    }
    if (member != MEMBER_ARGUMENTS) {
        return member == MEMBER_OTHER;
    }
    if (object->arguments.length > 0) {
        return false;
    }
    if (buffer_text(&object->piece)[0] == '{') {
        buffer_append(&object->arguments, object->piece.data, object->piece.length);
        return true;
    }
    /* Some models write the arguments as OpenAI's API does: JSON in a string. */
    return read_string(&object->arguments, &object->piece);
}

static enum object_step end_piece(struct call_object *object, char byte) {
    bool well_formed =
        byte == ':' ? object->member == MEMBER_UNREAD && end_key(object) : byte != ']' && end_value(object);
    buffer_truncate(&object->piece, 0);
    if (!well_formed) {
        return OBJECT_MALFORMED;
    }
    return byte == '}' ? OBJECT_ENDED : OBJECT_GOES_ON;
}

enum object_step call_object_add(struct call_object *object, char byte) {
    struct nesting *nesting = &object->nesting;
    bool at_top = nesting->depth <= 1 && !nesting->in_string;
    if (at_top && isspace((unsigned char)byte)) {
        return OBJECT_GOES_ON;
    }
    if (nesting->depth == 0) {
        nesting_add(nesting, byte);
        return byte == '{' ? OBJECT_GOES_ON : OBJECT_MALFORMED;
    }
    if (nesting_is_left(nesting, byte)) {
        return OBJECT_MALFORMED;
    }
    if (at_top && byte && strchr(":,}]", byte)) {
        return end_piece(object, byte);
    }
    if (byte == '{' && object->member == MEMBER_ARGUMENTS && object->piece.length == 0 &&
        object->name.length > 0) {
        object->member = MEMBER_OTHER;
        return OBJECT_AT_ARGUMENTS;
    }
    nesting_add(nesting, byte);
    buffer_append(&object->piece, &byte, 1);
    return OBJECT_GOES_ON;
}

void call_object_free(struct call_object *object) {
    buffer_free(&object->piece);
    buffer_free(&object->name);
    buffer_free(&object->arguments);
    *object = (struct call_object){0};
}
