#include "template/value.h"

#include <string.h>

#include "base/wide_json.h"

enum {
    MIN_CAPACITY = 2
};

struct list_store {
    size_t used;
    size_t capacity;
    struct value items[];
};

void list_append(struct sandbox *sandbox, struct list *list, struct value item) {
    sandbox_spend(sandbox, 1);
    struct list_store *store = list->store;
    if (!store || store->used == store->capacity || list->items + list->count != store->items + store->used) {
        size_t capacity = MAX(2 * list->count, MIN_CAPACITY);
        store = sandbox_allocate(sandbox, sizeof *store + capacity * sizeof item);
        store->used = list->count;
        store->capacity = capacity;
        if (list->count > 0) {
            memcpy(store->items, list->items, list->count * sizeof item);
        }
        list->items = store->items;
        list->store = store;
    }
    store->items[store->used++] = item;
    list->count++;
}

struct list list_reverse(struct sandbox *sandbox, struct list list) {
    struct value *items = sandbox_allocate(sandbox, list.count * sizeof *items);
    for (size_t i = 0; i < list.count; i++) {
        items[i] = list.items[list.count - 1 - i];
    }
    return (struct list){.items = items, .count = list.count};
}

struct sorting {
    struct sandbox *sandbox;
    const struct value *keys;
    int direction;
    size_t *spare;
};

/* Not qsort, which holds memory that a failing comparison would leak. */
static void merge_sort(const struct sorting *sorting, size_t *order, size_t count) {
    if (count < 2) {
        return;
    }
    size_t half = count / 2;
    merge_sort(sorting, order, half);
    merge_sort(sorting, order + half, count - half);
    const struct value *keys = sorting->keys;
    for (size_t out = 0, left = 0, right = half; out < count; out++) {
        bool take_right = left == half;
        if (left < half && right < count) {
            double comparison = value_compare(sorting->sandbox, keys[order[right]], keys[order[left]]);
            take_right = comparison * sorting->direction < 0;
        }
        sorting->spare[out] = take_right ? order[right++] : order[left++];
    }
    memcpy(order, sorting->spare, count * sizeof *order);
}

struct list list_sort(struct sandbox *sandbox, struct list items, struct list keys, bool reverse) {
    size_t *order = sandbox_allocate(sandbox, 2 * items.count * sizeof *order);
    for (size_t i = 0; i < items.count; i++) {
        order[i] = i;
    }
    struct sorting sorting = {sandbox, keys.items, reverse ? -1 : 1, order + items.count};
    merge_sort(&sorting, order, items.count);
    struct list sorted = {0};
    for (size_t i = 0; i < items.count; i++) {
        list_append(sandbox, &sorted, items.items[order[i]]);
    }
    return sorted;
}

struct table *table_new(struct sandbox *sandbox) {
    return sandbox_copy(sandbox, &(struct table){0}, sizeof(struct table));
}

struct value *table_find(struct sandbox *sandbox, const struct table *table, struct value key) {
    sandbox_spend(sandbox, table->count / 8);
    for (size_t i = 0; i < table->count; i++) {
        const struct value *other = &table->entries[i].key;
        bool both_strings = key.kind == VALUE_STRING && other->kind == VALUE_STRING;
        if (both_strings && key.string.length != other->string.length) {
            continue;
        }
        if (both_strings ? string_compare(sandbox, key.string, other->string) == 0
                         : value_equals(sandbox, key, *other)) {
            return &table->entries[i].value;
        }
    }
    return NULL;
}

void table_set(struct sandbox *sandbox, struct table *table, struct value key, struct value value) {
    struct value *present = table_find(sandbox, table, key);
    if (present) {
        *present = value;
        return;
    }
    if (table->count == table->capacity) {
        table->capacity = MAX(2 * table->count, MIN_CAPACITY);
        struct entry *entries = sandbox_allocate(sandbox, table->capacity * sizeof *entries);
        if (table->count > 0) {
            memcpy(entries, table->entries, table->count * sizeof *entries);
        }
        table->entries = entries;
    }
    table->entries[table->count++] = (struct entry){key, value};
}

struct list table_pairs(struct sandbox *sandbox, const struct table *table) {
    struct list pairs = {0};
    for (size_t i = 0; i < table->count; i++) {
        struct list pair = {0};
        list_append(sandbox, &pair, table->entries[i].key);
        list_append(sandbox, &pair, table->entries[i].value);
        list_append(sandbox, &pairs, value_list(VALUE_TUPLE, pair));
    }
    return pairs;
}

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
