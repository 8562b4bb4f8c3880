#include "protocol/tools.h"

#include <string.h>

#include "base/memory.h"
#include "job/constraints.h"
#include "protocol/tree.h"

static const char *const CHOICE_NAMES[] = {
    [TOOLS_AUTO] = "auto", [TOOLS_NONE] = "none", [TOOLS_REQUIRED] = "required"};

bool toolbox_check_name(const json_t *name, struct error *error) {
    size_t length = json_string_length(name);
    return (length > 0 && length <= MAX_TOOL_NAME_BYTES &&
            strspn(json_string_value(name), TOOL_NAME_CHARACTERS) == length) ||
           error_set(error, ERROR_INVALID_REQUEST,
                     "function.name must be 1 to %d letters, digits and characters among _.:/-",
                     MAX_TOOL_NAME_BYTES);
}

static bool check_function(const json_t *function, struct error *error) {
    const json_t *description = tree_member(function, "description");
    const json_t *parameters = tree_member(function, "parameters");
    const json_t *type = tree_member(parameters, "type");
    const json_t *strict = tree_member(function, "strict");
    if (description && !json_is_string(description)) {
        return error_set(error, ERROR_INVALID_REQUEST, "function.description must be a string");
    }
    if ((parameters && !json_is_object(parameters)) || (type && !tree_is_word(type, "object"))) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "function.parameters must be a JSON Schema of the type \"object\"");
    }
    if (strict && !json_is_boolean(strict)) {
        return error_set(error, ERROR_INVALID_REQUEST, "function.strict must be true or false");
    }
    return toolbox_check_name(tree_member(function, "name"), error);
}

/* Of a tool, or of a reference to one. */
static bool check_type(const json_t *tool, struct error *error) {
    const json_t *type = tree_member(tool, "type");
    return !type || tree_is_word(type, "function") ||
           error_set(error, ERROR_INVALID_REQUEST,
                     "the type \"%.40s\" is not supported; only \"function\" is",
                     json_is_string(type) ? json_string_value(type) : "");
}

static bool add_tool(struct toolbox *toolbox, json_t *tool, struct error *error) {
    json_t *function = tree_member(tool, "function");
    if (!check_type(tool, error)) {
        return false;
    }
    if (!tree_member(tool, "type") || !json_is_object(function)) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "a tool must be {\"type\": \"function\", \"function\": {\"name\": ...}}");
    }
    if (!check_function(function, error)) {
        return false;
    }
    const char *name = json_string_value(tree_member(function, "name"));
    if (json_object_get(toolbox->functions, name)) {
        return error_set(error, ERROR_INVALID_REQUEST, "an earlier tool is also named \"%s\"", name);
    }
    tree_drop_nulls(function);
    json_object_set(toolbox->functions, name, function);
    return true;
}

static bool read_tools(void *out, const struct field *field, const struct excerpt *value,
                       struct error *error) {
    struct toolbox *toolbox = out;
    if (value->entries > 0 && !field_read_tree(&toolbox->tools, field, value, error)) {
        return false;
    }
    for (size_t i = 0; i < value->entries; i++) {
        if (!add_tool(toolbox, json_array_get(toolbox->tools, i), error)) {
            return error_prefix(error, "%s[%zu]", field->name, i);
        }
    }
    return true;
}

bool toolbox_choice_of_word(enum tool_choice *choice, const json_t *value) {
    for (size_t i = 0; i < COUNT_OF(CHOICE_NAMES); i++) {
        if (tree_is_word(value, CHOICE_NAMES[i])) {
            *choice = (enum tool_choice)i;
            return true;
        }
    }
    return false;
}

/* The name of the tool that {"type": "function", "function": {"name": NAME}} refers to, or NULL. */
static const char *find_named(const struct toolbox *toolbox, const json_t *reference, struct error *error) {
    const json_t *name = tree_member(tree_member(reference, "function"), "name");
    if (!check_type(reference, error)) {
        error_prefix(error, "tool_choice");
    } else if (!tree_member(reference, "type") || !toolbox_check_name(name, error)) {
        error_set(error, ERROR_INVALID_REQUEST,
                  "tool_choice must be \"auto\", \"none\", \"required\" or "
                  "{\"type\": \"function\", \"function\": {\"name\": NAME}}");
    } else if (!json_object_get(toolbox->functions, json_string_value(name))) {
        error_set(error, ERROR_INVALID_REQUEST, "tool_choice names \"%s\", which is none of the tools",
                  json_string_value(name));
    } else {
        return json_string_value(name);
    }
    return NULL;
}

