/* The attributes, items and slices of operators.h. */
#include "template/builtin.h"
#include "template/interpreter.h"

static bool is_indexed(struct value value) {
    return value.kind == VALUE_STRING || (value_has_list(value) && value.kind != VALUE_VIEW);
}

static const struct builtin *find_method(struct value subject, struct string name) {
    static const struct builtin_table *const tables[VALUE_FUNCTION + 1] = {
        [VALUE_STRING] = &STRING_METHODS, [VALUE_LIST] = &LIST_METHODS, [VALUE_TUPLE] = &LIST_METHODS,
        [VALUE_DICT] = &DICT_METHODS,     [VALUE_LOOP] = &LOOP_METHODS,
    };
    return tables[subject.kind] ? builtin_find(tables[subject.kind], name) : NULL;
}

static bool find_attribute(struct sandbox *sandbox, struct value *out, struct value subject,
                           struct value name) {
    const struct builtin *method = find_method(subject, name.string);
    if (method) {
        *out = (struct value){.kind = VALUE_FUNCTION,
                              .function = {method, sandbox_copy(sandbox, &subject, sizeof subject)}};
        return true;
    }
    if (subject.kind == VALUE_LOOP) {
        *out = loop_attribute(sandbox, subject.loop, name.string);
        return true;
    }
    /* The sandbox hides attributes that start with an underscore. */
    if (subject.kind != VALUE_NAMESPACE || string_has_at(name.string, 0, string_of("_"))) {
        return false;
    }
    const struct value *found = table_find(sandbox, subject.table, name);
    if (found) {
        *out = *found;
    }
    return found;
}

static struct value substring(struct sandbox *sandbox, struct value subject, size_t start, size_t count) {
    struct string tail =
        string_slice(subject.string, string_offset(sandbox, subject.string, start), subject.string.length);
    subject.string = string_slice(tail, 0, string_offset(sandbox, tail, count));
    return subject;
}

static bool find_item(struct sandbox *sandbox, struct value *out, struct value subject, struct value key) {
    if (subject.kind == VALUE_UNDEFINED) {
        value_refuse(sandbox, subject, "a value");
    }
    if (subject.kind == VALUE_DICT) {
        const struct value *found = table_find(sandbox, subject.table, key);
        if (found) {
            *out = *found;
        }
        return found;
    }
    if (!is_indexed(subject) || !value_is_whole(key)) {
        return false;
    }
    int64_t length = (int64_t)value_length(sandbox, subject);
    int64_t index = key.integer < 0 ? key.integer + length : key.integer;
    if (index < 0 || index >= length) {
        return false;
    }
    *out = subject.kind == VALUE_STRING ? substring(sandbox, subject, index, 1) : subject.list.items[index];
    return true;
}

struct value access_attribute(struct sandbox *sandbox, struct value subject, struct value name) {
    struct value found = value_undefined(name.string);
    if (!find_attribute(sandbox, &found, subject, name)) {
        find_item(sandbox, &found, subject, name);
    }
    return found;
}

struct value access_item(struct sandbox *sandbox, struct value subject, struct value key) {
    bool is_name = key.kind == VALUE_STRING;
    struct value found = value_undefined(is_name ? key.string : string_of("the item"));
    if (!find_item(sandbox, &found, subject, key) && is_name) {
        find_attribute(sandbox, &found, subject, key);
    }
    return found;
}

/* Going backwards, positions go from the last item to -1, which is before the first. */
static int64_t place_bound(struct sandbox *sandbox, struct value bound, int64_t length, bool backwards,
                           bool is_start) {
    int64_t lowest = backwards ? -1 : 0;
    int64_t highest = length + lowest;
    if (bound.kind == VALUE_NONE) {
        return is_start == backwards ? highest : lowest;
    }
    int64_t index = value_as_integer(sandbox, bound);
    return index < 0 ? MAX(index + length, lowest) : MIN(index, highest);
}

static struct value pick_every(struct sandbox *sandbox, struct value subject, int64_t from, int64_t to,
                               int64_t stride) {
    struct list items = value_items(sandbox, subject);
    struct value result = {.kind = subject.kind, .is_markup = subject.is_markup, .string = {0}};
    for (int64_t i = from; stride > 0 ? i < to : i > to; i += stride) {
        if (subject.kind == VALUE_STRING) {
            string_append(sandbox, &result.string, items.items[i].string);
        } else {
            list_append(sandbox, &result.list, items.items[i]);
        }
    }
    return result;
}

struct value access_slice(struct sandbox *sandbox, struct value subject, struct value start,
                          struct value stop, struct value step) {
    if (!is_indexed(subject)) {
        value_refuse(sandbox, subject, "a string or a list to slice");
    }
    int64_t stride = step.kind == VALUE_NONE ? 1 : value_as_integer(sandbox, step);
    if (stride == 0) {
        sandbox_fail(sandbox, "a slice's step cannot be zero");
    }
    int64_t length = (int64_t)value_length(sandbox, subject);
    int64_t from = place_bound(sandbox, start, length, stride < 0, true);
    int64_t to = place_bound(sandbox, stop, length, stride < 0, false);
    if (stride != 1 || length == 0) {
        return pick_every(sandbox, subject, from, to, MIN(stride, length + 1));
    }
    to = MAX(from, to);
    if (subject.kind == VALUE_STRING) {
        return substring(sandbox, subject, from, to - from);
    }
    subject.list.items += from;
    subject.list.count = to - from;
    return subject;
}
