/* A tree-walking interpreter for a template's AST. */
#pragma once

#include "template/ast.h"

/* The template, each pass of a loop, each call of a macro and each captured block has a scope; `if` has none.
 * `set` writes only to the innermost. */
struct scope {
    struct table variables;
    struct scope *outer;
};

struct scope *scope_new(struct sandbox *sandbox, struct scope *outer);

struct value evaluate(struct sandbox *sandbox, struct scope *scope, const struct node *expression);

struct value loop_attribute(struct sandbox *sandbox, struct loop *loop, struct string name);