/* A model that is not shown the other tools has no cause to call them. */
static void keep_only(struct toolbox *toolbox, const json_t *names) {
    for (size_t i = json_array_size(toolbox->tools); i-- > 0;) {
        const json_t *function = json_object_get(json_array_get(toolbox->tools, i), "function");
        const char *name = json_string_value(json_object_get(function, "name"));
        if (!json_object_get(names, name)) {
            json_object_del(toolbox->functions, name);
            json_array_remove(toolbox->tools, i);
        }
    }
    if (json_array_size(toolbox->tools) == 0) {
        json_decref(toolbox->tools);
        toolbox->tools = NULL;
    }
}

static bool settle_allowed(struct toolbox *toolbox, const json_t *allowed, struct error *error) {
    const json_t *references = tree_member(allowed, "tools");
    if (!json_is_array(references) ||
        !toolbox_choice_of_word(&toolbox->choice, tree_member(allowed, "mode"))) {
        return error_set(
            error, ERROR_INVALID_REQUEST,
            "tool_choice.allowed_tools must be {\"mode\": \"auto\" or \"required\", \"tools\": [...]}");
    }
    json_t *names = json_object();
    bool all_found = true;
    for (size_t i = 0; all_found && i < json_array_size(references); i++) {
        const char *name = find_named(toolbox, json_array_get(references, i), error);
        all_found = name && json_object_set_new(names, name, json_true()) == 0;
    }
    keep_only(toolbox, names);
    json_decref(names);
    return all_found;
}

static bool settle_named(struct toolbox *toolbox, const json_t *choice, struct error *error) {
    const char *name = find_named(toolbox, choice, error);
    if (name) {
        toolbox->choice = TOOLS_NAMED;
        buffer_append_text(&toolbox->chosen, name);
    }
    return name;
}

static bool settle_choice(struct toolbox *toolbox, const json_t *choice, struct error *error) {
    bool settled =
        tree_is_word(tree_member(choice, "type"), "allowed_tools")
            ? settle_allowed(toolbox, tree_member(choice, "allowed_tools"), error)
            : toolbox_choice_of_word(&toolbox->choice, choice) || settle_named(toolbox, choice, error);
    return settled && (toolbox->choice != TOOLS_REQUIRED || toolbox->tools ||
                       error_set(error, ERROR_INVALID_REQUEST, "tool_choice \"required\" needs tools"));
}

static bool read_choice(void *out, const struct field *field, const struct excerpt *value,
                        struct error *error) {
    json_t *choice = NULL;
    bool valid = field_read_tree(&choice, field, value, error) && settle_choice(out, choice, error);
    json_decref(choice);
    return valid;
}

bool toolbox_read(struct toolbox *toolbox, const struct excerpt *values, struct error *error) {
    bool parallel = true;
    const struct binding bindings[] = {
        {FIELD_TOOLS, read_tools, toolbox},
        {FIELD_TOOL_CHOICE, read_choice, toolbox},
        {FIELD_PARALLEL_TOOL_CALLS, field_read_boolean, &parallel},
    };
    toolbox->functions = json_object();
    bool all_read = field_read_all(bindings, COUNT_OF(bindings), values, error);
    toolbox->one_call = !parallel || toolbox->choice == TOOLS_NAMED;
    return all_read;
}

void toolbox_free(struct toolbox *toolbox) {
    json_decref(toolbox->tools);
    json_decref(toolbox->functions);
    buffer_free(&toolbox->chosen);
}

static bool is_strict(const json_t *function) {
    return json_is_true(json_object_get(function, "strict"));
}

bool toolbox_is_strict(const struct toolbox *toolbox) {
    for (size_t i = 0; i < json_array_size(toolbox->tools); i++) {
        if (is_strict(json_object_get(json_array_get(toolbox->tools, i), "function"))) {
            return true;
        }
    }
    return false;
}

bool toolbox_tool_is_strict(const struct toolbox *toolbox, const char *name) {
    return is_strict(json_object_get(toolbox->functions, name));
}

static json_t *schema_of(const json_t *function, bool enforced) {
    json_t *parameters = json_object_get(function, "parameters");
    json_t *schema = tree_copy_schema(enforced && parameters ? parameters : json_true());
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

json_t *toolbox_schemas(const struct toolbox *toolbox) {
    json_t *schemas = json_object();
    const char *name;
    json_t *function;
    json_object_foreach (toolbox->functions, name, function) {
        if (toolbox->choice != TOOLS_NAMED || strcmp(name, toolbox->chosen.data) == 0) {
            bool enforced = toolbox->choice != TOOLS_AUTO || is_strict(function);
            json_object_set_new(schemas, name, schema_of(function, enforced));
        }
    }
    return schemas;
}
