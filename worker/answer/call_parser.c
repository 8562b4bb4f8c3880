#include "answer/call_parser.h"

#include <ctype.h>
#include <jansson.h>
#include <string.h>

#include "answer/call_forms.h"
#include "base/memory.h"

enum object_step {
    OBJECT_GOES_ON,
    OBJECT_AT_ARGUMENTS, /* the name is known, and the byte begins the arguments: the caller reads those */
    OBJECT_ENDED,
    OBJECT_MALFORMED,
};

static const struct {
    const char *key;
    enum member_kind kind;
} MEMBERS[] = {
    {"\"name\"", MEMBER_NAME},
    {"\"arguments\"", MEMBER_ARGUMENTS},
    {"\"parameters\"", MEMBER_ARGUMENTS},
    {"\"type\"", MEMBER_OTHER},
    {"\"id\"", MEMBER_OTHER},
};

static void nesting_add(struct nesting *nesting, char byte) {
    if (nesting->in_string) {
        nesting->in_string = nesting->escaped || byte != '"';
        nesting->escaped = !nesting->escaped && byte == '\\';
    } else {
        nesting->in_string = byte == '"';
        nesting->depth += (byte == '{' || byte == '[') - (byte == '}' || byte == ']');
    }
}

/* Whether the byte would begin a marker, and so shows that the JSON was left unfinished. */
static bool nesting_is_left(const struct nesting *nesting, char byte) {
    return !nesting->in_string && (byte == '<' || byte == '`');
}

