/* Global functions, and the methods of dicts and lists. The sandbox has no methods that change a value. */
#include "template/builtin.h"
#include "template/format.h"
#include "template/print.h"

static struct value raise_exception(const struct call *call) {
    struct string message = print_plain(call->run, *call->given[0]);
    run_fail(call->run, "%.*s", STRING_SHOWN(message));
}

static struct value strftime_now(const struct call *call) {
    return value_string(format_time(call->run, value_as_string(call->run, *call->given[0])));
}

static struct value range(const struct call *call) {
    struct run *run = call->run;
    int64_t next = call->given[1] ? value_as_integer(run, *call->given[0]) : 0;
    int64_t stop = value_as_integer(run, *call->given[call->given[1] ? 1 : 0]);
    int64_t step = call->given[2] ? value_as_integer(run, *call->given[2]) : 1;
    if (step == 0) {
        run_fail(run, "a range's step cannot be zero");
    }
    struct list items = {0};
    for (bool overflowed = false; !overflowed && (step > 0 ? next < stop : next > stop);) {
        if (items.count == TEMPLATE_MAX_RANGE) {
            run_fail(run, "a range has more than %d items", TEMPLATE_MAX_RANGE);
        }
        list_append(run, &items, value_integer(next));
        overflowed = __builtin_add_overflow(next, step, &next);
    }
    return value_list(VALUE_RANGE, items);
}

static void add_pairs(struct run *run, struct table *table, struct list pairs) {
    for (size_t i = 0; i < pairs.count; i++) {
        struct list pair = value_items(run, pairs.items[i]);
        if (pair.count != 2) {
            value_refuse(run, pairs.items[i], "a pair of key and value");
        }
        table_set(run, table, pair.items[0], pair.items[1]);
    }
}

static struct value make_table(const struct call *call) {
    struct run *run = call->run;
    struct table *table = table_new(run);
    if (call->positional.count > 1) {
        run_fail(run, "a dict or a namespace takes at most one argument without a name");
    }
    if (call->positional.count == 1) {
        struct value source = call->positional.items[0];
        add_pairs(run, table,
                  source.kind == VALUE_DICT ? table_pairs(run, source.table) : value_items(run, source));
    }
    add_pairs(run, table, table_pairs(run, &call->keywords));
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
    const struct value *found = table_find(call->run, call->subject.table, *call->given[0]);
    found = found ? found : call->given[1];
    return found ? *found : value_none();
}

static struct value dict_items(const struct call *call) {
    return value_list(VALUE_VIEW, table_pairs(call->run, call->subject.table));
}

static struct value dict_keys(const struct call *call) {
    return value_list(VALUE_VIEW, value_items(call->run, call->subject));
}

static struct value dict_values(const struct call *call) {
    struct list values = {0};
    for (size_t i = 0; i < call->subject.table->count; i++) {
        list_append(call->run, &values, call->subject.table->entries[i].value);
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
        if (value_equals(call->run, call->subject.list.items[i], *call->given[0])) {
            return value_integer((int64_t)i);
        }
    }
    run_fail(call->run, "'index' did not find the value in the list");
}

static const struct builtin list_methods[] = {
    {"index", list_index, {"value"}, .required = 1},
    {"copy", copy},
    {"count"},
};

const struct builtin_table LIST_METHODS = {"method", list_methods, COUNT_OF(list_methods)};
