#include "template/builtin.h"

#include "template/print.h"

const struct builtin *builtin_find(const struct builtin_table *table, struct string name) {
    for (size_t i = 0; name.length > 0 && i < table->count; i++) {
        const struct builtin *entry = &table->entries[i];
        if (entry->name[0] == name.bytes[0] && string_is(name, entry->name)) {
            return entry;
        }
    }
    return NULL;
}

const struct builtin *builtin_require(struct sandbox *sandbox, const struct builtin_table *table,
                                      struct string name) {
    const struct builtin *builtin = builtin_find(table, name);
    if (!builtin) {
        sandbox_fail(sandbox, "the %s '%.*s' is not supported", table->noun, STRING_SHOWN(name));
    }
    return builtin;
}

static void match_arguments(const struct builtin *builtin, struct call *call) {
    size_t used = 0;
    for (int i = 0; i < MAX_PARAMETERS && builtin->parameters[i]; i++) {
        call->given[i] = used < call->positional.count
                             ? &call->positional.items[used]
                             : table_find(call->sandbox, &call->keywords, value_text(builtin->parameters[i]));
        if (call->given[i]) {
            used++;
        } else if (i < builtin->required) {
            sandbox_fail(call->sandbox, "'%s' needs the argument '%s'", builtin->name,
                         builtin->parameters[i]);
        }
    }
    if (used < call->positional.count + call->keywords.count) {
        sandbox_fail(call->sandbox, "'%s' got an argument that is not supported", builtin->name);
    }
}

struct value builtin_call(const struct builtin *builtin, struct call call) {
    if (!builtin->function) {
        sandbox_fail(call.sandbox, "'%s' is not supported", builtin->name);
    }
    if (!builtin->is_variadic) {
        match_arguments(builtin, &call);
    }
    if (builtin->takes_text && call.subject.kind != VALUE_STRING) {
        call.subject = value_string(print_plain(call.sandbox, call.subject));
    }
    call.variant = builtin->variant;
    sandbox_enter(call.sandbox);
    struct value result = builtin->function(&call);
    sandbox_leave(call.sandbox);
    return result;
}

bool call_has(const struct call *call, int parameter) {
    return call->given[parameter] && call->given[parameter]->kind != VALUE_NONE;
}

bool call_flag(const struct call *call, int parameter) {
    return call->given[parameter] && value_is_true(*call->given[parameter]);
}

struct string join_items(struct sandbox *sandbox, struct list items, struct string separator) {
    sandbox_spend(sandbox, items.count);
    struct string joined = {0};
    for (size_t i = 0; i < items.count; i++) {
        if (i > 0) {
            string_append(sandbox, &joined, separator);
        }
        string_append(sandbox, &joined, print_plain(sandbox, items.items[i]));
    }
    return joined;
}
