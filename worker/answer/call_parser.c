#include "answer/call_parser.h"

#include <ctype.h>
#include <string.h>

#include "base/memory.h"
#include "protocol/json_text.h"

enum {
    MAX_INFIX_BYTES = 96,
    MAX_STRAY_TAG_BYTES = 160
};

static bool is_space(char byte) {
    return isspace((unsigned char)byte);
}

static enum pattern_match has_seen(const struct call_parser *parser, const char *pattern) {
    return pattern_match(pattern, buffer_text(&parser->seen), parser->seen.length);
}

static bool hold(struct call_parser *parser, struct character next) {
    buffer_append(&parser->held, next.bytes, next.length);
    return true;
}

static void see(struct call_parser *parser, struct character next) {
    if (parser->seen.length == 0) {
        parser->seen_is_marked = next.at_token;
    }
    buffer_append(&parser->seen, next.bytes, is_space(*next.bytes) ? 0 : next.length);
}

static void enter(struct call_parser *parser, enum call_state state) {
    parser->state = state;
    buffer_truncate(&parser->seen, 0);
}

/* What is held belongs to the form. Returns true, since so does the next character. */
static bool drop_and_enter(struct call_parser *parser, enum call_state state) {
    buffer_truncate(&parser->held, 0);
    enter(parser, state);
    return true;
}

