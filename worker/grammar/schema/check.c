#include "grammar/schema/check.h"

#include <ctype.h>
#include <string.h>

#include "base/memory.h"
#include "grammar/schema/logic.h"

static json_t *resource_of(json_t *schema, json_t *outer) {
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

json_t *schema_resolve_reference(struct compilation *compilation, json_t **resource, struct word reference) {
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
        *resource = resource_of(target, *resource);
    }
    buffer_free(&pointer);
    buffer_free(&name);
    if (!target) {
        compilation_fail(compilation, "there is nothing at %.200s", reference.text);
    }
    return target;
}

enum {
    MAX_HEIGHT = 64,
    MAX_PATH_BYTES = 400
};

enum type {
    UNSUPPORTED,
    ANYTHING,
    BOOLEAN,
    NUMBER,
    NUMBER_OR_FLAG, /* before draft 6, a flag made the bound beside it exclusive */
    POSITIVE,
    COUNT,
    LOWEST_COUNT,
    STRING,
    STRINGS,
    TYPES,
    ARRAY,
    NAME_LISTS,
    SCHEMA,
    SCHEMA_OR_LIST,
    SCHEMA_LIST,
    SCHEMA_MAP,
    DEPENDENCIES,
    /* These only bring in other schemas. */
    PARTS,
    BRANCHES,
    REFERENCE
};

static const char *const TYPE_ERRORS[REFERENCE + 1] = {
    [UNSUPPORTED] = "cannot be enforced",
    [BOOLEAN] = "must be true or false",
    [NUMBER] = "must be a number",
    [NUMBER_OR_FLAG] = "must be a number, true or false",
    [POSITIVE] = "must be a number above 0",
    [COUNT] = "must be a whole number, 0 or more",
    [LOWEST_COUNT] = "must be a whole number from 0 to 1000000",
    [STRING] = "must be a string",
    [STRINGS] = "must be an array of strings",
    [TYPES] = "must be null, boolean, integer, number, string, array or object, or an array of those",
    [ARRAY] = "must be an array",
    [NAME_LISTS] = "must be an object of arrays of strings",
    [SCHEMA_LIST] = "must be an array of schemas",
    [SCHEMA_MAP] = "must be an object of schemas",
    [DEPENDENCIES] = "must be an object of schemas, or of arrays of strings",
    [PARTS] = "must be an array of schemas",
    [BRANCHES] = "must be an array of 1 to 1000 schemas",
    [REFERENCE] = "must be a string",
};

static const struct keyword {
    const char *name;
    enum type type;
    const char *needs; /* the keyword that it means nothing without */
    bool is_condition;
} KEYWORDS[] = {
    {"type", TYPES},
    {"enum", ARRAY},
    {"const", ANYTHING},
    {"$ref", REFERENCE},
    {"allOf", PARTS},
    {"anyOf", BRANCHES},
    {"oneOf", BRANCHES},
    {"not", SCHEMA, .is_condition = true},
    {"if", SCHEMA, .is_condition = true},
    {"then", SCHEMA, "if"},
    {"else", SCHEMA, "if"},
    {"minimum", NUMBER},
    {"maximum", NUMBER},
    {"exclusiveMinimum", NUMBER_OR_FLAG},
    {"exclusiveMaximum", NUMBER_OR_FLAG},
    {"multipleOf", POSITIVE},
    {"minLength", LOWEST_COUNT},
    {"maxLength", COUNT},
    {"pattern", STRING},
    {"format", STRING},
    {"prefixItems", SCHEMA_LIST},
    {"items", SCHEMA_OR_LIST},
    {"additionalItems", SCHEMA},
    {"minItems", LOWEST_COUNT},
    {"maxItems", COUNT},
    {"uniqueItems", BOOLEAN},
    {"contains", SCHEMA},
    {"minContains", LOWEST_COUNT, "contains"},
    {"maxContains", COUNT, "contains"},
    {"properties", SCHEMA_MAP},
    {"patternProperties", SCHEMA_MAP},
    {"additionalProperties", SCHEMA},
    {"propertyNames", SCHEMA},
    {"required", STRINGS},
    {"minProperties", LOWEST_COUNT},
    {"maxProperties", COUNT},
    {"dependencies", DEPENDENCIES, .is_condition = true},
    {"dependentRequired", NAME_LISTS, .is_condition = true},
    {"dependentSchemas", SCHEMA_MAP, .is_condition = true},
    {"unevaluatedItems"},
    {"unevaluatedProperties"},
    {"$dynamicRef"},
    {"$recursiveRef"},
};

struct check {
    struct schema_compiler *compiler;
    struct schema_node **tail; /* of the queue of nodes to read */
    bool is_before_2019;
};

static bool has_type(json_t *value, enum type type);

