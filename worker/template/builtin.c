#include "template/builtin.h"

#include "template/print.h"

const struct builtin *builtin_find(const struct builtin_table *table, struct string name) {
    for (; table && name.length > 0; table = table->more) {
        for (size_t i = 0; i < table->count; i++) {
            const struct builtin *entry = &table->entries[i];
            if (entry->name[0] == name.bytes[0] && string_is(name, entry->name)) {
                return entry;
            }
        }
    }
    return NULL;
}

const struct builtin *builtin_require(struct run *run, const struct builtin_table *table,
                                      struct string name) {
    const struct builtin *builtin = builtin_find(table, name);
    if (!builtin) {
        run_fail(run, "the %s '%.*s' is not supported", table->noun, STRING_SHOWN(name));
    }
    return builtin;
}

static void match_arguments(const struct builtin *builtin, struct call *call) {
    size_t used = 0;
    for (int i = 0; i < MAX_PARAMETERS && builtin->parameters[i]; i++) {
        call->given[i] = used < call->positional.count
                             ? &call->positional.items[used]
                             : table_find(call->run, &call->keywords, value_text(builtin->parameters[i]));
        if (call->given[i]) {
            used++;
        } else if (i < builtin->required) {
            run_fail(call->run, "'%s' needs the argument '%s'", builtin->name, builtin->parameters[i]);
        }
    }
    if (used < call->positional.count + call->keywords.count) {
        run_fail(call->run, "'%s' got an argument that is not supported", builtin->name);
    }
}

struct value builtin_call(const struct builtin *builtin, struct call call) {
    if (!builtin->function) {
        run_fail(call.run, "'%s' is not supported", builtin->name);
    }
    if (!builtin->is_variadic) {
        match_arguments(builtin, &call);
    }
    if (builtin->takes_text && call.subject.kind != VALUE_STRING) {
        call.subject = value_string(print_plain(call.run, call.subject));
    }
    call.variant = builtin->variant;
    run_enter(call.run);
    struct value result = builtin->function(&call);
    run_leave(call.run);
    return result;
}

bool call_has(const struct call *call, int parameter) {
    return call->given[parameter] && call->given[parameter]->kind != VALUE_NONE;
}

bool call_flag(const struct call *call, int parameter) {
    return call->given[parameter] && value_is_true(*call->given[parameter]);
}

struct string join_items(struct run *run, struct list items, struct string separator) {
    run_spend(run, items.count);
    struct string joined = {0};
    for (size_t i = 0; i < items.count; i++) {
        if (i > 0) {
            string_append(run, &joined, separator);
        }
        string_append(run, &joined, print_plain(run, items.items[i]));
    }
    return joined;
}
