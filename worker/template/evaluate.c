/* The expressions of interpreter.h. */
#include "template/builtin.h"
#include "template/interpreter.h"

static struct value look_up(struct run *run, const struct scope *scope, struct value name) {
    for (; scope; scope = scope->outer) {
        const struct value *found = table_find(run, &scope->variables, name);
        if (found) {
            return *found;
        }
    }
    const struct builtin *function = builtin_find(&FUNCTIONS, name.string);
    return function ? (struct value){.kind = VALUE_FUNCTION, .function = {function}}
                    : value_undefined(name.string);
}

static struct value evaluate_list(struct run *run, struct scope *scope, const struct node *node) {
    struct list list = {0};
    for (const struct node *item = node->items; item; item = item->next) {
        list_append(run, &list, evaluate(run, scope, item));
    }
    return value_list(node->kind == NODE_LIST ? VALUE_LIST : VALUE_TUPLE, list);
}

static struct value evaluate_dict(struct run *run, struct scope *scope, const struct node *node) {
    struct table *table = table_new(run);
    for (const struct node *item = node->items; item; item = item->next->next) {
        struct value key = evaluate(run, scope, item);
        table_set(run, table, key, evaluate(run, scope, item->next));
    }
    return (struct value){.kind = VALUE_DICT, .table = table};
}

static struct value evaluate_literal(struct run *run, struct scope *scope, const struct node *node) {
    (void)run;
    (void)scope;
    return node->value;
}

static struct value evaluate_name(struct run *run, struct scope *scope, const struct node *node) {
    return look_up(run, scope, node->value);
}

static struct value evaluate_attribute(struct run *run, struct scope *scope, const struct node *node) {
    return access_attribute(run, evaluate(run, scope, node->subject), node->value);
}

static struct value evaluate_item(struct run *run, struct scope *scope, const struct node *node) {
    struct value subject = evaluate(run, scope, node->subject);
    return access_item(run, subject, evaluate(run, scope, node->operand));
}

static struct value evaluate_slice(struct run *run, struct scope *scope, const struct node *node) {
    struct value subject = evaluate(run, scope, node->subject);
    struct value start = evaluate(run, scope, node->items);
    struct value stop = evaluate(run, scope, node->items->next);
    return access_slice(run, subject, start, stop, evaluate(run, scope, node->items->next->next));
}

static void add_keyword(struct call *call, struct value name, struct value value) {
    struct string spelling = value_as_string(call->run, name);
    if (table_find(call->run, &call->keywords, name)) {
        run_fail(call->run, "the argument '%.*s' is given twice", STRING_SHOWN(spelling));
    }
    table_set(call->run, &call->keywords, name, value);
}

static void add_keywords(struct call *call, struct value dict) {
    if (dict.kind != VALUE_DICT) {
        value_refuse(call->run, dict, "a dict after '**'");
    }
    for (size_t i = 0; i < dict.table->count; i++) {
        add_keyword(call, dict.table->entries[i].key, dict.table->entries[i].value);
    }
}

static struct call evaluate_arguments(struct run *run, struct scope *scope, const struct node *node) {
    struct call call = {.run = run, .subject = evaluate(run, scope, node->subject)};
    for (const struct node *item = node->items; item; item = item->next) {
        if (item->kind == NODE_KEYWORD) {
            add_keyword(&call, item->value, evaluate(run, scope, item->operand));
        } else if (item->kind == NODE_SPREAD) {
            add_keywords(&call, evaluate(run, scope, item->subject));
        } else {
            list_append(run, &call.positional, evaluate(run, scope, item));
        }
    }
    return call;
}

static struct value capture(struct run *run, struct scope *scope, const struct node *body) {
    struct string text = {0};
    execute(run, scope, &text, body);
    return value_string(text);
}

static struct value call_macro(struct run *run, const struct call *call) {
    const struct node *macro = call->subject.macro.definition;
    struct scope *scope = scope_new(run, call->subject.macro.scope);
    size_t used = 0;
    for (const struct node *parameter = macro->items; parameter; parameter = parameter->next) {
        const struct value *given = used < call->positional.count
                                        ? &call->positional.items[used]
                                        : table_find(run, &call->keywords, parameter->value);
        struct value value = value_undefined(parameter->value.string);
        if (given) {
            value = *given;
            used++;
        } else if (parameter->operand) {
            value = evaluate(run, scope, parameter->operand);
        }
        table_set(run, &scope->variables, parameter->value, value);
    }
    if (used < call->positional.count + call->keywords.count) {
        run_fail(run, "the macro '%.*s' got an argument that it does not take",
                 STRING_SHOWN(macro->value.string));
    }
    return capture(run, scope, macro->body);
}

