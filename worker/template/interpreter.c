#include "template/interpreter.h"

#include "template/builtin.h"
#include "template/print.h"

enum flow {
    FLOW_NEXT,
    FLOW_BREAK,
    FLOW_CONTINUE,
};

static enum flow execute(struct sandbox *sandbox, struct scope *scope, struct string *out,
                         const struct node *statement);

struct scope *scope_new(struct sandbox *sandbox, struct scope *outer) {
    return sandbox_copy(sandbox, &(struct scope){.outer = outer}, sizeof(struct scope));
}

static void scope_assign(struct sandbox *sandbox, struct scope *scope, const struct node *target,
                         struct value value);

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

/* Gives a value to a name, to a namespace's attribute, or to a tuple of those. */
static void scope_assign(struct sandbox *sandbox, struct scope *scope, const struct node *target,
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

/* A `for` in progress, which is also its `loop` variable. */
struct loop {
    const struct node *statement;
    struct scope *condition_scope;
    struct list items;    /* those that passed the loop's condition so far */
    struct list untested; /* those that it has yet to see */
    size_t index;
};

/* Whether there is an item at `index`. As in Jinja, the condition sees an item only when it must, since the
 * loop's body may change what it says. */
static bool reach(struct sandbox *sandbox, struct loop *loop, size_t index) {
    while (loop->items.count <= index && loop->untested.count > 0) {
        struct value item = *loop->untested.items++;
        loop->untested.count--;
        scope_assign(sandbox, loop->condition_scope, loop->statement->target, item);
        if (value_is_true(evaluate(sandbox, loop->condition_scope, loop->statement->condition))) {
            list_append(sandbox, &loop->items, item);
        }
    }
    return index < loop->items.count;
}

static enum flow loop_execute(struct sandbox *sandbox, struct scope *scope, struct string *out,
                              const struct node *statement) {
    struct loop *loop = sandbox_allocate(sandbox, sizeof *loop);
    *loop = (struct loop){.statement = statement, .condition_scope = scope_new(sandbox, scope)};
    struct list items = value_items(sandbox, evaluate(sandbox, scope, statement->subject));
    *(statement->condition ? &loop->untested : &loop->items) = items;

    struct scope *pass = scope_new(sandbox, scope);
    bool finished_a_pass = false;
    enum flow flow = FLOW_NEXT;
    for (size_t index = 0; flow != FLOW_BREAK && reach(sandbox, loop, index); index++) {
        loop->index = index;
        pass->variables.count = 0;
        table_set(sandbox, &pass->variables, value_text("loop"),
                  (struct value){.kind = VALUE_LOOP, .loop = loop});
        scope_assign(sandbox, pass, statement->target, loop->items.items[index]);
        flow = execute(sandbox, pass, out, statement->body);
        finished_a_pass |= flow == FLOW_NEXT;
    }
    pass->variables.count = 0;
    return finished_a_pass ? FLOW_NEXT : execute(sandbox, pass, out, statement->otherwise);
}

struct value loop_attribute(struct sandbox *sandbox, struct loop *loop, struct string name) {
    /* Each count is a sum of multiples of the index and the length, and a constant. */
    static const struct {
        const char *name;
        int index;
        int length;
        int constant;
    } counts[] = {
        {"index0", 1, 0, 0},      {"index", 1, 0, 1}, {"length", 0, 1, 0}, {"revindex", -1, 1, 0},
        {"revindex0", -1, 1, -1}, {"depth", 0, 0, 1}, {"depth0", 0, 0, 0},
    };
    size_t index = loop->index;
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        if (string_is(name, counts[i].name)) {
            reach(sandbox, loop, counts[i].length ? SIZE_MAX : index);
            return value_integer(counts[i].index * (int64_t)index +
                                 counts[i].length * (int64_t)loop->items.count + counts[i].constant);
        }
    }
    if (string_is(name, "first")) {
        return value_boolean(index == 0);
    }
    if (string_is(name, "last")) {
        return value_boolean(!reach(sandbox, loop, index + 1));
    }
    if (string_is(name, "previtem") && index > 0) {
        return loop->items.items[index - 1];
    }
    if (string_is(name, "nextitem") && reach(sandbox, loop, index + 1)) {
        return loop->items.items[index + 1];
    }
    return value_undefined(name);
}

static struct value cycle(const struct call *call) {
    if (call->positional.count == 0) {
        sandbox_fail(call->sandbox, "'cycle' needs values");
    }
    return call->positional.items[call->subject.loop->index % call->positional.count];
}

static const struct builtin methods[] = {
    {"cycle", cycle, .is_variadic = true},
    {"changed"},
};

const struct builtin_table LOOP_METHODS = {"method", methods, COUNT_OF(methods)};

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

/* Runs a chain of statements, appending what they print to `out`. */
static enum flow execute(struct sandbox *sandbox, struct scope *scope, struct string *out,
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
