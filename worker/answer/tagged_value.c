#include "answer/tagged_value.h"

#include <ctype.h>
#include <string.h>

#include "base/memory.h"
#include "base/wide_json.h"

enum {
    MAX_SCALAR_BYTES = 80 /* more than a grammar's longest number */
};

static enum value_type type_begun_by(char first) {
    static const struct {
        const char *firsts;
        enum value_type type;
    } starts[] = {{"{", TYPE_OBJECT},
                  {"[", TYPE_ARRAY},
                  {"-0123456789", TYPE_NUMBER},
                  {"tTfF", TYPE_BOOLEAN},
                  {"nN", TYPE_NULL}};
    for (size_t i = 0; i < COUNT_OF(starts) && first; i++) {
        if (strchr(starts[i].firsts, first)) {
            return starts[i].type;
        }
    }
    return TYPE_STRING;
}

static bool literal_goes_on(const struct literal *literal) {
    return literal->state != LITERAL_ENDED && literal->state != LITERAL_MALFORMED;
}

void tagged_value_begin(struct tagged_value *value, enum value_type types, bool skips_newline) {
    tagged_value_free(value);
    *value = (struct tagged_value){.types = types, .skips_newline = skips_newline};
    literal_add(&value->literal, &value->list, (struct character){"[", 1});
}

static void begin_string(struct tagged_value *value, struct buffer *out) {
    buffer_append_text(out, "\"");
    literal_append_escaped(out, buffer_text(&value->text), value->text.length);
    value->is_string = true;
}

static bool may_be_container(const struct tagged_value *value) {
    enum value_type allowed = value->types & TYPE_STRING ? value->types : TYPE_ANY;
    return value->begun & allowed & (TYPE_ARRAY | TYPE_OBJECT) && !value->literal.has_bare_string;
}

static void take(struct tagged_value *value, struct buffer *out, struct character next) {
    if (value->is_string) {
        literal_append_escaped(out, next.bytes, next.length);
        return;
    }
    buffer_append(&value->text, next.bytes, next.length);
    if (isspace((unsigned char)*next.bytes) && (!value->begun || !literal_goes_on(&value->literal))) {
        return;
    }
    value->begun = value->begun ? value->begun : type_begun_by(*next.bytes);
    if (literal_goes_on(&value->literal)) {
        literal_add(&value->literal, &value->list, next);
    }
    bool may_be_scalar = value->begun & value->types & (TYPE_NUMBER | TYPE_BOOLEAN | TYPE_NULL) &&
                         value->text.length <= MAX_SCALAR_BYTES;
    if (!literal_goes_on(&value->literal) ||
        (value->types & TYPE_STRING && !may_be_scalar && !may_be_container(value))) {
        begin_string(value, out);
    }
}

/* Whether the text is one value of a type that it may have. Then `list` holds that in brackets. */
static bool spells_value(struct tagged_value *value) {
    struct literal *literal = &value->literal;
    if (value->is_string || literal->after_comma) {
        return false;
    }
    literal_add(literal, &value->list, (struct character){"]", 1});
    json_t *list = wide_json_load(value->list.data, value->list.length, JSON_ALLOW_NUL, NULL);
    bool is_one = json_array_size(list) == 1 && !literal->has_bare_string;
    json_decref(list);
    bool is_fraction = value->begun == TYPE_NUMBER && strpbrk(value->list.data, ".eE");
    return is_one && !(is_fraction && (value->types & (TYPE_STRING | TYPE_FRACTION)) == TYPE_STRING);
}

static void end_value(struct tagged_value *value, struct buffer *out) {
    if (spells_value(value)) {
        buffer_append(out, value->list.data + 1, value->list.length - 2);
        return;
    }
    if (!value->is_string) {
        begin_string(value, out);
    }
    buffer_append_text(out, "\"");
}

static void take_all(struct tagged_value *value, struct buffer *out, const struct buffer *text) {
    for (size_t at = 0; at < text->length;) {
        struct character next = character_at(text->data + at, text->length - at);
        take(value, out, next);
        at += next.length;
    }
}

bool tagged_value_is_quoting(const struct tagged_value *value) {
    return !value->is_string && may_be_container(value) && value->literal.state >= LITERAL_IN_RAW_STRING;
}

void tagged_value_end(struct tagged_value *value, struct buffer *out) {
    take_all(value, out, &value->ending);
    end_value(value, out);
}

bool tagged_value_add(struct tagged_value *value, struct buffer *out, const char *closing,
                      struct character next) {
    bool is_skipped = value->skips_newline && *next.bytes == '\n';
    value->skips_newline = false;
    if (is_skipped) {
        return false;
    }
    if (tagged_value_is_quoting(value)) {
        take(value, out, next);
        return false;
    }
    struct buffer settled = {0};
    bool has_ended = literal_await_end(&value->ending, &settled, closing, next);
    take_all(value, out, &settled);
    buffer_free(&settled);
    if (has_ended) {
        end_value(value, out);
    }
    return has_ended;
}

void tagged_value_cut(struct tagged_value *value, struct buffer *out) {
    if (!value->is_string) {
        buffer_append(out, buffer_text(&value->text), value->text.length);
    }
}

void tagged_value_free(struct tagged_value *value) {
    buffer_free(&value->ending);
    buffer_free(&value->text);
    buffer_free(&value->list);
    literal_free(&value->literal);
}
