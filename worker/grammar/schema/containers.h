/* Arrays and objects. Each is a state machine over its elements, which list.c turns into rules. */
#pragma once

#include "grammar/schema/notation.h"

/* A place in an array or an object. */
struct list_state {
    int32_t index;
    int32_t count;
    uint64_t marks;
};

struct list;

/* Elements between brackets, with commas. `expand` is called once for each state that can be reached. It adds
 * that state's edges, and returns whether the list may close. */
typedef bool list_expander(struct list *list, void *context, struct list_state state);
int32_t schema_list(struct schema_compiler *compiler, const int32_t brackets[2], list_expander *expand,
                    void *context, struct list_state start);

/* `element` is EMPTY_TEXT to go on without one; then every edge of the list must raise the index by one. */
void list_add(struct list *list, int32_t element, struct list_state next);

/* All the remaining elements are alike, and there is at least one. */
void list_add_rest(struct list *list, int32_t element, struct count_range count);

/* Whether an array that "enum" or "const" lists meets the terms' uniqueItems, or its negation. */
bool schema_uniqueness_fits(struct schema_compiler *compiler, struct terms terms, json_t *array);
int32_t schema_array(struct schema_compiler *compiler, struct terms terms, const struct summary *summary);

int32_t schema_object(struct schema_compiler *compiler, struct terms terms, const struct summary *summary);
