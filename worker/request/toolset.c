#include "request/toolset.h"

#include <string.h>

#include "base/memory.h"
#include "protocol/json_tree.h"

static bool check_function(const json_t *function, struct error *error) {
    const json_t *description = json_tree_member(function, "description");
    const json_t *parameters = json_tree_member(function, "parameters");
    const json_t *type = json_tree_member(parameters, "type");
    const json_t *strict = json_tree_member(function, "strict");
    if (description && !json_is_string(description)) {
        return error_set(error, ERROR_INVALID_REQUEST, "function.description must be a string");
    }
    if ((parameters && !json_is_object(parameters)) || (type && !json_tree_is_word(type, "object"))) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "function.parameters must be a JSON Schema of the type \"object\"");
    }
    if (strict && !json_is_boolean(strict)) {
        return error_set(error, ERROR_INVALID_REQUEST, "function.strict must be true or false");
    }
    return tool_check_name(json_tree_member(function, "name"), error);
}

/* Of a tool, or of a reference to one. */
static bool check_type(const json_t *tool, struct error *error) {
    const json_t *type = json_tree_member(tool, "type");
    return !type || json_tree_is_word(type, "function") ||
           error_set(error, ERROR_INVALID_REQUEST,
                     "the type \"%.40s\" is not supported; only \"function\" is",
                     json_is_string(type) ? json_string_value(type) : "");
}

static bool add_tool(struct toolset *toolset, json_t *tool, struct error *error) {
    json_t *function = json_tree_member(tool, "function");
    if (!check_type(tool, error)) {
        return false;
    }
    if (!json_tree_member(tool, "type") || !json_is_object(function)) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "a tool must be {\"type\": \"function\", \"function\": {\"name\": ...}}");
    }
    if (!check_function(function, error)) {
        return false;
    }
    const char *name = json_string_value(json_tree_member(function, "name"));
    if (json_object_get(toolset->functions, name)) {
        return error_set(error, ERROR_INVALID_REQUEST, "an earlier tool is also named \"%s\"", name);
    }
    json_tree_drop_nulls(function);
    json_object_set(toolset->functions, name, function);
    return true;
}

static bool read_tools(void *out, const struct field *field, const struct json_slice *value,
                       struct error *error) {
    struct toolset *toolset = out;
    if (value->entries > 0 && !field_read_tree(&toolset->tools, field, value, error)) {
        return false;
    }
    for (size_t i = 0; i < value->entries; i++) {
        if (!add_tool(toolset, json_array_get(toolset->tools, i), error)) {
            return error_prefix(error, "%s[%zu]", field->name, i);
        }
    }
    return true;
}

/* The name of the tool that {"type": "function", "function": {"name": NAME}} refers to, or NULL. */
static const char *find_named(const struct toolset *toolset, const json_t *reference, struct error *error) {
    const json_t *name = json_tree_member(json_tree_member(reference, "function"), "name");
    if (!check_type(reference, error)) {
        error_prefix(error, "tool_choice");
    } else if (!json_tree_member(reference, "type") || !tool_check_name(name, error)) {
        error_set(error, ERROR_INVALID_REQUEST,
                  "tool_choice must be \"auto\", \"none\", \"required\" or "
                  "{\"type\": \"function\", \"function\": {\"name\": NAME}}");
    } else if (!json_object_get(toolset->functions, json_string_value(name))) {
        error_set(error, ERROR_INVALID_REQUEST, "tool_choice names \"%s\", which is none of the tools",
                  json_string_value(name));
    } else {
        return json_string_value(name);
    }
    return NULL;
}

/* A model that is not shown the other tools has no cause to call them. */
static void keep_only(struct toolset *toolset, const json_t *names) {
    for (size_t i = json_array_size(toolset->tools); i-- > 0;) {
        const json_t *function = json_object_get(json_array_get(toolset->tools, i), "function");
        const char *name = json_string_value(json_object_get(function, "name"));
        if (!json_object_get(names, name)) {
            json_object_del(toolset->functions, name);
            json_array_remove(toolset->tools, i);
        }
    }
    if (json_array_size(toolset->tools) == 0) {
        json_decref(toolset->tools);
        toolset->tools = NULL;
    }
}

