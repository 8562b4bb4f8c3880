#include "template/value.h"

#include <string.h>

#include "base/wide_json.h"

struct value value_generator(struct sandbox *sandbox, struct list items) {
    return (struct value){.kind = VALUE_GENERATOR, .unread = sandbox_copy(sandbox, &items, sizeof items)};
}

static struct value list_from_json(struct sandbox *sandbox, json_t *array, bool from_user) {
    size_t count = json_array_size(array);
    struct value *items = sandbox_allocate(sandbox, count * sizeof *items);
    for (size_t i = 0; i < count; i++) {
        items[i] = value_from_json(sandbox, json_array_get(array, i), from_user);
    }
    return value_list(VALUE_LIST, (struct list){.items = items, .count = count});
}

static struct value dict_from_json(struct sandbox *sandbox, json_t *object, bool from_user) {
    struct table *table = table_new(sandbox);
    table->capacity = json_object_size(object);
    table->entries = sandbox_allocate(sandbox, table->capacity * sizeof *table->entries);
    const char *key;
    size_t length;
    json_t *member;
    json_object_keylen_foreach (object, key, length, member) {
        struct entry *entry = &table->entries[table->count++];
        entry->key = value_string(string_borrow(sandbox, key, length, from_user));
        entry->key.from_user = from_user;
        entry->value = value_from_json(sandbox, member, from_user);
    }
    return (struct value){.kind = VALUE_DICT, .table = table};
}

/* Python reads a real that is too large as infinity. */
static struct value from_wide_number(const char *spelling) {
    return (struct value){.kind = VALUE_FLOAT,
                          .real = strtod(spelling, NULL),
                          .digits = strpbrk(spelling, ".eE") ? NULL : spelling};
}

struct value value_from_json(struct sandbox *sandbox, json_t *json, bool from_user) {
    sandbox_enter(sandbox);
    struct value value = value_none();
    const char *wide = wide_json_number(json);
    switch (json_typeof(json)) {
    case JSON_OBJECT:
        value = wide ? from_wide_number(wide) : dict_from_json(sandbox, json, from_user);
        break;
    case JSON_ARRAY:
        value = list_from_json(sandbox, json, from_user);
        break;
    case JSON_STRING:
        value = value_string(
            string_borrow(sandbox, json_string_value(json), json_string_length(json), from_user));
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
    sandbox_leave(sandbox);
    return value;
}

void value_refuse(struct sandbox *sandbox, struct value value, const char *what) {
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
        sandbox_fail(sandbox, "'%.*s' is undefined", STRING_SHOWN(value.string));
    }
    sandbox_fail(sandbox, "expected %s, but found %s", what, names[value.kind]);
}

int64_t value_as_integer(struct sandbox *sandbox, struct value value) {
    if (!value_is_whole(value)) {
        value_refuse(sandbox, value, "an integer");
    }
    return value.integer;
}

double value_as_real(struct sandbox *sandbox, struct value value) {
    if (!value_is_number(value)) {
        value_refuse(sandbox, value, "a number");
    }
    return value.kind == VALUE_FLOAT ? value.real : (double)value.integer;
}

struct string value_as_string(struct sandbox *sandbox, struct value value) {
    if (value.kind != VALUE_STRING) {
        value_refuse(sandbox, value, "a string");
    }
    if (value.is_markup) {
        sandbox_fail(sandbox, "this use of a string marked by 'safe' or 'escape' is not supported");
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
static size_t count_equal_items(struct sandbox *sandbox, struct list left, struct list right) {
    sandbox_enter(sandbox);
    size_t count = 0;
    while (count < MIN(left.count, right.count) &&
           value_equals(sandbox, left.items[count], right.items[count])) {
        count++;
    }
    sandbox_leave(sandbox);
    return count;
}

static bool tables_equal(struct sandbox *sandbox, const struct table *left, const struct table *right) {
    sandbox_enter(sandbox);
    bool equal = left->count == right->count;
    for (size_t i = 0; equal && i < left->count; i++) {
        const struct value *other = table_find(sandbox, right, left->entries[i].key);
        equal = other && value_equals(sandbox, left->entries[i].value, *other);
    }
    sandbox_leave(sandbox);
    return equal;
}

bool value_equals(struct sandbox *sandbox, struct value left, struct value right) {
    sandbox_spend(sandbox, 1);
    if (value_is_number(left) && value_is_number(right)) {
        return value_compare(sandbox, left, right) == 0;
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
               string_compare(sandbox, left.string, right.string) == 0;
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_RANGE:
        return left.list.count == right.list.count &&
               count_equal_items(sandbox, left.list, right.list) == left.list.count;
    case VALUE_DICT:
        return tables_equal(sandbox, left.table, right.table);
    case VALUE_NAMESPACE:
        return left.table == right.table;
    default:
        value_refuse(sandbox, left, "plain data to compare");
    }
}

double value_compare(struct sandbox *sandbox, struct value left, struct value right) {
    sandbox_spend(sandbox, 1);
    if (value_is_whole(left) && value_is_whole(right)) {
        return (left.integer > right.integer) - (left.integer < right.integer);
    }
    if (value_is_number(left)) {
        double first = value_as_real(sandbox, left);
        double second = value_as_real(sandbox, right);
        return first == second ? 0 : first - second;
    }
    if (left.kind != VALUE_STRING && left.kind != VALUE_LIST && left.kind != VALUE_TUPLE) {
        value_refuse(sandbox, left, "a value that has an order");
    }
    if (right.kind != left.kind) {
        value_refuse(sandbox, right, "two values of one type to compare");
    }
    if (left.kind == VALUE_STRING) {
        return string_compare(sandbox, left.string, right.string);
    }
    size_t at = count_equal_items(sandbox, left.list, right.list);
    if (at == left.list.count || at == right.list.count) {
        return (double)left.list.count - (double)right.list.count;
    }
    sandbox_enter(sandbox);
    double order = value_compare(sandbox, left.list.items[at], right.list.items[at]);
    sandbox_leave(sandbox);
    return order;
}

struct list value_items(struct sandbox *sandbox, struct value value) {
    struct list items = {0};
    if (value_has_list(value)) {
        items = value.list;
    } else if (value.kind == VALUE_GENERATOR) {
        items = *value.unread;
        *value.unread = (struct list){0};
    } else if (value.kind == VALUE_DICT) {
        for (size_t i = 0; i < value.table->count; i++) {
            list_append(sandbox, &items, value.table->entries[i].key);
        }
    } else if (value.kind == VALUE_STRING) {
        for (size_t start = 0, end = 0; start < value.string.length; start = end) {
            string_next(value.string, &end);
            list_append(sandbox, &items, value_string(string_slice(value.string, start, end)));
        }
    } else if (value.kind != VALUE_UNDEFINED) {
        value_refuse(sandbox, value, "something to loop over");
    }
    return items;
}

size_t value_length(struct sandbox *sandbox, struct value value) {
    switch (value.kind) {
    case VALUE_UNDEFINED:
        return 0;
    case VALUE_STRING:
        return string_count_characters(sandbox, value.string);
    case VALUE_DICT:
        return value.table->count;
    default:
        if (!value_has_list(value)) {
            value_refuse(sandbox, value, "something with a length");
        }
        return value.list.count;
    }
}