static bool end_key(struct call_object *object) {
    const char *key = buffer_text(&object->piece);
    for (size_t i = 0; i < COUNT_OF(MEMBERS); i++) {
        if (strcmp(key, MEMBERS[i].key) == 0) {
            object->member = MEMBERS[i].kind;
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

static enum object_step call_object_add(struct call_object *object, char byte) {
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

static void call_object_free(struct call_object *object) {
    buffer_free(&object->piece);
    buffer_free(&object->name);
    buffer_free(&object->arguments);
    *object = (struct call_object){0};
}

enum {
    MAX_INFIX_BYTES = 96
};

/* The parser moves by whole characters, so that what it holds back never parts one. */
struct character {
    const char *bytes;
    size_t length;
    bool may_begin_marker;
};

enum match {
    MATCH_NONE,
    MATCH_PART,
    MATCH_WHOLE,
};

static bool is_space(char byte) {
    return isspace((unsigned char)byte);
}

static enum match match(const char *seen, size_t length, const char *wanted) {
    for (size_t at = 0; *wanted; wanted++) {
        if (is_space(*wanted)) {
            continue;
        }
        if (at == length) {
            return MATCH_PART;
        }
        if (seen[at++] != *wanted) {
            return MATCH_NONE;
        }
    }
    return MATCH_WHOLE;
}

static enum match has_seen(const struct call_parser *parser, const char *wanted) {
    return match(parser->seen.data, parser->seen.length, wanted);
}

static bool hold(struct call_parser *parser, struct character next) {
    buffer_append(&parser->held, next.bytes, next.length);
    return true;
}

static void see(struct call_parser *parser, struct character next) {
    if (parser->seen.length == 0) {
        parser->seen_is_marked = next.may_begin_marker;
    }
    buffer_append(&parser->seen, next.bytes, is_space(*next.bytes) ? 0 : next.length);
}

static void enter(struct call_parser *parser, enum call_state state) {
    parser->state = state;
    buffer_truncate(&parser->seen, 0);
}

static void release(struct call_parser *parser) {
    buffer_append(&parser->text, buffer_text(&parser->held), parser->held.length);
    buffer_truncate(&parser->held, 0);
    parser->in_prose = true;
}

static bool holds_only_space(const struct call_parser *parser) {
    return strspn(buffer_text(&parser->held), " \t\n\v\f\r") == parser->held.length;
}

/* What is held is no part of a call. Returns false, since the next character is still to be read. */
static bool give_up(struct call_parser *parser) {
    if (!holds_only_space(parser)) {
        release(parser);
    }
    enter(parser, CALLS_IN_TEXT);
    return false;
}

static void begin_call(struct call_parser *parser, bool bare) {
    call_object_free(&parser->object);
    parser->object.known_keys_only = bare;
    parser->announced = false;
    enter(parser, parser->constraints->form->key ? CALLS_IN_OBJECT : CALLS_IN_NAME);
}

static void end_closing(struct call_parser *parser) {
    buffer_truncate(&parser->held, 0);
    enter(parser, parser->constraints->one_call ? CALLS_DONE : CALLS_BETWEEN);
}

static void end_call(struct call_parser *parser) {
    buffer_truncate(&parser->held, 0);
    enter(parser, CALLS_IN_CLOSING);
    if (!*parser->constraints->form->closing) {
        end_closing(parser);
    }
}

static bool announce(struct call_parser *parser) {
    const struct buffer *name = &parser->object.name;
    if (parser->announced || !map_get(&parser->constraints->tool_names, buffer_text(name), name->length)) {
        return false;
    }
    const uint64_t key[] = {parser->constraints->call_key, parser->choice, parser->call_count};
    char id[CALL_ID_LENGTH + 1];
    tool_calls_make_id(id, key, sizeof key);
    tool_calls_begin(&parser->calls, parser->call_count++, id, name->data);
    buffer_truncate(&parser->held, 0);
    parser->announced = true;
    parser->in_prose = false;
    return true;
}

static bool begin_arguments(struct call_parser *parser) {
    if (!announce(parser)) {
        return give_up(parser);
    }
    parser->arguments = (struct nesting){0};
    enter(parser, CALLS_IN_ARGUMENTS);
    return false;
}

static bool read_text(struct call_parser *parser, struct character next) {
    const struct constraints *constraints = parser->constraints;
    const struct call_form *form = constraints->form;
    bool may_call =
        !(constraints->calls_or_text && parser->in_prose) && !(constraints->one_call && parser->call_count);
    const char *awaited = form->markers[0] + parser->seen.length;
    bool may_mark = may_call && (parser->seen.length > 0 || next.may_begin_marker);
    if (may_mark && strncmp(awaited, next.bytes, next.length) == 0) {
        see(parser, next);
        if (has_seen(parser, form->opening) == MATCH_WHOLE) {
            begin_call(parser, false);
        } else if (!awaited[next.length]) {
            parser->state = CALLS_IN_OPENING;
        }
        return hold(parser, next);
    }
    if (parser->seen.length > 0) {
        return give_up(parser);
    }
    if (may_call && !parser->in_prose && form->bare_after && *next.bytes == '{') {
        begin_call(parser, true);
        return false;
    }
    hold(parser, next);
    if (parser->in_prose || !is_space(*next.bytes)) {
        release(parser);
    }
    return true;
}

static bool read_opening(struct call_parser *parser, struct character next) {
    see(parser, next);
    enum match opening = has_seen(parser, parser->constraints->form->opening);
    if (opening == MATCH_WHOLE) {
        begin_call(parser, false);
    }
    return opening == MATCH_NONE ? give_up(parser) : hold(parser, next);
}

/* A call whose arguments came before its name, or as a string, or not at all, is passed on whole. */
static bool end_object(struct call_parser *parser) {
    const struct buffer *arguments = &parser->object.arguments;
    if (!parser->announced) {
        if ((arguments->length == 0 && parser->object.known_keys_only) || !announce(parser)) {
            return give_up(parser);
        }
        const char *json = arguments->length > 0 ? arguments->data : "{}";
        tool_calls_extend(&parser->calls, parser->call_count - 1, json, strlen(json));
    }
    end_call(parser);
    return true;
}

static bool read_object(struct call_parser *parser, struct character next) {
    enum object_step step = OBJECT_GOES_ON;
    for (size_t i = 0; i < next.length && step == OBJECT_GOES_ON; i++) {
        step = call_object_add(&parser->object, next.bytes[i]);
    }
    switch (step) {
    case OBJECT_GOES_ON:
        return hold(parser, next);
    case OBJECT_AT_ARGUMENTS:
        return begin_arguments(parser);
    case OBJECT_ENDED:
        return end_object(parser);
    case OBJECT_MALFORMED:
        break;
    }
    if (!parser->announced || !holds_only_space(parser)) {
        return give_up(parser);
    }
    end_call(parser); /* only the last brace is missing */
    return false;
}

static bool read_name(struct call_parser *parser, struct character next) {
    struct buffer *name = &parser->object.name;
    if (*next.bytes && strchr(TOOL_NAME_CHARACTERS, *next.bytes)) {
        buffer_append(name, next.bytes, next.length);
    } else if (name->length > 0 || !is_space(*next.bytes)) {
        enter(parser, CALLS_IN_INFIX);
        return false;
    }
    return hold(parser, next);
}

/* Models leave the infix out, or put an id of their own before it. */
static bool read_infix(struct call_parser *parser, struct character next) {
    const struct buffer *seen = &parser->seen;
    if (*next.bytes != '{') {
        see(parser, next);
        return seen->length > MAX_INFIX_BYTES ? give_up(parser) : hold(parser, next);
    }
    bool found = seen->length == 0;
    for (size_t at = 0; at < seen->length; at++) {
        const char *infix = parser->constraints->form->infix;
        size_t rest = seen->length - at;
        found |= match(seen->data + at, rest, infix) == MATCH_WHOLE &&
                 match(seen->data + at, rest - 1, infix) == MATCH_PART;
    }
    return found ? begin_arguments(parser) : give_up(parser);
}

static bool read_arguments(struct call_parser *parser, struct character next) {
    if (nesting_is_left(&parser->arguments, *next.bytes)) {
        end_call(parser);
        return false;
    }
    nesting_add(&parser->arguments, *next.bytes);
    tool_calls_extend(&parser->calls, parser->call_count - 1, next.bytes, next.length);
    if (parser->arguments.depth == 0 && parser->constraints->form->key) {
        enter(parser, CALLS_IN_OBJECT);
    } else if (parser->arguments.depth == 0) {
        end_call(parser);
    }
    return true;
}

static enum match has_seen_separator(const struct call_parser *parser) {
    const struct call_form *form = parser->constraints->form;
    bool is_spelt = parser->seen.length > 0 && !parser->seen_is_marked;
    return is_spelt && strstr(form->separator, form->markers[0]) ? MATCH_NONE
                                                                 : has_seen(parser, form->separator);
}

static bool read_closing(struct call_parser *parser, struct character next) {
    see(parser, next);
    enum match closing = has_seen(parser, parser->constraints->form->closing);
    if (closing == MATCH_WHOLE) {
        end_closing(parser);
        return true;
    }
    if (closing == MATCH_NONE && has_seen_separator(parser) == MATCH_PART) {
        /* The closing is missing, and the next call begins. */
        parser->state = CALLS_BETWEEN;
        if (parser->constraints->one_call) {
            end_closing(parser);
            return true;
        }
        return hold(parser, next);
    }
    return closing == MATCH_NONE ? give_up(parser) : hold(parser, next);
}

static bool read_between(struct call_parser *parser, struct character next) {
    const struct call_form *form = parser->constraints->form;
    see(parser, next);
    enum match separator = has_seen_separator(parser);
    enum match ending = *form->ending ? has_seen(parser, form->ending) : MATCH_NONE;
    if (ending == MATCH_WHOLE) {
        buffer_truncate(&parser->held, 0);
        enter(parser, CALLS_IN_TEXT);
        return true;
    }
    if (separator == MATCH_WHOLE) {
        begin_call(parser, form->bare_after != NULL);
    }
    return separator == MATCH_NONE && ending == MATCH_NONE ? give_up(parser) : hold(parser, next);
}

/* With false the state has changed, and the character is still to be read. */
static bool (*const READERS[])(struct call_parser *parser, struct character next) = {
    [CALLS_IN_TEXT] = read_text,       [CALLS_IN_OPENING] = read_opening,
    [CALLS_IN_OBJECT] = read_object,   [CALLS_IN_NAME] = read_name,
    [CALLS_IN_INFIX] = read_infix,     [CALLS_IN_ARGUMENTS] = read_arguments,
    [CALLS_IN_CLOSING] = read_closing, [CALLS_BETWEEN] = read_between,
};

void call_parser_feed(struct call_parser *parser, const char *piece, size_t length, bool at_token) {
    for (size_t at = 0; at < length && parser->state != CALLS_DONE;) {
        struct character next = {piece + at, 1, !parser->needs_token || (at_token && at == 0)};
        while (at + next.length < length && (next.bytes[next.length] & 0xC0) == 0x80) {
            next.length++;
        }
        at += READERS[parser->state](parser, next) ? next.length : 0;
        if (parser->held.length > MAX_CALL_HELD_BYTES) {
            release(parser);
            enter(parser, CALLS_IN_TEXT);
        }
    }
}

bool call_parser_finish(struct call_parser *parser) {
    if (parser->call_count == 0 || !holds_only_space(parser)) {
        release(parser);
    }
    return call_parser_has_whole_calls(parser);
}

bool call_parser_has_whole_calls(const struct call_parser *parser) {
    return parser->call_count > 0 && parser->state != CALLS_IN_ARGUMENTS;
}

void call_parser_free(struct call_parser *parser) {
    buffer_free(&parser->held);
    buffer_free(&parser->seen);
    buffer_free(&parser->text);
    call_object_free(&parser->object);
    tool_calls_free(&parser->calls);
}
