/* The tools that a job offers its model, and which of them the model may call. */
#pragma once

#include "protocol/field_values.h"
#include "protocol/tool_calls.h"

/* A zeroed one offers nothing. */
struct toolset {
    json_t *tools;     /* as the template gets them; NULL unless there is one at least */
    json_t *functions; /* each tool's `function`, by its name */
    enum tool_choice choice;
    struct buffer chosen; /* the name, for TOOLS_NAMED */
    bool one_call;
};

/* Reads tools, tool_choice and parallel_tool_calls from `values` [FIELD_COUNT]. */
bool toolset_read(struct toolset *toolset, const struct json_slice *values, struct error *error);
void toolset_free(struct toolset *toolset);

/* Whether some tool asks that its schema be enforced even where calling it is the model's choice. */
bool toolset_is_strict(const struct toolset *toolset);
bool toolset_tool_is_strict(const struct toolset *toolset, const char *name);

/* For each tool that may be called, by its name, the schema that its arguments are held to. */
json_t *toolset_schemas(const struct toolset *toolset);
