/* Runs a parsed template. */
#pragma once

#include "template/ast.h"

/* The template, each pass of a loop, each call of a macro and each captured block has a scope; `if` has none.
 * `set` writes only to the innermost. */
struct scope {
    struct table variables;
    struct scope *outer;
};

enum flow {
    FLOW_NEXT,
    FLOW_BREAK,
    FLOW_CONTINUE,
};

struct scope *scope_new(struct sandbox *sandbox, struct scope *outer);

/* Gives a value to a name, to a namespace's attribute, or to a tuple of those. */
void scope_assign(struct sandbox *sandbox, struct scope *scope, const struct node *target,
                  struct value value);

struct value evaluate(struct sandbox *sandbox, struct scope *scope, const struct node *expression);

/* Runs a chain of statements, appending what they print to `out`. */
enum flow execute(struct sandbox *sandbox, struct scope *scope, struct string *out,
                  const struct node *statement);

enum flow loop_execute(struct sandbox *sandbox, struct scope *scope, struct string *out,
                       const struct node *statement);
struct value loop_attribute(struct sandbox *sandbox, struct loop *loop, struct string name);
