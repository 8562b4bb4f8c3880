#include "template/value.h"

struct value value_generator(struct run *run, struct list items) {
    return (struct value){.kind = VALUE_GENERATOR, .unread = run_copy(run, &items, sizeof items)};
}

static struct value list_from_json(struct run *run, json_t *array, bool from_user) {
    size_t count = json_array_size(array);
    struct value *items = run_allocate(run, count * sizeof *items);
    for (size_t i = 0; i < count; i++) {
        items[i] = value_from_json(run, json_array_get(array, i), from_user);
    }
    return value_list(VALUE_LIST, (struct list){.items = items, .count = count});
}

static struct value dict_from_json(struct run *run, json_t *object, bool from_user) {
    struct table *table = table_new(run);
    table->capacity = json_object_size(object);
    table->entries = run_allocate(run, table->capacity * sizeof *table->entries);
    const char *key;
    size_t length;
    json_t *member;
    json_object_keylen_foreach (object, key, length, member) {
        struct entry *entry = &table->entries[table->count++];
        entry->key = value_string(string_borrow(run, key, length, from_user));
        entry->key.from_user = from_user;
        entry->value = value_from_json(run, member, from_user);
    }
    return (struct value){.kind = VALUE_DICT, .table = table};
}

struct value value_from_json(struct run *run, json_t *json, bool from_user) {
    run_enter(run);
    struct value value = value_none();
    switch (json_typeof(json)) {
    case JSON_OBJECT:
        value = dict_from_json(run, json, from_user);
        break;
    case JSON_ARRAY:
        value = list_from_json(run, json, from_user);
        break;
    case JSON_STRING:
        value =
            value_string(string_borrow(run, json_string_value(json), json_string_length(json), from_user));
        break;
    case JSON_INTEGER:
        value = value_integer(json_integer_value(json));
        break;
    case JSON_REAL:
        value = value_float(json_real_value(json));
        break;
    case JSON_TRUE:
    case JSON_FALSE:
        value = value_boolean(json_is_true(json));
        break;
    case JSON_NULL:
        break;
    }
    value.from_user = from_user;
    run_leave(run);
    return value;
}

void value_refuse(struct run *run, struct value value, const char *what) {
    static const char *const names[] = {
        [VALUE_NONE] = "none",
        [VALUE_BOOLEAN] = "a boolean",
        [VALUE_INTEGER] = "an integer",
        [VALUE_FLOAT] = "a float",
        [VALUE_STRING] = "a string",
        [VALUE_LIST] = "a list",
        [VALUE_TUPLE] = "a tuple",
        [VALUE_RANGE] = "a range",
        [VALUE_VIEW] = "a view of a dict",
        [VALUE_GENERATOR] = "a generator",
        [VALUE_DICT] = "a dict",
        [VALUE_NAMESPACE] = "a namespace",
        [VALUE_LOOP] = "a loop",
        [VALUE_MACRO] = "a macro",
        [VALUE_FUNCTION] = "a function",
    };
    if (value.kind == VALUE_UNDEFINED) {
        run_fail(run, "'%.*s' is undefined", STRING_SHOWN(value.string));
    }
    run_fail(run, "expected %s, but found %s", what, names[value.kind]);
}

int64_t value_as_integer(struct run *run, struct value value) {
    if (!value_is_whole(value)) {
        value_refuse(run, value, "an integer");
    }
    return value.integer;
}

double value_as_real(struct run *run, struct value value) {
    if (!value_is_number(value)) {
        value_refuse(run, value, "a number");
    }
    return value.kind == VALUE_FLOAT ? value.real : (double)value.integer;
}

struct string value_as_string(struct run *run, struct value value) {
    if (value.kind != VALUE_STRING) {
        value_refuse(run, value, "a string");
    }
    if (value.is_markup) {
        run_fail(run, "this use of a string marked by 'safe' or 'escape' is not supported");
    }
    return value.string;
}

