/* Global functions, and the methods of dicts and lists. The sandbox has no methods that change a value. */
#include "template/builtin.h"
#include "template/format.h"
#include "template/print.h"

static struct value raise_exception(const struct call *call) {
    struct string message = print_plain(call->sandbox, *call->given[0]);
    sandbox_fail(call->sandbox, "%.*s", STRING_SHOWN(message));
}

static struct value strftime_now(const struct call *call) {
    return value_string(format_time(call->sandbox, value_as_string(call->sandbox, *call->given[0])));
}

static struct value range(const struct call *call) {
    struct sandbox *sandbox = call->sandbox;
    int64_t next = call->given[1] ? value_as_integer(sandbox, *call->given[0]) : 0;
    int64_t stop = value_as_integer(sandbox, *call->given[call->given[1] ? 1 : 0]);
    int64_t step = call->given[2] ? value_as_integer(sandbox, *call->given[2]) : 1;
    if (step == 0) {
        sandbox_fail(sandbox, "a range's step cannot be zero");
    }
    struct list items = {0};
    for (bool overflowed = false; !overflowed && (step > 0 ? next < stop : next > stop);) {
        if (items.count == TEMPLATE_MAX_RANGE) {
            sandbox_fail(sandbox, "a range has more than %d items", TEMPLATE_MAX_RANGE);
        }
        list_append(sandbox, &items, value_integer(next));
        overflowed = __builtin_add_overflow(next, step, &next);
    }
    return value_list(VALUE_RANGE, items);
}

static void add_pairs(struct sandbox *sandbox, struct table *table, struct list pairs) {
    for (size_t i = 0; i < pairs.count; i++) {
        struct list pair = value_items(sandbox, pairs.items[i]);
        if (pair.count != 2) {
            value_refuse(sandbox, pairs.items[i], "a pair of key and value");
        }
        table_set(sandbox, table, pair.items[0], pair.items[1]);
    }
}

static struct value make_table(const struct call *call) {
    struct sandbox *sandbox = call->sandbox;
    struct table *table = table_new(sandbox);
    if (call->positional.count > 1) {
        sandbox_fail(sandbox, "a dict or a namespace takes at most one argument without a name");
    }
    if (call->positional.count == 1) {
        struct value source = call->positional.items[0];
        add_pairs(sandbox, table,
                  source.kind == VALUE_DICT ? table_pairs(sandbox, source.table)
                                            : value_items(sandbox, source));
    }
    add_pairs(sandbox, table, table_pairs(sandbox, &call->keywords));
    return (struct value){.kind = call->variant, .table = table};
}

static const struct builtin functions[] = {
    {"raise_exception", raise_exception, {"message"}, .required = 1},
    {"strftime_now", strftime_now, {"format"}, .required = 1},
    {"range", range, {"start", "stop", "step"}, .required = 1},
    {"namespace", make_table, .variant = VALUE_NAMESPACE, .is_variadic = true},
    {"dict", make_table, .variant = VALUE_DICT, .is_variadic = true},
    {"cycler"},
    {"joiner"},
    {"lipsum"},
};

const struct builtin_table FUNCTIONS = {"function", functions, COUNT_OF(functions)};

static struct value dict_get(const struct call *call) {
    const struct value *found = table_find(call->sandbox, call->subject.table, *call->given[0]);
    found = found ? found : call->given[1];
    return found ? *found : value_none();
}

static struct value dict_items(const struct call *call) {
    return value_list(VALUE_VIEW, table_pairs(call->sandbox, call->subject.table));
}

static struct value dict_keys(const struct call *call) {
    return value_list(VALUE_VIEW, value_items(call->sandbox, call->subject));
}

static struct value dict_values(const struct call *call) {
    struct list values = {0};
    for (size_t i = 0; i < call->subject.table->count; i++) {
        list_append(call->sandbox, &values, call->subject.table->entries[i].value);
    }
    return value_list(VALUE_VIEW, values);
}

/* Nothing can change a dict or a list, so each is its own copy. */
static struct value copy(const struct call *call) {
    return call->subject;
}

static const struct builtin dict_methods[] = {
    {"get", dict_get, {"key", "default"}, .required = 1},
    {"items", dict_items},
    {"keys", dict_keys},
    {"values", dict_values},
    {"copy", copy},
};

const struct builtin_table DICT_METHODS = {"method", dict_methods, COUNT_OF(dict_methods)};

static struct value list_index(const struct call *call) {
    for (size_t i = 0; i < call->subject.list.count; i++) {
        if (value_equals(call->sandbox, call->subject.list.items[i], *call->given[0])) {
            return value_integer((int64_t)i);
        }
    }
    sandbox_fail(call->sandbox, "'index' did not find the value in the list");
}

static const struct builtin list_methods[] = {
    {"index", list_index, {"value"}, .required = 1},
    {"copy", copy},
    {"count"},
};

const struct builtin_table LIST_METHODS = {"method", list_methods, COUNT_OF(list_methods)};
