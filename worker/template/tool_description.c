#include "template/tool_description.h"

#include <string.h>

#include "template/interpreter.h"

static const char LAYOUT[] = "## Tools\nYou have access to the following tools:\n\n"
                             "{% for tool in tools %}"
                             "### {{ tool.function.name }}\n"
                             "Description: {{ tool.function.description or '' }}\n\n"
                             "Parameters: {{ (tool.function.parameters or {}) | tojson }}\n\n"
                             "{% endfor %}"
                             "IMPORTANT: ALWAYS adhere to this exact format for tool use:\n{{ example }}\n\n"
                             "Where:\n"
                             "- `tool_call_name` is the exact name of a tool above\n"
                             "- the arguments fit the Parameters of that tool";

void tool_description_append(struct sandbox *sandbox, struct string *text, json_t *tools,
                             const char *call_example) {
    struct scope *scope = scope_new(sandbox, NULL);
    table_set(sandbox, &scope->variables, value_text("tools"), value_from_json(sandbox, tools, true));
    table_set(sandbox, &scope->variables, value_text("example"), value_text(call_example));
    string_append_text(sandbox, text, text->length > 0 ? "\n\n" : "", false);
    string_append(sandbox, text, evaluate(sandbox, scope, ast_parse(sandbox, LAYOUT, strlen(LAYOUT))).string);
}
