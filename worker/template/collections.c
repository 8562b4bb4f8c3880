/* The lists and tables of value.h. */
#include <string.h>

#include "template/value.h"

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