static bool all_have_type(json_t *array, enum type type) {
    size_t index;
    json_t *item;
    json_array_foreach (array, index, item) {
        if (json_is_array(item) || !has_type(item, type)) {
            return false;
        }
    }
    return json_is_array(array);
}

static bool lists_only_names(json_t *map, bool may_have_schemas) {
    const char *key;
    json_t *value;
    json_object_foreach (map, key, value) {
        if (!has_type(value, STRINGS) && (json_is_array(value) || !may_have_schemas)) {
            return false;
        }
    }
    return json_is_object(map);
}

static bool has_type(json_t *value, enum type type) {
    switch (type) {
    case UNSUPPORTED:
        return false;
    case BOOLEAN:
        return json_is_boolean(value);
    case NUMBER:
        return schema_is_number(value);
    case NUMBER_OR_FLAG:
        return schema_is_number(value) || json_is_boolean(value);
    case POSITIVE:
        return schema_number(value) > 0;
    case COUNT:
        return schema_type_of(value) == TYPE_INTEGER && schema_number(value) >= 0;
    case LOWEST_COUNT:
        return has_type(value, COUNT) && schema_number(value) <= MAX_MINIMUM;
    case STRING:
    case REFERENCE:
        return json_is_string(value);
    case STRINGS:
        return all_have_type(value, STRING);
    case TYPES:
        return schema_type_named(value) || all_have_type(value, TYPES);
    case ARRAY:
    case SCHEMA_LIST:
    case PARTS:
        return json_is_array(value);
    case BRANCHES:
        return json_array_size(value) > 0 && json_array_size(value) <= MAX_ALTERNATIVES;
    case NAME_LISTS:
    case DEPENDENCIES:
        return lists_only_names(value, type == DEPENDENCIES);
    case SCHEMA_MAP:
        return json_is_object(value);
    default:
        return true;
    }
}

/* Takes `path`. */
static void enqueue(struct check *check, json_t *schema, json_t *resource, char *path) {
    struct schema_compiler *compiler = check->compiler;
    if (json_is_boolean(schema) || !compilation_spend(compiler->compilation, 20 + strlen(path) / 4) ||
        (json_is_object(schema) && schema_node(compiler, schema))) {
        free(path);
        return;
    }
    struct schema_node *node =
        schema_add_node(compiler, schema, compilation_own(compiler->compilation, path));
    node->resource = resource_of(schema, resource);
    *check->tail = node;
    check->tail = &node->next;
}

static void enqueue_children(struct check *check, struct schema_node *node, const struct keyword *keyword,
                             json_t *value) {
    char *path = memory_format("%.*s/%s", MAX_PATH_BYTES, node->path, keyword->name);
    json_t *child;
    if (keyword->type == SCHEMA || (keyword->type == SCHEMA_OR_LIST && !json_is_array(value))) {
        enqueue(check, value, node->resource, path);
        return;
    }
    size_t index;
    json_array_foreach (value, index, child) {
        enqueue(check, child, node->resource, memory_format("%s/%zu", path, index));
    }
    const char *key;
    json_object_foreach (value, key, child) {
        if (keyword->type != DEPENDENCIES || !json_is_array(child)) {
            enqueue(check, child, node->resource, memory_format("%s/%.*s", path, MAX_PATH_BYTES, key));
        }
    }
    free(path);
    if (keyword->type == BRANCHES) {
        struct schema_node *branches = schema_add_node(check->compiler, value, node->path);
        branches->keyword = keyword->name;
        branches->branching = keyword->name[0] == 'o' ? ONE_OF : ANY_OF;
    }
}

static void read_keyword(struct check *check, struct schema_node *node, const struct keyword *keyword,
                         json_t *value) {
    struct compilation *compilation = check->compiler->compilation;
    compilation->keyword = keyword->name;
    node->constrains |= keyword->type < PARTS;
    if (!has_type(value, keyword->type)) {
        compilation_fail(compilation, "%s", TYPE_ERRORS[keyword->type]);
    } else if (keyword->type == REFERENCE) {
        json_t *resource = node->resource;
        node->target = schema_resolve_reference(compilation, &resource, schema_word(value));
        enqueue(check, node->target, resource, memory_copy_text(json_string_value(value)));
    } else if (keyword->type >= SCHEMA) {
        enqueue_children(check, node, keyword, value);
    }
}

/* OpenAPI's way to write a union with null. */
static void read_nullable(struct check *check, struct schema_node *node) {
    struct schema_compiler *compiler = check->compiler;
    json_t *plain = json_copy(node->schema);
    compilation_spend(compiler->compilation, 30 * json_object_size(plain));
    json_object_del(plain, "nullable");
    node->or_null = schema_keep(compiler, json_pack("[o{ss}]", plain, "type", "null"));
    schema_add_node(compiler, node->or_null, node->path)->keyword = "nullable";
    enqueue(check, plain, node->resource, memory_copy_text(node->path));
}

