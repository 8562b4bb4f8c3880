#include "template/operators.h"

#include <math.h>

#include "template/builtin.h"
#include "template/format.h"
#include "template/interpreter.h"
#include "template/print.h"

static bool contains(struct sandbox *sandbox, struct value container, struct value wanted) {
    if (container.kind == VALUE_STRING) {
        return string_find(sandbox, container.string, value_as_string(sandbox, wanted), 0) !=
               STRING_NOT_FOUND;
    }
    if (container.kind == VALUE_DICT) {
        return table_find(sandbox, container.table, wanted);
    }
    struct list items = value_items(sandbox, container);
    for (size_t i = 0; i < items.count; i++) {
        if (value_equals(sandbox, items.items[i], wanted)) {
            if (container.kind == VALUE_GENERATOR) {
                *container.unread = (struct list){.items = items.items + i + 1, .count = items.count - i - 1};
            }
            return true;
        }
    }
    return false;
}

static bool holds(struct sandbox *sandbox, enum operation operation, struct value left, struct value right) {
    switch (operation) {
    case OPERATION_EQUAL:
        return value_equals(sandbox, left, right);
    case OPERATION_NOT_EQUAL:
        return !value_equals(sandbox, left, right);
    case OPERATION_LESS:
        return value_compare(sandbox, left, right) < 0;
    case OPERATION_LESS_OR_EQUAL:
        return value_compare(sandbox, left, right) <= 0;
    case OPERATION_GREATER:
        return value_compare(sandbox, left, right) > 0;
    case OPERATION_GREATER_OR_EQUAL:
        return value_compare(sandbox, left, right) >= 0;
    default:
        return contains(sandbox, right, left) == (operation == OPERATION_IN);
    }
}

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result) {
    *result = 1;
    for (; exponent > 0; exponent /= 2) {
        if (exponent % 2 == 1 && __builtin_mul_overflow(*result, base, result)) {
            return true;
        }
        if (exponent > 1 && __builtin_mul_overflow(base, base, &base)) {
            return true;
        }
    }
    return false;
}

/* Python rounds a quotient down, so a remainder has the sign of the divisor. */
static bool integers_overflow(enum operation operation, int64_t left, int64_t right, int64_t *result) {
    switch (operation) {
    case OPERATION_ADD:
        return __builtin_add_overflow(left, right, result);
    case OPERATION_SUBTRACT:
        return __builtin_sub_overflow(left, right, result);
    case OPERATION_MULTIPLY:
        return __builtin_mul_overflow(left, right, result);
    case OPERATION_POWER:
        return power_overflows(left, right, result);
    default:
        if (left == INT64_MIN && right == -1) {
            return true;
        }
        bool rounded_up = left % right != 0 && (left < 0) != (right < 0);
        *result =
            operation == OPERATION_MODULO ? left % right + rounded_up * right : left / right - rounded_up;
        return false;
    }
}

static double calculate_reals(enum operation operation, double left, double right) {
    switch (operation) {
    case OPERATION_ADD:
        return left + right;
    case OPERATION_SUBTRACT:
        return left - right;
    case OPERATION_MULTIPLY:
        return left * right;
    case OPERATION_DIVIDE:
        return left / right;
    case OPERATION_POWER:
        return pow(left, right);
    default:
        break;
    }
    double remainder = fmod(left, right);
    if (remainder != 0 && (remainder < 0) != (right < 0)) {
        remainder += right;
    }
    return operation == OPERATION_MODULO ? copysign(remainder, right) : round((left - remainder) / right);
}

static bool is_integer(struct value value) {
    return value_is_whole(value) || value_is_wide_integer(value);
}

static struct value calculate(struct sandbox *sandbox, enum operation operation, struct value left,
                              struct value right) {
    double first = value_as_real(sandbox, left);
    double second = value_as_real(sandbox, right);
    bool divides = operation >= OPERATION_DIVIDE && operation <= OPERATION_MODULO;
    bool inverts = operation == OPERATION_POWER && second < 0;
    if ((divides && second == 0) || (inverts && first == 0)) {
        sandbox_fail(sandbox, "division by zero");
    }
    if (operation == OPERATION_POWER && first < 0 && second != floor(second)) {
        sandbox_fail(sandbox, "complex numbers are not supported");
    }
    struct value result = value_integer(0);
    bool is_wide = value_is_wide_integer(left) || value_is_wide_integer(right);
    if (!is_integer(left) || !is_integer(right) || operation == OPERATION_DIVIDE || inverts) {
        result = value_float(calculate_reals(operation, first, second));
    } else if (is_wide || integers_overflow(operation, left.integer, right.integer, &result.integer)) {
        sandbox_fail(sandbox, "integers of more than 64 bits are not supported");
    }
    result.from_user = left.from_user || right.from_user;
    return result;
}

static bool is_sequence(struct value value) {
    return value.kind == VALUE_STRING || value.kind == VALUE_LIST || value.kind == VALUE_TUPLE;
}

static struct value concatenate(struct sandbox *sandbox, struct value left, struct value right) {
    if (right.kind != left.kind) {
        value_refuse(sandbox, right,
                     left.kind == VALUE_STRING ? "a string to add" : "a sequence of the same type");
    }
    if (left.kind != VALUE_STRING) {
        for (size_t i = 0; i < right.list.count; i++) {
            list_append(sandbox, &left.list, right.list.items[i]);
        }
        return left;
    }
    if (left.is_markup || right.is_markup) {
        left = print_escaped(sandbox, left);
        right = print_escaped(sandbox, right);
    }
    string_append(sandbox, &left.string, right.string);
    return left;
}

static struct value repeat(struct sandbox *sandbox, struct value sequence, int64_t times) {
    if (sequence.kind == VALUE_STRING) {
        sequence.string = string_repeat(sandbox, sequence.string, times);
        return sequence;
    }
    struct value result = value_list(sequence.kind, (struct list){0});
    for (int64_t i = 0; i < times && sequence.list.count > 0; i++) {
        result = concatenate(sandbox, result, sequence);
    }
    return result;
}

struct value operate(struct sandbox *sandbox, enum operation operation, struct value left,
                     struct value right) {
    if (operation <= OPERATION_NOT_IN) {
        return value_boolean(holds(sandbox, operation, left, right));
    }
    if (operation == OPERATION_JOIN) {
        return concatenate(sandbox, value_string(print_plain(sandbox, left)),
                           value_string(print_plain(sandbox, right)));
    }
    if (operation == OPERATION_ADD && is_sequence(left)) {
        return concatenate(sandbox, left, right);
    }
    if (operation == OPERATION_MULTIPLY && is_sequence(left)) {
        return repeat(sandbox, left, value_as_integer(sandbox, right));
    }
    if (operation == OPERATION_MULTIPLY && is_sequence(right)) {
        return repeat(sandbox, right, value_as_integer(sandbox, left));
    }
    if (operation == OPERATION_MODULO && left.kind == VALUE_STRING) {
        struct list values = right.kind == VALUE_TUPLE ? right.list : (struct list){&right, 1};
        return value_string(format_percent(sandbox, value_as_string(sandbox, left), values));
    }
    return calculate(sandbox, operation, left, right);
}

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
