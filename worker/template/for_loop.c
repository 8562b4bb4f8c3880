/* `for`, and its `loop` variable. */
#include "template/builtin.h"
#include "template/interpreter.h"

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

enum flow loop_execute(struct sandbox *sandbox, struct scope *scope, struct string *out,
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
