/* An object has its declared properties in the schema's order, and then any others. */
#include "base/memory.h"
#include "grammar/schema_parts.h"

struct property {
    int32_t member;
    bool is_required;
};

struct layout {
    struct property *properties;
    int32_t count;
    int32_t required_count;
    int32_t other_member; /* or NO_TEXT */
};

/* An object from each name to whether it is required. */
static json_t *list_names(struct schema_compiler *compiler, struct terms terms) {
    json_t *names = schema_keep(compiler, json_object());
    json_t *value;
    size_t at;
    for (size_t i = 0; i < terms.count && !compiler->compilation->failed; i++) {
        const char *name;
        json_object_keylen_foreach (json_object_get(terms.items[i], "properties"), name, at, value) {
            compilation_spend(compiler->compilation, 30 + at / 4);
            json_object_setn_nocheck(names, name, at, json_false());
        }
    }
    for (size_t i = 0; i < terms.count && !compiler->compilation->failed; i++) {
        json_array_foreach (json_object_get(terms.items[i], "required"), at, value) {
            compilation_spend(compiler->compilation, 30 + json_string_length(value) / 4);
            json_object_setn_nocheck(names, json_string_value(value), json_string_length(value), json_true());
        }
    }
    return names;
}

static struct layout lay_out(struct schema_compiler *compiler, struct terms terms) {
    json_t *names = list_names(compiler, terms);
    struct language keys = schema_keys(compiler, terms);
    struct layout layout = {
        compilation_new(compiler->compilation, json_object_size(names), sizeof(struct property))};
    int optional_run = 0;
    const char *text;
    size_t length;
    json_t *is_required;
    json_object_keylen_foreach (names, text, length, is_required) {
        struct word name = {text, length};
        bool is_allowed = schema_language_has(compiler, keys, name);
        layout.properties[layout.count++] = (struct property){
            is_allowed ? schema_declared_member(compiler, terms, name) : NO_TEXT, json_is_true(is_required)};
        layout.required_count += json_is_true(is_required);
        optional_run = json_is_true(is_required) ? 0 : optional_run + 1;
        if (optional_run > MAX_ALTERNATIVES) {
            schema_blame(compiler, terms.items[0], "properties");
            compilation_fail(compiler->compilation, "more than %d in a row are optional", MAX_ALTERNATIVES);
        }
    }
    layout.other_member = schema_other_member(compiler, terms, keys, names);
    return layout;
}

static void refuse_count(struct schema_compiler *compiler, struct terms terms, const char *keyword,
                         const char *why) {
    for (size_t i = 0; i < terms.count; i++) {
        if (json_object_get(terms.items[i], keyword)) {
            schema_blame(compiler, terms.items[i], keyword);
            compilation_fail(compiler->compilation, "cannot be enforced %s", why);
        }
    }
}

/* How many other properties there may be. A key that comes twice counts once, so no more than one of them
 * can be demanded. */
static struct count_range count_others(struct schema_compiler *compiler, struct terms terms,
                                       const struct layout *layout, struct count_range total) {
    int32_t lacking = total.min - layout->required_count;
    bool has_optional = layout->count > layout->required_count;
    bool has_others = layout->other_member != NO_TEXT;
    if (has_optional ? lacking > 0 && total.min > 1 : lacking > 1 && has_others) {
        refuse_count(compiler, terms, "minProperties", "this far above the number of required properties");
    }
    if (has_optional && total.max != UNLIMITED && (has_others || total.max < layout->count)) {
        refuse_count(compiler, terms, "maxProperties", "beside optional properties");
    }
    return (struct count_range){has_optional ? 0 : lacking,
                                total.max == UNLIMITED ? UNLIMITED : total.max - layout->count};
}

/* Built from the end. `onward` reads a property from some index on, and all that follows it. */
int32_t schema_object(struct schema_compiler *compiler, struct terms terms, const struct summary *summary) {
    struct rules *rules = compiler->rules;
    struct layout layout = lay_out(compiler, terms);
    if (MAX(summary->properties.min, layout.required_count) > summary->properties.max) {
        return NO_TEXT;
    }
    struct count_range others = count_others(compiler, terms, &layout, summary->properties);
    int32_t close = compiler->braces[1];
    int32_t onward = RULES_SEQUENCE(rules, schema_list(compiler, layout.other_member, others), close);
    bool may_close = others.min <= 0;
    for (int32_t i = layout.count - 1; i >= 0 && !compiler->compilation->failed; i--) {
        struct property property = layout.properties[i];
        int32_t more = RULES_SEQUENCE(rules, compiler->comma, onward);
        int32_t after = may_close ? RULES_CHOICE(rules, close, more) : more;
        int32_t from_here = RULES_SEQUENCE(rules, property.member, WHITESPACE, after);
        onward = property.is_required ? from_here : RULES_CHOICE(rules, from_here, onward);
        may_close &= !property.is_required;
    }
    int32_t inside = may_close && summary->properties.min == 0 ? RULES_CHOICE(rules, close, onward) : onward;
    return RULES_SEQUENCE(rules, compiler->braces[0], WHITESPACE, inside);
}