bool value_is_true(struct value value) {
    switch (value.kind) {
    case VALUE_UNDEFINED:
    case VALUE_NONE:
        return false;
    case VALUE_BOOLEAN:
    case VALUE_INTEGER:
        return value.integer != 0;
    case VALUE_FLOAT:
        return value.real != 0;
    case VALUE_STRING:
        return value.string.length > 0;
    case VALUE_DICT:
        return value.table->count > 0;
    default:
        return !value_has_list(value) || value.list.count > 0;
    }
}

/* How many items at the start of two lists are equal. */
static size_t count_equal_items(struct run *run, struct list left, struct list right) {
    run_enter(run);
    size_t count = 0;
    while (count < MIN(left.count, right.count) && value_equals(run, left.items[count], right.items[count])) {
        count++;
    }
    run_leave(run);
    return count;
}

static bool tables_equal(struct run *run, const struct table *left, const struct table *right) {
    run_enter(run);
    bool equal = left->count == right->count;
    for (size_t i = 0; equal && i < left->count; i++) {
        const struct value *other = table_find(run, right, left->entries[i].key);
        equal = other && value_equals(run, left->entries[i].value, *other);
    }
    run_leave(run);
    return equal;
}

bool value_equals(struct run *run, struct value left, struct value right) {
    run_spend(run, 1);
    if (value_is_number(left) && value_is_number(right)) {
        return value_compare(run, left, right) == 0;
    }
    if (left.kind != right.kind) {
        return false;
    }
    switch (left.kind) {
    case VALUE_UNDEFINED:
    case VALUE_NONE:
        return true;
    case VALUE_STRING:
        return left.string.length == right.string.length &&
               string_compare(run, left.string, right.string) == 0;
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_RANGE:
        return left.list.count == right.list.count &&
               count_equal_items(run, left.list, right.list) == left.list.count;
    case VALUE_DICT:
        return tables_equal(run, left.table, right.table);
    case VALUE_NAMESPACE:
        return left.table == right.table;
    default:
        value_refuse(run, left, "plain data to compare");
    }
}

double value_compare(struct run *run, struct value left, struct value right) {
    run_spend(run, 1);
    if (value_is_whole(left) && value_is_whole(right)) {
        return (left.integer > right.integer) - (left.integer < right.integer);
    }
    if (value_is_number(left)) {
        double first = value_as_real(run, left);
        double second = value_as_real(run, right);
        return first == second ? 0 : first - second;
    }
    if (left.kind != VALUE_STRING && left.kind != VALUE_LIST && left.kind != VALUE_TUPLE) {
        value_refuse(run, left, "a value that has an order");
    }
    if (right.kind != left.kind) {
        value_refuse(run, right, "two values of one type to compare");
    }
    if (left.kind == VALUE_STRING) {
        return string_compare(run, left.string, right.string);
    }
    size_t at = count_equal_items(run, left.list, right.list);
    if (at == left.list.count || at == right.list.count) {
        return (double)left.list.count - (double)right.list.count;
    }
    run_enter(run);
    double order = value_compare(run, left.list.items[at], right.list.items[at]);
    run_leave(run);
    return order;
}

struct list value_items(struct run *run, struct value value) {
    struct list items = {0};
    if (value_has_list(value)) {
        items = value.list;
    } else if (value.kind == VALUE_GENERATOR) {
        items = *value.unread;
        *value.unread = (struct list){0};
    } else if (value.kind == VALUE_DICT) {
        for (size_t i = 0; i < value.table->count; i++) {
            list_append(run, &items, value.table->entries[i].key);
        }
    } else if (value.kind == VALUE_STRING) {
        for (size_t start = 0, end = 0; start < value.string.length; start = end) {
            string_next(value.string, &end);
            list_append(run, &items, value_string(string_slice(value.string, start, end)));
        }
    } else if (value.kind != VALUE_UNDEFINED) {
        value_refuse(run, value, "something to loop over");
    }
    return items;
}

size_t value_length(struct run *run, struct value value) {
    switch (value.kind) {
    case VALUE_UNDEFINED:
        return 0;
    case VALUE_STRING:
        return string_count_characters(run, value.string);
    case VALUE_DICT:
        return value.table->count;
    default:
        if (!value_has_list(value)) {
            value_refuse(run, value, "something with a length");
        }
        return value.list.count;
    }
}
