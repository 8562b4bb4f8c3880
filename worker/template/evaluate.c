/* The expressions of interpreter.h. */
#include "template/builtin.h"
#include "template/interpreter.h"

static struct value look_up(struct sandbox *sandbox, const struct scope *scope, struct value name) {
    for (; scope; scope = scope->outer) {
        const struct value *found = table_find(sandbox, &scope->variables, name);
        if (found) {
            return *found;
        }
    }
    const struct builtin *function = builtin_find(&FUNCTIONS, name.string);
    return function ? (struct value){.kind = VALUE_FUNCTION, .function = {function}}
                    : value_undefined(name.string);
}

static struct value evaluate_list(struct sandbox *sandbox, struct scope *scope, const struct node *node) {
    struct list list = {0};
    for (const struct node *item = node->items; item; item = item->next) {
        list_append(sandbox, &list, evaluate(sandbox, scope, item));
    }
    return value_list(node->kind == NODE_LIST ? VALUE_LIST : VALUE_TUPLE, list);
}

static struct value evaluate_dict(struct sandbox *sandbox, struct scope *scope, const struct node *node) {
    struct table *table = table_new(sandbox);
    for (const struct node *item = node->items; item; item = item->next->next) {
        struct value key = evaluate(sandbox, scope, item);
        table_set(sandbox, table, key, evaluate(sandbox, scope, item->next));
    }
    return (struct value){.kind = VALUE_DICT, .table = table};
}

static struct value evaluate_literal(struct sandbox *sandbox, struct scope *scope, const struct node *node) {
    (void)sandbox;
    (void)scope;
    return node->value;
}

static struct value evaluate_name(struct sandbox *sandbox, struct scope *scope, const struct node *node) {
    return look_up(sandbox, scope, node->value);
}

static struct value evaluate_attribute(struct sandbox *sandbox, struct scope *scope,
                                       const struct node *node) {
    return access_attribute(sandbox, evaluate(sandbox, scope, node->subject), node->value);
}

static struct value evaluate_item(struct sandbox *sandbox, struct scope *scope, const struct node *node) {
    struct value subject = evaluate(sandbox, scope, node->subject);
    return access_item(sandbox, subject, evaluate(sandbox, scope, node->operand));
}

static struct value evaluate_slice(struct sandbox *sandbox, struct scope *scope, const struct node *node) {
    struct value subject = evaluate(sandbox, scope, node->subject);
    struct value start = evaluate(sandbox, scope, node->items);
    struct value stop = evaluate(sandbox, scope, node->items->next);
    return access_slice(sandbox, subject, start, stop, evaluate(sandbox, scope, node->items->next->next));
}

static void add_keyword(struct call *call, struct value name, struct value value) {
    struct string spelling = value_as_string(call->sandbox, name);
    if (table_find(call->sandbox, &call->keywords, name)) {
        sandbox_fail(call->sandbox, "the argument '%.*s' is given twice", STRING_SHOWN(spelling));
    }
    table_set(call->sandbox, &call->keywords, name, value);
}

static void add_keywords(struct call *call, struct value dict) {
    if (dict.kind != VALUE_DICT) {
        value_refuse(call->sandbox, dict, "a dict after '**'");
    }
    for (size_t i = 0; i < dict.table->count; i++) {
        add_keyword(call, dict.table->entries[i].key, dict.table->entries[i].value);
    }
}

static struct call evaluate_arguments(struct sandbox *sandbox, struct scope *scope, const struct node *node) {
    struct call call = {.sandbox = sandbox, .subject = evaluate(sandbox, scope, node->subject)};
    for (const struct node *item = node->items; item; item = item->next) {
        if (item->kind == NODE_KEYWORD) {
            add_keyword(&call, item->value, evaluate(sandbox, scope, item->operand));
        } else if (item->kind == NODE_SPREAD) {
            add_keywords(&call, evaluate(sandbox, scope, item->subject));
        } else {
            list_append(sandbox, &call.positional, evaluate(sandbox, scope, item));
        }
    }
    return call;
}

static struct value capture(struct sandbox *sandbox, struct scope *scope, const struct node *body) {
    struct string text = {0};
    execute(sandbox, scope, &text, body);
    return value_string(text);
}