static struct value evaluate_call(struct run *run, struct scope *scope, const struct node *node) {
    struct call call = evaluate_arguments(run, scope, node);
    struct value callee = call.subject;
    if (callee.kind == VALUE_MACRO) {
        return call_macro(run, &call);
    }
    if (callee.kind != VALUE_FUNCTION) {
        value_refuse(run, callee, "something to call");
    }
    call.subject = callee.function.subject ? *callee.function.subject : value_none();
    return builtin_call(callee.function.builtin, call);
}

static struct value evaluate_builtin(struct run *run, struct scope *scope, const struct node *node) {
    const struct builtin *builtin = node->builtin;
    if (!builtin) {
        builtin = builtin_require(run, node->kind == NODE_FILTER ? &FILTERS : &TESTS, node->value.string);
    }
    return builtin_call(builtin, evaluate_arguments(run, scope, node));
}

static struct value evaluate_not(struct run *run, struct scope *scope, const struct node *node) {
    return value_boolean(!value_is_true(evaluate(run, scope, node->subject)));
}

static struct value evaluate_logic(struct run *run, struct scope *scope, const struct node *node) {
    struct value left = evaluate(run, scope, node->subject);
    return value_is_true(left) == (node->kind == NODE_OR) ? left : evaluate(run, scope, node->operand);
}

static struct value evaluate_sign(struct run *run, struct scope *scope, const struct node *node) {
    struct value number = evaluate(run, scope, node->subject);
    if (!value_is_number(number)) {
        value_refuse(run, number, "a number");
    }
    return operate(run, OPERATION_MULTIPLY, number, value_integer(node->operation == OPERATION_ADD ? 1 : -1));
}

static struct value evaluate_binary(struct run *run, struct scope *scope, const struct node *node) {
    struct value left = evaluate(run, scope, node->subject);
    return operate(run, node->operation, left, evaluate(run, scope, node->operand));
}

static struct value evaluate_compare(struct run *run, struct scope *scope, const struct node *node) {
    struct value left = evaluate(run, scope, node->subject);
    for (const struct node *link = node->items; link; link = link->next) {
        struct value right = evaluate(run, scope, link->operand);
        if (!value_is_true(operate(run, link->operation, left, right))) {
            return value_boolean(false);
        }
        left = right;
    }
    return value_boolean(true);
}

static struct value evaluate_choice(struct run *run, struct scope *scope, const struct node *node) {
    const struct node *chosen =
        value_is_true(evaluate(run, scope, node->condition)) ? node->subject : node->otherwise;
    return chosen ? evaluate(run, scope, chosen) : value_undefined(string_of("else"));
}

static struct value evaluate_capture(struct run *run, struct scope *scope, const struct node *node) {
    return capture(run, scope_new(run, scope), node->body);
}

struct value evaluate(struct run *run, struct scope *scope, const struct node *expression) {
    static struct value (*const evaluators[])(struct run *, struct scope *, const struct node *) = {
        [NODE_LITERAL] = evaluate_literal, [NODE_NAME] = evaluate_name,
        [NODE_LIST] = evaluate_list,       [NODE_TUPLE] = evaluate_list,
        [NODE_DICT] = evaluate_dict,       [NODE_ATTRIBUTE] = evaluate_attribute,
        [NODE_ITEM] = evaluate_item,       [NODE_SLICE] = evaluate_slice,
        [NODE_CALL] = evaluate_call,       [NODE_FILTER] = evaluate_builtin,
        [NODE_TEST] = evaluate_builtin,    [NODE_NOT] = evaluate_not,
        [NODE_AND] = evaluate_logic,       [NODE_OR] = evaluate_logic,
        [NODE_SIGN] = evaluate_sign,       [NODE_BINARY] = evaluate_binary,
        [NODE_COMPARE] = evaluate_compare, [NODE_CHOICE] = evaluate_choice,
        [NODE_CAPTURE] = evaluate_capture,
    };
    int outer_line = run->line;
    run->line = expression->line;
    run_enter(run);
    struct value value = evaluators[expression->kind](run, scope, expression);
    run_leave(run);
    run->line = outer_line;
    return value;
}
