/* Reads a schema as it is written: finds every part that can apply, and refuses what is malformed or
 * cannot be enforced. Keywords that are not listed here are annotations. */
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "grammar/schema_parts.h"

enum {
    MAX_HEIGHT = 64,
    MAX_PATH_BYTES = 400
};

enum shape {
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
    TRIVIAL_SCHEMA,
    SCHEMA,
    SCHEMA_OR_LIST,
    SCHEMA_LIST,
    SCHEMA_MAP,
    /* These only bring in other schemas. */
    PARTS,
    BRANCHES,
    REFERENCE
};

static const char *const COMPLAINTS[REFERENCE + 1] = {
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
    [TRIVIAL_SCHEMA] = "cannot be enforced",
    [SCHEMA_LIST] = "must be an array of schemas",
    [SCHEMA_MAP] = "must be an object of schemas",
    [PARTS] = "must be an array of schemas",
    [BRANCHES] = "must be an array of 1 to 1000 schemas",
    [REFERENCE] = "must be a string",
};

static const struct keyword {
    const char *name;
    enum shape shape;
} KEYWORDS[] = {
    {"type", TYPES},
    {"enum", ARRAY},
    {"const", ANYTHING},
    {"$ref", REFERENCE},
    {"allOf", PARTS},
    {"anyOf", BRANCHES},
    {"oneOf", BRANCHES},
    {"not", TRIVIAL_SCHEMA},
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
    {"properties", SCHEMA_MAP},
    {"patternProperties", SCHEMA_MAP},
    {"additionalProperties", SCHEMA},
    {"propertyNames", SCHEMA},
    {"required", STRINGS},
    {"minProperties", LOWEST_COUNT},
    {"maxProperties", COUNT},
    {"if"},
    {"contains"},
    {"dependencies"},
    {"dependentRequired"},
    {"dependentSchemas"},
    {"unevaluatedItems"},
    {"unevaluatedProperties"},
    {"$dynamicRef"},
    {"$recursiveRef"},
};

struct check {
    struct schema_compiler *compiler;
    struct schema_place **tail; /* of the queue of places to read */
};

static bool has_shape(json_t *value, enum shape shape);

static bool all_have_shape(json_t *array, enum shape shape) {
    size_t index;
    json_t *item;
    json_array_foreach (array, index, item) {
        if (json_is_array(item) || !has_shape(item, shape)) {
            return false;
        }
    }
    return json_is_array(array);
}

static bool has_shape(json_t *value, enum shape shape) {
    double number = json_number_value(value);
    switch (shape) {
    case UNSUPPORTED:
        return false;
    case BOOLEAN:
        return json_is_boolean(value);
    case NUMBER:
        return json_is_number(value);
    case NUMBER_OR_FLAG:
        return json_is_number(value) || json_is_boolean(value);
    case POSITIVE:
        return number > 0;
    case COUNT:
        return json_is_number(value) && number >= 0 && number == floor(number);
    case LOWEST_COUNT:
        return has_shape(value, COUNT) && number <= MAX_MINIMUM;
    case STRING:
    case REFERENCE:
        return json_is_string(value);
    case STRINGS:
        return all_have_shape(value, STRING);
    case TYPES:
        return schema_type_named(value) || all_have_shape(value, TYPES);
    case ARRAY:
    case SCHEMA_LIST:
    case PARTS:
        return json_is_array(value);
    case BRANCHES:
        return json_array_size(value) > 0 && json_array_size(value) <= MAX_ALTERNATIVES;
    case TRIVIAL_SCHEMA:
        return json_is_boolean(value) || (json_is_object(value) && json_object_size(value) == 0);
    case SCHEMA_MAP:
        return json_is_object(value);
    default:
        return true;
    }
}

/* Takes `path`. */
static struct schema_place *add_place(struct schema_compiler *compiler, json_t *schema, char *path) {
    struct schema_place *place = compilation_new(compiler->compilation, 1, sizeof *place);
    compilation_spend(compiler->compilation, 50 + strlen(path) / 4);
    *place = (struct schema_place){schema, compilation_own(compiler->compilation, path)};
    map_put(&compiler->places, &schema, sizeof schema, place);
    return place;
}

/* Takes `path`. */
static void enqueue(struct check *check, json_t *schema, json_t *resource, char *path) {
    struct schema_compiler *compiler = check->compiler;
    if (json_is_boolean(schema) || !compilation_spend(compiler->compilation, 20) ||
        (json_is_object(schema) && schema_place(compiler, schema))) {
        free(path);
        return;
    }
    struct schema_place *place = add_place(compiler, schema, path);
    place->resource = schema_resource(schema, resource);
    *check->tail = place;
    check->tail = &place->next;
}