static bool resolve_allowed(struct toolset *toolset, const json_t *allowed, struct error *error) {
    const json_t *references = json_tree_member(allowed, "tools");
    if (!json_is_array(references) ||
        !tool_choice_of_word(&toolset->choice, json_tree_member(allowed, "mode"))) {
        return error_set(
            error, ERROR_INVALID_REQUEST,
            "tool_choice.allowed_tools must be {\"mode\": \"auto\" or \"required\", \"tools\": [...]}");
    }
    json_t *names = json_object();
    bool all_found = true;
    for (size_t i = 0; all_found && i < json_array_size(references); i++) {
        const char *name = find_named(toolset, json_array_get(references, i), error);
        all_found = name && json_object_set_new(names, name, json_true()) == 0;
    }
    keep_only(toolset, names);
    json_decref(names);
    return all_found;
}

static bool resolve_named(struct toolset *toolset, const json_t *choice, struct error *error) {
    const char *name = find_named(toolset, choice, error);
    if (name) {
        toolset->choice = TOOLS_NAMED;
        buffer_append_text(&toolset->chosen, name);
    }
    return name;
}

static bool resolve_choice(struct toolset *toolset, const json_t *choice, struct error *error) {
    bool settled =
        json_tree_is_word(json_tree_member(choice, "type"), "allowed_tools")
            ? resolve_allowed(toolset, json_tree_member(choice, "allowed_tools"), error)
            : tool_choice_of_word(&toolset->choice, choice) || resolve_named(toolset, choice, error);
    return settled && (toolset->choice != TOOLS_REQUIRED || toolset->tools ||
                       error_set(error, ERROR_INVALID_REQUEST, "tool_choice \"required\" needs tools"));
}

static bool read_choice(void *out, const struct field *field, const struct json_slice *value,
                        struct error *error) {
    json_t *choice = NULL;
    bool valid = field_read_tree(&choice, field, value, error) && resolve_choice(out, choice, error);
    json_decref(choice);
    return valid;
}

bool toolset_read(struct toolset *toolset, const struct json_slice *values, struct error *error) {
    bool parallel = true;
    const struct binding bindings[] = {
        {FIELD_TOOLS, read_tools, toolset},
        {FIELD_TOOL_CHOICE, read_choice, toolset},
        {FIELD_PARALLEL_TOOL_CALLS, field_read_boolean, &parallel},
    };
    toolset->functions = json_object();
    bool all_read = field_read_all(bindings, COUNT_OF(bindings), values, error);
    toolset->one_call = !parallel || toolset->choice == TOOLS_NAMED;
    return all_read;
}

void toolset_free(struct toolset *toolset) {
    json_decref(toolset->tools);
    json_decref(toolset->functions);
    buffer_free(&toolset->chosen);
}

static bool is_strict(const json_t *function) {
    return json_is_true(json_object_get(function, "strict"));
}

bool toolset_is_strict(const struct toolset *toolset) {
    for (size_t i = 0; i < json_array_size(toolset->tools); i++) {
        if (is_strict(json_object_get(json_array_get(toolset->tools, i), "function"))) {
            return true;
        }
    }
    return false;
}

bool toolset_tool_is_strict(const struct toolset *toolset, const char *name) {
    return is_strict(json_object_get(toolset->functions, name));
}

static json_t *schema_of(const json_t *function, bool enforced) {
    json_t *parameters = json_object_get(function, "parameters");
    json_t *schema = json_tree_copy_schema(enforced && parameters ? parameters : json_true());
    if (!schema) {
        return json_incref(parameters); /* the compiler names its fault */
    }
    json_object_set_new(schema, "type", json_string("object"));
    json_object_del(schema, "nullable");
    if (enforced && !parameters) {
        json_object_set_new(schema, "additionalProperties", json_false());
    }
    return schema;
}

json_t *toolset_schemas(const struct toolset *toolset) {
    json_t *schemas = json_object();
    const char *name;
    json_t *function;
    json_object_foreach (toolset->functions, name, function) {
        if (toolset->choice != TOOLS_NAMED || strcmp(name, toolset->chosen.data) == 0) {
            bool enforced = toolset->choice != TOOLS_AUTO || is_strict(function);
            json_object_set_new(schemas, name, schema_of(function, enforced));
        }
    }
    return schemas;
}
