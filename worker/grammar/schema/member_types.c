#include "grammar/schema/member_types.h"

#include "base/memory.h"
#include "grammar/schema/check.h"

enum {
    MAX_VISITS = 4096,
    MAX_DEPTH = 32
};

struct search {
    json_t *root;
    struct word key;
    int visits;
};

/* Those of a value, or with `of_member` of the member of one. */
static enum value_type types_of(struct search *search, json_t *schema, bool of_member, int depth);

static enum value_type types_of_listed(struct search *search, const json_t *value, bool of_member) {
    if (of_member) {
        return search->key.text
                   ? schema_type_of(json_object_getn(value, search->key.text, search->key.length))
                   : TYPE_ANY;
    }
    return schema_type_of(value);
}

static enum value_type own_types(struct search *search, json_t *schema, bool of_member, int depth) {
    const json_t *listed = json_object_get(schema, "enum");
    const json_t *constant = json_object_get(schema, "const");
    enum value_type types = constant ? types_of_listed(search, constant, of_member) : listed ? 0 : TYPE_ANY;
    for (size_t i = 0; i < json_array_size(listed); i++) {
        types |= ++search->visits > MAX_VISITS
                     ? TYPE_ANY
                     : types_of_listed(search, json_array_get(listed, i), of_member);
    }
    types |= types & TYPE_NUMBER ? TYPE_NUMBER : 0; /* 1 may be written as 1.0 */
    if (!of_member) {
        return types & schema_types_of_term(schema);
    }
    const json_t *properties = json_object_get(schema, "properties");
    json_t *own =
        search->key.text ? json_object_getn(properties, search->key.text, search->key.length) : NULL;
    if (!own && !json_object_get(schema, "patternProperties")) {
        own = json_object_get(schema, "additionalProperties");
    }
    return types & types_of(search, own, false, depth);
}

static enum value_type types_of_union(struct search *search, const json_t *branches, bool of_member,
                                      int depth) {
    enum value_type types = json_array_size(branches) > 0 ? 0 : TYPE_ANY;
    for (size_t i = 0; i < json_array_size(branches) && types != TYPE_ANY; i++) {
        types |= types_of(search, json_array_get(branches, i), of_member, depth);
    }
    /* What one branch does not declare, another may. */
    return of_member && !search->key.text ? TYPE_ANY : types;
}

static enum value_type types_of(struct search *search, json_t *schema, bool of_member, int depth) {
    if (++search->visits > MAX_VISITS || ++depth > MAX_DEPTH || !json_is_object(schema)) {
        return json_is_false(schema) ? 0 : TYPE_ANY;
    }
    enum value_type types = own_types(search, schema, of_member, depth);
    struct word reference = schema_word(json_object_get(schema, "$ref"));
    if (reference.text) {
        struct compilation compilation = {.error = &(struct error){0}};
        json_t *target = schema_resolve_reference(&compilation, &(json_t *){search->root}, reference);
        types &= types_of(search, target, of_member, depth);
    }
    const json_t *all = json_object_get(schema, "allOf");
    for (size_t i = 0; i < json_array_size(all) && search->visits <= MAX_VISITS; i++) {
        types &= types_of(search, json_array_get(all, i), of_member, depth);
    }
    static const char *const unions[] = {"anyOf", "oneOf"};
    for (size_t i = 0; i < COUNT_OF(unions); i++) {
        const json_t *branches = json_object_get(schema, unions[i]);
        types &= branches ? types_of_union(search, branches, of_member, depth) : TYPE_ANY;
    }
    return types | (!of_member && json_is_true(json_object_get(schema, "nullable")) ? TYPE_NULL : 0);
}

enum value_type schema_member_types(const json_t *schema, const char *key, size_t length) {
    struct search search = {.root = (json_t *)schema, .key = {key, length}};
    enum value_type types = types_of(&search, search.root, true, 0);
    return types ? types : TYPE_ANY;
}