static void release(struct call_parser *parser) {
    buffer_append(parser->in_reasoning ? &parser->reasoning : &parser->text, buffer_text(&parser->held),
                  parser->held.length);
    buffer_truncate(&parser->held, 0);
    parser->in_prose = parser->past_header = true;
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

/* ---- A call's beginning and end. ---- */

static void begin_call(struct call_parser *parser, bool bare) {
    const struct call_members *members = parser->constraints->form->members;
    call_object_free(&parser->object);
    parser->object = (struct call_object){.members = members, .known_keys_only = bare};
    parser->announced = false;
    json_decref(parser->keys);
    parser->keys = json_object();
    enter(parser, members ? CALLS_IN_OBJECT : CALLS_IN_NAME);
}

static bool end_closing(struct call_parser *parser) {
    const struct constraints *constraints = parser->constraints;
    parser->past_header = false;
    enum call_state between = constraints->form->in_header ? CALLS_IN_TEXT : CALLS_BETWEEN;
    return drop_and_enter(parser, constraints->one_call ? CALLS_DONE : between);
}

static void end_call(struct call_parser *parser) {
    parser->in_arguments = false;
    drop_and_enter(parser, CALLS_IN_CLOSING);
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
    parser->announced = parser->in_arguments = true;
    parser->in_prose = false;
    return true;
}

static void pass_on(struct call_parser *parser, const char *json, size_t length) {
    if (length > 0) {
        tool_calls_extend(&parser->calls, parser->call_count - 1, json, length);
    }
}

static void pass_on_scratch(struct call_parser *parser) {
    pass_on(parser, parser->json.data, parser->json.length);
    buffer_truncate(&parser->json, 0);
}

static bool begin_arguments(struct call_parser *parser) {
    const struct call_form *form = parser->constraints->form;
    if (!announce(parser)) {
        return give_up(parser);
    }
    parser->nesting = (struct nesting){0};
    literal_free(&parser->literal);
    parser->literal.raw_quote = form->quote;
    enter(parser, form->syntax == ARGUMENTS_JSON ? CALLS_IN_JSON : CALLS_IN_LITERAL);
    return false;
}

/* ---- Text, and what interrupts it. ---- */

static bool may_call(const struct call_parser *parser) {
    const struct constraints *constraints = parser->constraints;
    return constraints->form && !parser->in_reasoning && !(constraints->calls_or_text && parser->in_prose) &&
           !(constraints->one_call && parser->call_count);
}

static enum pattern_match has_seen_full_opening(struct call_parser *parser, struct character next) {
    const struct constraints *constraints = parser->constraints;
    const struct call_form *form = constraints->form;
    if ((constraints->marker_is_token && !parser->seen_is_marked) ||
        (form->in_header && parser->past_header)) {
        return PATTERN_NONE;
    }
    enum pattern_match match = has_seen(parser, form->opening);
    if (match != PATTERN_WHOLE || form->in_header) {
        return match;
    }
    /* A grammar keeps text from passing for a call by the marker as it is spelt, with no space in it. */
    hold(parser, next);
    bool has_marker = strstr(parser->held.data, form->markers[0]);
    buffer_truncate(&parser->held, parser->held.length - next.length);
    return has_marker ? PATTERN_WHOLE : PATTERN_NONE;
}

/* `next` has been seen, and is not yet held. */
static enum pattern_match has_seen_opening(struct call_parser *parser, struct character next) {
    const struct constraints *constraints = parser->constraints;
    if (!may_call(parser)) {
        return PATTERN_NONE;
    }
    enum pattern_match full = has_seen_full_opening(parser, next);
    enum pattern_match cut =
        has_seen(parser, constraints->forgives_tags ? constraints->form->short_opening : NULL);
    return MAX(full, cut);
}

/* Acts on framing that is whole. */
static enum pattern_match read_framing(struct call_parser *parser) {
    const struct reasoning_form *form = reasoning_form_of(parser->constraints);
    bool is_marked = parser->seen_is_marked || !parser->constraints->framing_is_token;
    const struct {
        const char *pattern;
        bool may_come;
        bool ends_header;
        bool begins_reasoning;
    } parts[] = {
        {form->opening, !parser->past_header && form->boundary, true, true},
        {form->closing, is_marked && parser->in_reasoning},
        {form->boundary, is_marked},
        {form->text_opening, !parser->past_header, true},
        {form->text_closing, is_marked},
    };
    enum pattern_match best = PATTERN_NONE;
    for (size_t i = 0; i < COUNT_OF(parts) && best != PATTERN_WHOLE; i++) {
        enum pattern_match match = parts[i].may_come ? has_seen(parser, parts[i].pattern) : PATTERN_NONE;
        best = MAX(best, match);
        if (match == PATTERN_WHOLE) {
            parser->past_header = parts[i].ends_header;
            parser->in_prose = parser->in_reasoning = parts[i].begins_reasoning;
        }
    }
    return best;
}

static bool read_text(struct call_parser *parser, struct character next) {
    bool is_first = parser->seen.length == 0;
    if (is_first && *next.bytes == '{' && !parser->in_prose && may_call(parser) &&
        parser->constraints->form->bare) {
        begin_call(parser, true);
        return false;
    }
    see(parser, next);
    if (parser->seen.length > 0) {
        enum pattern_match opening = has_seen_opening(parser, next);
        if (opening == PATTERN_WHOLE) {
            begin_call(parser, false);
            return hold(parser, next);
        }
        enum pattern_match framing = read_framing(parser);
        if (framing == PATTERN_WHOLE) {
            return drop_and_enter(parser, CALLS_IN_TEXT);
        }
        if (opening == PATTERN_PART || framing == PATTERN_PART) {
            return hold(parser, next);
        }
        if (!is_first) {
            return give_up(parser);
        }
        enter(parser, CALLS_IN_TEXT);
    }
    hold(parser, next);
    if (parser->in_prose || !is_space(*next.bytes)) {
        release(parser);
    }
    return true;
}

/* ---- The name. ---- */

/* A call whose arguments came before its name, or as a string, or not at all, is passed on whole. */
static bool end_object(struct call_parser *parser) {
    const struct buffer *arguments = &parser->object.arguments;
    if (!parser->announced) {
        if ((arguments->length == 0 && parser->object.known_keys_only) || !announce(parser)) {
            return give_up(parser);
        }
        const char *json = arguments->length > 0 ? arguments->data : "{}";
        pass_on(parser, json, strlen(json));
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
    const struct call_form *form = parser->constraints->form;
    struct buffer *name = &parser->object.name;
    if (*next.bytes && strchr(TOOL_NAME_CHARACTERS, *next.bytes)) {
        buffer_append(name, next.bytes, next.length);
        return hold(parser, next);
    }
    if (name->length == 0 && is_space(*next.bytes)) {
        return hold(parser, next);
    }
    enter(parser, form->syntax == ARGUMENTS_TAGGED && !*form->infix ? CALLS_BETWEEN_TAGS : CALLS_IN_INFIX);
    /* An infix may begin with what a name could have, as in NAME:0. */
    const char *infix = *form->infix ? strrchr(buffer_text(name), *form->infix) : NULL;
    if (infix) {
        buffer_append_text(&parser->seen, infix);
        buffer_truncate(name, infix - name->data);
    }
    return false;
}

/* Before JSON, models leave the infix out, or put words of their own before it. */
static bool ends_with_infix(const struct call_parser *parser) {
    const struct call_form *form = parser->constraints->form;
    const struct buffer *seen = &parser->seen;
    bool found = seen->length == 0 && !form->in_header;
    for (size_t at = 0; at < seen->length; at++) {
        found |= pattern_match(form->infix, seen->data + at, seen->length - at) == PATTERN_WHOLE;
    }
    return found;
}

static bool read_infix(struct call_parser *parser, struct character next) {
    const struct call_form *form = parser->constraints->form;
    if (form->syntax == ARGUMENTS_TAGGED) {
        see(parser, next);
        enum pattern_match infix = has_seen(parser, form->infix);
        if (infix == PATTERN_WHOLE) {
            enter(parser, CALLS_BETWEEN_TAGS);
        }
        return infix == PATTERN_NONE ? give_up(parser) : hold(parser, next);
    }
    if (*next.bytes == (form->syntax == ARGUMENTS_PYTHON ? '(' : '{')) {
        return ends_with_infix(parser) ? begin_arguments(parser) : give_up(parser);
    }
    see(parser, next);
    return parser->seen.length > (*form->infix ? MAX_INFIX_BYTES : 0) ? give_up(parser) : hold(parser, next);
}

/* ---- What follows a call. ---- */

static enum pattern_match has_seen_separator(const struct call_parser *parser) {
    const struct call_form *form = parser->constraints->form;
    bool is_spelt =
        parser->seen.length > 0 && parser->constraints->marker_is_token && !parser->seen_is_marked;
    return form->in_header || (is_spelt && strstr(form->separator, form->markers[0]))
               ? PATTERN_NONE
               : has_seen(parser, form->separator);
}

/* `next` has been seen. */
static bool judge_closing(struct call_parser *parser, struct character next) {
    enum pattern_match closing = has_seen(parser, parser->constraints->form->closing);
    if (closing == PATTERN_WHOLE) {
        return end_closing(parser);
    }
    if (closing == PATTERN_NONE && has_seen_separator(parser) == PATTERN_PART) {
        /* The closing is missing, and the next call begins. */
        parser->state = CALLS_BETWEEN;
        return parser->constraints->one_call ? end_closing(parser) : hold(parser, next);
    }
    return closing == PATTERN_NONE ? give_up(parser) : hold(parser, next);
}

static bool read_closing(struct call_parser *parser, struct character next) {
    see(parser, next);
    return judge_closing(parser, next);
}

static bool read_between(struct call_parser *parser, struct character next) {
    const struct call_form *form = parser->constraints->form;
    see(parser, next);
    if (parser->seen.length == 0) {
        return hold(parser, next);
    }
    enum pattern_match separator = has_seen_separator(parser);
    enum pattern_match ending = has_seen(parser, form->ending);
    if (ending == PATTERN_WHOLE) {
        return drop_and_enter(parser, CALLS_IN_TEXT);
    }
    if (ending == PATTERN_NONE && parser->seen.length == next.length && pattern_is_blank(form->separator)) {
        begin_call(parser, false);
        return false;
    }
    if (separator == PATTERN_WHOLE) {
        begin_call(parser, form->bare);
    } else if (separator == PATTERN_NONE && ending == PATTERN_NONE) {
        if (has_seen_opening(parser, next) != PATTERN_PART) {
            return give_up(parser);
        }
        parser->state = CALLS_IN_TEXT; /* the ending is missing, and another run begins */
    }
    return hold(parser, next);
}

/* ---- The arguments. ---- */

static bool read_json(struct call_parser *parser, struct character next) {
    if (nesting_is_left(&parser->nesting, *next.bytes)) {
        end_call(parser);
        return false;
    }
    nesting_add(&parser->nesting, *next.bytes);
    pass_on(parser, next.bytes, next.length);
    if (parser->nesting.depth == 0 && parser->constraints->form->members) {
        parser->in_arguments = false;
        enter(parser, CALLS_IN_OBJECT);
    } else if (parser->nesting.depth == 0) {
        end_call(parser);
    }
    return true;
}

static bool read_literal(struct call_parser *parser, struct character next) {
    literal_add(&parser->literal, &parser->json, next);
    pass_on_scratch(parser);
    enum literal_state state = parser->literal.state;
    if (state == LITERAL_ENDED || state == LITERAL_MALFORMED) {
        end_call(parser);
    }
    return state != LITERAL_MALFORMED;
}

static void end_tags(struct call_parser *parser) {
    pass_on(parser, "}", 1);
    parser->in_arguments = false;
    parser->state = CALLS_IN_CLOSING;
}

static bool read_between_tags(struct call_parser *parser, struct character next) {
    const struct call_form *form = parser->constraints->form;
    see(parser, next);
    enum pattern_match opening = has_seen(parser, form->tags.opening);
    if (opening == PATTERN_PART) {
        return hold(parser, next);
    }
    if (!parser->announced) {
        if ((opening == PATTERN_NONE && has_seen(parser, form->closing) == PATTERN_NONE) ||
            !announce(parser)) {
            return give_up(parser);
        }
        pass_on(parser, "{", 1);
    }
    if (opening == PATTERN_NONE) {
        end_tags(parser);
        return judge_closing(parser, next);
    }
    buffer_truncate(&parser->key, 0);
    enter(parser, CALLS_IN_KEY);
    return hold(parser, next);
}

static bool read_key(struct call_parser *parser, struct character next) {
    if (*next.bytes == *parser->constraints->form->tags.infix || *next.bytes == '\n') {
        enter(parser, CALLS_AFTER_KEY);
        return false;
    }
    buffer_append(&parser->key, next.bytes, next.length);
    return hold(parser, next);
}

static bool begin_value(struct call_parser *parser, enum value_type types) {
    const char *infix = parser->constraints->form->tags.infix;
    buffer_append_text(&parser->json, json_object_size(parser->keys) > 0 ? ", " : "");
    json_object_setn_new_nocheck(parser->keys, buffer_text(&parser->key), parser->key.length, json_null());
    json_text_append_string(&parser->json, buffer_text(&parser->key), parser->key.length);
    buffer_append_text(&parser->json, ": ");
    pass_on_scratch(parser);
    tagged_value_begin(&parser->value, types, infix[strlen(infix) - 1] == '\n');
    return drop_and_enter(parser, CALLS_IN_VALUE);
}

static bool read_after_key(struct call_parser *parser, struct character next) {
    const struct argument_tags *tags = &parser->constraints->form->tags;
    see(parser, next);
    enum pattern_match string = has_seen(parser, tags->string_infix);
    enum pattern_match other = has_seen(parser, tags->infix);
    if (string == PATTERN_WHOLE || (other == PATTERN_WHOLE && tags->string_infix)) {
        return begin_value(parser, string == PATTERN_WHOLE ? TYPE_STRING : TYPE_ANY & ~TYPE_STRING);
    }
    if (other == PATTERN_WHOLE) {
        const json_t *schema = json_object_get(parser->constraints->parameters, parser->object.name.data);
        return begin_value(parser,
                           schema_member_types(schema, buffer_text(&parser->key), parser->key.length));
    }
    if (string == PATTERN_NONE && other == PATTERN_NONE) {
        end_tags(parser);
        return give_up(parser);
    }
    return hold(parser, next);
}

/* ---- A value between tags. Where its closing is forgotten, what would follow that ends it. ---- */

/* Moves `at` past as much of `text` as is held there. */
static enum pattern_match skip_held(const struct buffer *held, size_t *at, const char *text) {
    size_t length = MIN(strlen(text), held->length - *at);
    if (memcmp(buffer_text(held) + *at, text, length) != 0) {
        return PATTERN_NONE;
    }
    *at += length;
    return text[length] ? PATTERN_PART : PATTERN_WHOLE;
}

/* A line that opens an argument which the tool has, and the call still lacks. */
static enum pattern_match holds_next_key(struct call_parser *parser) {
    const struct argument_tags *tags = &parser->constraints->form->tags;
    const struct buffer *held = &parser->held;
    size_t at = 1;
    enum pattern_match opening = *held->data == '\n' ? skip_held(held, &at, tags->opening) : PATTERN_NONE;
    if (opening != PATTERN_WHOLE) {
        return opening;
    }
    const char *key = held->data + at;
    size_t length = strcspn(key, "<>\n");
    if (at + length == held->length) {
        return PATTERN_PART;
    }
    const json_t *schema = json_object_get(parser->constraints->parameters, parser->object.name.data);
    bool is_next = key[length] == *tags->infix && !json_object_getn(parser->keys, key, length) &&
                   json_object_getn(json_object_get(schema, "properties"), key, length);
    buffer_truncate(&parser->key, 0);
    buffer_append(&parser->key, key, length);
    return is_next ? PATTERN_WHOLE : PATTERN_NONE;
}

/* The call's closing, and then the run's ending, for which the end of the text may stand. */
static enum pattern_match holds_end_of_call(const struct call_parser *parser, bool text_ends) {
    const struct call_form *form = parser->constraints->form;
    const struct buffer *held = &parser->held;
    size_t at = *buffer_text(held) == '\n';
    enum pattern_match closing = skip_held(held, &at, form->closing);
    if (closing != PATTERN_WHOLE || text_ends) {
        return closing;
    }
    at += strspn(held->data + at, " \t\n\r");
    return pattern_match(form->ending, held->data + at, held->length - at);
}

static void end_unclosed_value(struct call_parser *parser) {
    tagged_value_end(&parser->value, &parser->json);
    pass_on_scratch(parser);
    buffer_truncate(&parser->held, 0);
}

static void end_unclosed_call(struct call_parser *parser) {
    end_unclosed_value(parser);
    end_tags(parser);
    enter(parser, parser->constraints->one_call ? CALLS_DONE : CALLS_IN_TEXT);
}

static void move_held_character_to_value(struct call_parser *parser) {
    struct buffer *held = &parser->held;
    struct character first = character_at(held->data, held->length);
    if (tagged_value_add(&parser->value, &parser->json, parser->constraints->form->tags.closing, first)) {
        enter(parser, CALLS_BETWEEN_TAGS);
    }
    pass_on_scratch(parser);
    memmove(held->data, held->data + first.length, held->length - first.length);
    buffer_truncate(held, held->length - first.length);
}

static bool read_value(struct call_parser *parser, struct character next) {
    const struct constraints *constraints = parser->constraints;
    hold(parser, next);
    while (parser->held.length > 0) {
        bool may_end = constraints->forgives_tags && constraints->form->short_opening &&
                       parser->held.length <= MAX_STRAY_TAG_BYTES && !tagged_value_is_quoting(&parser->value);
        enum pattern_match key = may_end ? holds_next_key(parser) : PATTERN_NONE;
        enum pattern_match end = may_end ? holds_end_of_call(parser, false) : PATTERN_NONE;
        if (key == PATTERN_WHOLE) {
            end_unclosed_value(parser);
            enter(parser, CALLS_AFTER_KEY);
            return false;
        }
        if (key == PATTERN_PART || end == PATTERN_PART) {
            break;
        }
        if (end == PATTERN_WHOLE) {
            end_unclosed_call(parser);
        } else {
            move_held_character_to_value(parser);
        }
    }
    return true;
}

static void finish_value(struct call_parser *parser) {
    if (holds_end_of_call(parser, true) == PATTERN_WHOLE) {
        end_unclosed_call(parser);
        return;
    }
    while (parser->held.length > 0) {
        move_held_character_to_value(parser);
    }
    tagged_value_cut(&parser->value, &parser->json);
    pass_on_scratch(parser);
}

/* ---- The whole. ---- */

/* With false the state has changed, and the character is still to be read. */
static bool (*const READERS[])(struct call_parser *parser, struct character next) = {
    [CALLS_IN_TEXT] = read_text,
    [CALLS_IN_OBJECT] = read_object,
    [CALLS_IN_NAME] = read_name,
    [CALLS_IN_INFIX] = read_infix,
    [CALLS_IN_JSON] = read_json,
    [CALLS_IN_LITERAL] = read_literal,
    [CALLS_BETWEEN_TAGS] = read_between_tags,
    [CALLS_IN_KEY] = read_key,
    [CALLS_AFTER_KEY] = read_after_key,
    [CALLS_IN_VALUE] = read_value,
    [CALLS_IN_CLOSING] = read_closing,
    [CALLS_BETWEEN] = read_between,
};

void call_parser_feed(struct call_parser *parser, const char *piece, size_t length, bool at_token) {
    for (size_t at = 0; at < length && parser->state != CALLS_DONE;) {
        struct character next = character_at(piece + at, length - at);
        next.at_token = at_token && at == 0;
        at += READERS[parser->state](parser, next) ? next.length : 0;
        if (parser->held.length > MAX_CALL_HELD_BYTES) {
            release(parser);
            enter(parser, CALLS_IN_TEXT);
        }
    }
}

bool call_parser_finish(struct call_parser *parser) {
    if (parser->state == CALLS_IN_VALUE) {
        finish_value(parser);
    }
    bool is_cut_framing = parser->state == CALLS_IN_TEXT && parser->constraints->framing_is_token &&
                          parser->seen.length > 0 && parser->seen_is_marked;
    if (!is_cut_framing && (parser->call_count == 0 || !holds_only_space(parser))) {
        release(parser);
    }
    return call_parser_has_whole_calls(parser);
}

bool call_parser_has_whole_calls(const struct call_parser *parser) {
    return parser->call_count > 0 && !parser->in_arguments;
}

void call_parser_free(struct call_parser *parser) {
    buffer_free(&parser->held);
    buffer_free(&parser->seen);
    json_decref(parser->keys);
    buffer_free(&parser->key);
    buffer_free(&parser->json);
    buffer_free(&parser->text);
    buffer_free(&parser->reasoning);
    call_object_free(&parser->object);
    literal_free(&parser->literal);
    tagged_value_free(&parser->value);
    tool_calls_free(&parser->calls);
}
