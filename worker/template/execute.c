/* The scopes and statements of interpreter.h. */
#include "template/interpreter.h"
#include "template/print.h"

struct scope *scope_new(struct run *run, struct scope *outer) {
    return run_copy(run, &(struct scope){.outer = outer}, sizeof(struct scope));
}

static void unpack(struct run *run, struct scope *scope, const struct node *targets, struct list items) {
    size_t used = 0;
    for (; targets && used < items.count; targets = targets->next) {
        scope_assign(run, scope, targets, items.items[used++]);
    }
    if (targets || used < items.count) {
        run_fail(run, "too %s values to unpack", targets ? "few" : "many");
    }
}

void scope_assign(struct run *run, struct scope *scope, const struct node *target, struct value value) {
    if (target->kind == NODE_NAME) {
        table_set(run, &scope->variables, target->value, value);
    } else if (target->kind == NODE_TUPLE) {
        unpack(run, scope, target->items, value_items(run, value));
    } else {
        struct value owner = evaluate(run, scope, target->subject);
        if (owner.kind != VALUE_NAMESPACE) {
            value_refuse(run, owner, "a namespace to assign to");
        }
        table_set(run, owner.table, target->value, value);
    }
}

static enum flow execute_one(struct run *run, struct scope *scope, struct string *out,
                             const struct node *node) {
    switch (node->kind) {
    case NODE_PRINT:
        string_append(run, out, print_plain(run, evaluate(run, scope, node->subject)));
        return FLOW_NEXT;
    case NODE_IF:
        return execute(run, scope, out,
                       value_is_true(evaluate(run, scope, node->condition)) ? node->body : node->otherwise);
    case NODE_FOR:
        return loop_execute(run, scope, out, node);
    case NODE_SET:
        scope_assign(run, scope, node->target, evaluate(run, scope, node->subject));
        return FLOW_NEXT;
    case NODE_MACRO:
        table_set(run, &scope->variables, node->value,
                  (struct value){.kind = VALUE_MACRO, .macro = {node, scope}});
        return FLOW_NEXT;
    default:
        return node->kind == NODE_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
    }
}

enum flow execute(struct run *run, struct scope *scope, struct string *out, const struct node *statement) {
    run_enter(run);
    enum flow flow = FLOW_NEXT;
    for (; statement && flow == FLOW_NEXT; statement = statement->next) {
        run->line = statement->line;
        run_spend(run, 1);
        flow = execute_one(run, scope, out, statement);
    }
    run_leave(run);
    return flow;
}