static struct value call_macro(struct sandbox *sandbox, const struct call *call) {
    const struct node *macro = call->subject.macro.definition;
    struct scope *scope = scope_new(sandbox, call->subject.macro.scope);
    size_t used = 0;
    for (const struct node *parameter = macro->items; parameter; parameter = parameter->next) {
        const struct value *given = used < call->positional.count
                                        ? &call->positional.items[used]
                                        : table_find(sandbox, &call->keywords, parameter->value);
        struct value value = value_undefined(parameter->value.string);
        if (given) {
            value = *given;
            used++;
        } else if (parameter->operand) {
            value = evaluate(sandbox, scope, parameter->operand);
        }
        table_set(sandbox, &scope->variables, parameter->value, value);
    }
    if (used < call->positional.count + call->keywords.count) {
        sandbox_fail(sandbox, "the macro '%.*s' got an argument that it does not take",
                     STRING_SHOWN(macro->value.string));
    }
    return capture(sandbox, scope, macro->body);
}

static struct value evaluate_call(struct sandbox *sandbox, struct scope *scope, const struct node *node) {
    struct call call = evaluate_arguments(sandbox, scope, node);
    struct value callee = call.subject;
    if (callee.kind == VALUE_MACRO) {
        return call_macro(sandbox, &call);
    }
    if (callee.kind != VALUE_FUNCTION) {
        value_refuse(sandbox, callee, "something to call");
    }
    call.subject = callee.function.subject ? *callee.function.subject : value_none();
    return builtin_call(callee.function.builtin, call);
}

static struct value evaluate_builtin(struct sandbox *sandbox, struct scope *scope, const struct node *node) {
    const struct builtin *builtin = node->builtin;
    if (!builtin) {
        builtin = builtin_require(sandbox, node->kind == NODE_FILTER ? &FILTERS : &TESTS, node->value.string);
    }
    return builtin_call(builtin, evaluate_arguments(sandbox, scope, node));
}

static struct value evaluate_not(struct sandbox *sandbox, struct scope *scope, const struct node *node) {
    return value_boolean(!value_is_true(evaluate(sandbox, scope, node->subject)));
}

static struct value evaluate_logic(struct sandbox *sandbox, struct scope *scope, const struct node *node) {
    struct value left = evaluate(sandbox, scope, node->subject);
    return value_is_true(left) == (node->kind == NODE_OR) ? left : evaluate(sandbox, scope, node->operand);
}

static struct value evaluate_sign(struct sandbox *sandbox, struct scope *scope, const struct node *node) {
    struct value number = evaluate(sandbox, scope, node->subject);
    if (!value_is_number(number)) {
        value_refuse(sandbox, number, "a number");
    }
    return operate(sandbox, OPERATION_MULTIPLY, number,
                   value_integer(node->operation == OPERATION_ADD ? 1 : -1));
}

static struct value evaluate_binary(struct sandbox *sandbox, struct scope *scope, const struct node *node) {
    struct value left = evaluate(sandbox, scope, node->subject);
    return operate(sandbox, node->operation, left, evaluate(sandbox, scope, node->operand));
}

static struct value evaluate_compare(struct sandbox *sandbox, struct scope *scope, const struct node *node) {
    struct value left = evaluate(sandbox, scope, node->subject);
    for (const struct node *link = node->items; link; link = link->next) {
        struct value right = evaluate(sandbox, scope, link->operand);
        if (!value_is_true(operate(sandbox, link->operation, left, right))) {
            return value_boolean(false);
        }
        left = right;
    }
    return value_boolean(true);
}

static struct value evaluate_choice(struct sandbox *sandbox, struct scope *scope, const struct node *node) {
    const struct node *chosen =
        value_is_true(evaluate(sandbox, scope, node->condition)) ? node->subject : node->otherwise;
    return chosen ? evaluate(sandbox, scope, chosen) : value_undefined(string_of("else"));
}

static struct value evaluate_capture(struct sandbox *sandbox, struct scope *scope, const struct node *node) {
    return capture(sandbox, scope_new(sandbox, scope), node->body);
}

struct value evaluate(struct sandbox *sandbox, struct scope *scope, const struct node *expression) {
    static struct value (*const evaluators[])(struct sandbox *, struct scope *, const struct node *) = {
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
    int outer_line = sandbox->line;
    sandbox->line = expression->line;
    sandbox_enter(sandbox);
    struct value value = evaluators[expression->kind](sandbox, scope, expression);
    sandbox_leave(sandbox);
    sandbox->line = outer_line;
    return value;
}