static void enqueue_children(struct check *check, struct schema_place *place, const struct keyword *keyword,
                             json_t *value) {
    char *path = memory_format("%.*s/%s", MAX_PATH_BYTES, place->path, keyword->name);
    json_t *child;
    if (keyword->shape == SCHEMA || (keyword->shape == SCHEMA_OR_LIST && !json_is_array(value))) {
        enqueue(check, value, place->resource, path);
        return;
    }
    size_t index;
    json_array_foreach (value, index, child) {
        enqueue(check, child, place->resource, memory_format("%s/%zu", path, index));
    }
    const char *key;
    json_object_foreach (value, key, child) {
        enqueue(check, child, place->resource, memory_format("%s/%.*s", path, MAX_PATH_BYTES, key));
    }
    free(path);
    if (keyword->shape == BRANCHES) {
        add_place(check->compiler, value, memory_copy_text(place->path))->is_one_of = keyword->name[0] == 'o';
    }
}

static void read_keyword(struct check *check, struct schema_place *place, const struct keyword *keyword,
                         json_t *value) {
    struct compilation *compilation = check->compiler->compilation;
    compilation->keyword = keyword->name;
    place->constrains |= keyword->shape < PARTS;
    if (!has_shape(value, keyword->shape)) {
        compilation_fail(compilation, "%s", COMPLAINTS[keyword->shape]);
    } else if (keyword->shape == REFERENCE) {
        json_t *resource = place->resource;
        place->target = schema_resolve(compilation, &resource, schema_word(value));
        enqueue(check, place->target, resource, memory_copy_text(json_string_value(value)));
    } else if (keyword->shape >= SCHEMA) {
        enqueue_children(check, place, keyword, value);
    }
}

/* OpenAPI's way to write a union with null. */
static void read_nullable(struct check *check, struct schema_place *place) {
    struct schema_compiler *compiler = check->compiler;
    json_t *plain = json_copy(place->schema);
    compilation_spend(compiler->compilation, 30 * json_object_size(plain));
    json_object_del(plain, "nullable");
    place->or_null = schema_keep(compiler, json_pack("[o{ss}]", plain, "type", "null"));
    add_place(compiler, place->or_null, memory_copy_text(place->path));
    enqueue(check, plain, place->resource, memory_copy_text(place->path));
}

static void read_schema(struct check *check, struct schema_place *place) {
    struct schema_compiler *compiler = check->compiler;
    schema_blame(compiler, place->schema, NULL);
    if (!json_is_object(place->schema)) {
        compilation_fail(compiler->compilation, "a schema must be an object, true or false");
    }
    for (size_t i = 0; i < COUNT_OF(KEYWORDS) && compilation_spend(compiler->compilation, 3); i++) {
        json_t *value = json_object_get(place->schema, KEYWORDS[i].name);
        if (value) {
            read_keyword(check, place, &KEYWORDS[i], value);
        }
    }
    if (json_object_get(place->schema, "prefixItems") &&
        json_is_array(json_object_get(place->schema, "items"))) {
        compiler->compilation->keyword = "items";
        compilation_fail(compiler->compilation, "must be one schema beside \"prefixItems\"");
    }
    if (json_is_true(json_object_get(place->schema, "nullable"))) {
        read_nullable(check, place);
    }
    /* pydantic leaves a tag that has a default out of "required", and yet needs it to pick the branch. */
    json_t *tag = json_object_get(json_object_get(place->schema, "discriminator"), "propertyName");
    if (json_is_string(tag) && json_object_get(place->schema, "oneOf")) {
        place->tag = schema_keep(compiler, json_pack("{s:[O]}", "required", tag));
    }
}

static int measure_height(struct schema_compiler *compiler, json_t *schema, int depth) {
    static const char *const LISTS[] = {"allOf", "anyOf", "oneOf"};
    if (!json_is_object(schema) || compiler->compilation->failed) {
        return 0;
    }
    struct schema_place *place = schema_place(compiler, schema);
    if (place->height < 0) {
        schema_blame(compiler, schema, "$ref");
        return compilation_fail(compiler->compilation, "it leads back to itself for the same value");
    }
    if (depth + place->height > MAX_HEIGHT) {
        schema_blame(compiler, schema, NULL);
        return compilation_fail(compiler->compilation,
                                "$ref, allOf, anyOf and oneOf go more than %d deep for one value",
                                MAX_HEIGHT);
    }
    if (place->height == 0) {
        place->height = -1;
        int tallest = measure_height(compiler, place->target, depth + 1);
        for (size_t list = 0; list < COUNT_OF(LISTS); list++) {
            size_t index;
            json_t *child;
            json_array_foreach (json_object_get(schema, LISTS[list]), index, child) {
                int height = measure_height(compiler, child, depth + 1);
                tallest = MAX(tallest, height);
            }
        }
        place->height = tallest + 1;
    }
    return place->height;
}

void schema_check(struct schema_compiler *compiler, json_t *root) {
    struct schema_place *first = NULL;
    struct check check = {compiler, &first};
    enqueue(&check, root, root, memory_copy_text("#"));
    for (struct schema_place *place = first; place && !compiler->compilation->failed; place = place->next) {
        read_schema(&check, place);
    }
    for (struct schema_place *place = first; place; place = place->next) {
        measure_height(compiler, place->schema, 0);
    }
}
