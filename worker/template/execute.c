/* The scopes and statements of interpreter.h. */
#include "template/interpreter.h"
#include "template/print.h"

struct scope *scope_new(struct sandbox *sandbox, struct scope *outer) {
    return sandbox_copy(sandbox, &(struct scope){.outer = outer}, sizeof(struct scope));
}

static void unpack(struct sandbox *sandbox, struct scope *scope, const struct node *targets,
                   struct list items) {
    size_t used = 0;
    for (; targets && used < items.count; targets = targets->next) {
        scope_assign(sandbox, scope, targets, items.items[used++]);
    }
    if (targets || used < items.count) {
        sandbox_fail(sandbox, "too %s values to unpack", targets ? "few" : "many");
    }
}

void scope_assign(struct sandbox *sandbox, struct scope *scope, const struct node *target,
                  struct value value) {
    if (target->kind == NODE_NAME) {
        table_set(sandbox, &scope->variables, target->value, value);
    } else if (target->kind == NODE_TUPLE) {
        unpack(sandbox, scope, target->items, value_items(sandbox, value));
    } else {
        struct value owner = evaluate(sandbox, scope, target->subject);
        if (owner.kind != VALUE_NAMESPACE) {
            value_refuse(sandbox, owner, "a namespace to assign to");
        }
        table_set(sandbox, owner.table, target->value, value);
    }
}

static enum flow execute_one(struct sandbox *sandbox, struct scope *scope, struct string *out,
                             const struct node *node) {
    switch (node->kind) {
    case NODE_PRINT:
        string_append(sandbox, out, print_plain(sandbox, evaluate(sandbox, scope, node->subject)));
        return FLOW_NEXT;
    case NODE_IF:
        return execute(sandbox, scope, out,
                       value_is_true(evaluate(sandbox, scope, node->condition)) ? node->body
                                                                                : node->otherwise);
    case NODE_FOR:
        return loop_execute(sandbox, scope, out, node);
    case NODE_SET:
        scope_assign(sandbox, scope, node->target, evaluate(sandbox, scope, node->subject));
        return FLOW_NEXT;
    case NODE_MACRO:
        table_set(sandbox, &scope->variables, node->value,
                  (struct value){.kind = VALUE_MACRO, .macro = {node, scope}});
        return FLOW_NEXT;
    default:
        return node->kind == NODE_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
    }
}

enum flow execute(struct sandbox *sandbox, struct scope *scope, struct string *out,
                  const struct node *statement) {
    sandbox_enter(sandbox);
    enum flow flow = FLOW_NEXT;
    for (; statement && flow == FLOW_NEXT; statement = statement->next) {
        sandbox->line = statement->line;
        sandbox_spend(sandbox, 1);
        flow = execute_one(sandbox, scope, out, statement);
    }
    sandbox_leave(sandbox);
    return flow;
}