static void read_schema(struct check *check, struct schema_node *node) {
    struct schema_compiler *compiler = check->compiler;
    schema_locate_errors(compiler, node->schema, NULL);
    if (schema_type_of(node->schema) != TYPE_OBJECT) {
        compilation_fail(compiler->compilation, "a schema must be an object, true or false");
    }
    node->only_refers = check->is_before_2019 && json_object_get(node->schema, "$ref");
    bool has_conditions = false;
    for (size_t i = 0; i < COUNT_OF(KEYWORDS) && compilation_spend(compiler->compilation, 3); i++) {
        const struct keyword *keyword = &KEYWORDS[i];
        if (node->only_refers && keyword->type != REFERENCE) {
            continue;
        }
        json_t *value = json_object_get(node->schema, keyword->name);
        if (value && (!keyword->needs || json_object_get(node->schema, keyword->needs))) {
            read_keyword(check, node, keyword, value);
            has_conditions |= keyword->is_condition;
        }
    }
    if (has_conditions && !compiler->compilation->failed) {
        node->conditions = schema_conditions(compiler, node);
    }
    if (json_object_get(node->schema, "prefixItems") &&
        json_is_array(json_object_get(node->schema, "items"))) {
        compiler->compilation->keyword = "items";
        compilation_fail(compiler->compilation, "must be one schema beside \"prefixItems\"");
    }
    if (json_is_true(json_object_get(node->schema, "nullable"))) {
        read_nullable(check, node);
    }
    /* pydantic leaves a tag that has a default out of "required", and yet needs it to pick the branch. */
    json_t *tag = json_object_get(json_object_get(node->schema, "discriminator"), "propertyName");
    json_t *one_of = json_object_get(node->schema, "oneOf");
    struct schema_node *branches = json_is_array(one_of) ? schema_node(compiler, one_of) : NULL;
    if (json_is_string(tag) && branches) {
        branches->tag = schema_keep(compiler, json_pack("{s:[O]}", "required", tag));
    }
}

static int measure_height(struct schema_compiler *compiler, json_t *schema, int depth);

/* Of the schemas that apply to the same value. */
static int measure_tallest(struct schema_compiler *compiler, const struct schema_node *node, int depth) {
    static const char *const LISTS[] = {"allOf", "anyOf", "oneOf"};
    static const char *const SINGLES[] = {"not", "if", "then", "else"};
    static const char *const MAPS[] = {"dependencies", "dependentSchemas"};
    int tallest = measure_height(compiler, node->target, depth);
    json_t *child;
    for (size_t i = 0; i < COUNT_OF(LISTS) && !node->only_refers; i++) {
        size_t index;
        json_array_foreach (json_object_get(node->schema, LISTS[i]), index, child) {
            int height = measure_height(compiler, child, depth);
            tallest = MAX(tallest, height);
        }
    }
    for (size_t i = 0; i < COUNT_OF(SINGLES) && node->conditions; i++) {
        int height = measure_height(compiler, json_object_get(node->schema, SINGLES[i]), depth);
        tallest = MAX(tallest, height);
    }
    for (size_t i = 0; i < COUNT_OF(MAPS) && node->conditions; i++) {
        const char *key;
        json_object_foreach (json_object_get(node->schema, MAPS[i]), key, child) {
            int height = measure_height(compiler, child, depth);
            tallest = MAX(tallest, height);
        }
    }
    return tallest;
}

static int measure_height(struct schema_compiler *compiler, json_t *schema, int depth) {
    struct schema_node *node = json_is_object(schema) ? schema_node(compiler, schema) : NULL;
    if (!node || compiler->compilation->failed) {
        return 0;
    }
    if (node->height < 0) {
        schema_locate_errors(compiler, schema, "$ref");
        return compilation_fail(compiler->compilation, "it leads back to itself for the same value");
    }
    if (depth + node->height > MAX_HEIGHT) {
        schema_locate_errors(compiler, schema, NULL);
        return compilation_fail(compiler->compilation,
                                "$ref, allOf, anyOf, oneOf, not and if go more than %d deep for one value",
                                MAX_HEIGHT);
    }
    if (node->height == 0) {
        node->height = -1;
        node->height = measure_tallest(compiler, node, depth + 1) + 1;
    }
    return node->height;
}

static bool is_before_2019(const json_t *root) {
    const char *draft = json_string_value(json_object_get(root, "$schema"));
    return draft && strstr(draft, "json-schema.org/draft-0");
}

void schema_check(struct schema_compiler *compiler, json_t *root) {
    struct schema_node *first = NULL;
    struct check check = {compiler, &first, is_before_2019(root)};
    enqueue(&check, root, root, memory_copy_text("#"));
    for (struct schema_node *node = first; node && !compiler->compilation->failed; node = node->next) {
        read_schema(&check, node);
    }
    for (struct schema_node *node = first; node; node = node->next) {
        measure_height(compiler, node->schema, 0);
    }
}
