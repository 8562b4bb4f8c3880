/* Jinja's tests, as in `x is defined`. */
#include "template/builtin.h"
#include "template/operators.h"

#define KIND(name) (1 << VALUE_##name)

enum {
    SEQUENCES = KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT),
};

static struct value is_of_kind(const struct call *call) {
    enum value_kind kind = value_is_wide_integer(call->subject) ? VALUE_INTEGER : call->subject.kind;
    return value_boolean(call->variant & (1 << kind));
}

static struct value is_boolean(const struct call *call) {
    return value_boolean(call->subject.kind == VALUE_BOOLEAN && call->subject.integer == call->variant);
}

static struct value has_remainder(const struct call *call) {
    struct value divisor = call->given[0] ? *call->given[0] : value_integer(2);
    struct value remainder = operate(call->sandbox, OPERATION_MODULO, call->subject, divisor);
    return value_boolean(value_equals(call->sandbox, remainder, value_integer(call->variant)));
}

static struct value is_same(const struct call *call) {
    struct value other = *call->given[0];
    if (other.kind != VALUE_NONE && other.kind != VALUE_BOOLEAN) {
        value_refuse(call->sandbox, other, "true, false or none after 'sameas'");
    }
    return value_boolean(call->subject.kind == other.kind &&
                         value_equals(call->sandbox, call->subject, other));
}

static struct value compare(const struct call *call) {
    return operate(call->sandbox, call->variant, call->subject, *call->given[0]);
}

#define COMPARISON(name, operation)                                                                          \
    { name, compare, {"other"}, .required = 1, .variant = OPERATION_##operation }

static const struct builtin tests[] = {
    {"defined", is_of_kind, .variant = ~KIND(UNDEFINED)},
    {"undefined", is_of_kind, .variant = KIND(UNDEFINED)},
    {"none", is_of_kind, .variant = KIND(NONE)},
    {"boolean", is_of_kind, .variant = KIND(BOOLEAN)},
    {"integer", is_of_kind, .variant = KIND(INTEGER)},
    {"float", is_of_kind, .variant = KIND(FLOAT)},
    {"number", is_of_kind, .variant = KIND(BOOLEAN) | KIND(INTEGER) | KIND(FLOAT)},
    {"string", is_of_kind, .variant = KIND(STRING)},
    {"mapping", is_of_kind, .variant = KIND(DICT)},
    {"sequence", is_of_kind, .variant = SEQUENCES},
    {"iterable", is_of_kind, .variant = SEQUENCES | KIND(VIEW) | KIND(GENERATOR) | KIND(LOOP)},
    {"callable", is_of_kind, .variant = KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(FUNCTION)},
    {"true", is_boolean, .variant = true},
    {"false", is_boolean, .variant = false},
    {"odd", has_remainder, .variant = 1},
    {"even", has_remainder, .variant = 0},
    {"divisibleby", has_remainder, {"num"}, .required = 1, .variant = 0},
    {"sameas", is_same, {"other"}, .required = 1},
    COMPARISON("in", IN),
    COMPARISON("==", EQUAL),
    COMPARISON("eq", EQUAL),
    COMPARISON("equalto", EQUAL),
    COMPARISON("!=", NOT_EQUAL),
    COMPARISON("ne", NOT_EQUAL),
    COMPARISON("<", LESS),
    COMPARISON("lt", LESS),
    COMPARISON("lessthan", LESS),
    COMPARISON("<=", LESS_OR_EQUAL),
    COMPARISON("le", LESS_OR_EQUAL),
    COMPARISON(">", GREATER),
    COMPARISON("gt", GREATER),
    COMPARISON("greaterthan", GREATER),
    COMPARISON(">=", GREATER_OR_EQUAL),
    COMPARISON("ge", GREATER_OR_EQUAL),
};

const struct builtin_table TESTS = {"test", tests, COUNT_OF(tests)};
