/* Python's operators, and Jinja's attribute, item and slice access. */
#pragma once

#include "template/value.h"

enum operation {
    OPERATION_EQUAL,
    OPERATION_NOT_EQUAL,
    OPERATION_LESS,
    OPERATION_LESS_OR_EQUAL,
    OPERATION_GREATER,
    OPERATION_GREATER_OR_EQUAL,
    OPERATION_IN,
    OPERATION_NOT_IN,
    OPERATION_ADD,
    OPERATION_SUBTRACT,
    OPERATION_JOIN, /* ~ */
    OPERATION_MULTIPLY,
    OPERATION_DIVIDE,
    OPERATION_FLOOR_DIVIDE,
    OPERATION_MODULO,
    OPERATION_POWER,
};

struct value operate(struct sandbox *sandbox, enum operation operation, struct value left,
                     struct value right);

/* `subject.name` tries attributes, such as methods, before items; `subject[key]` tries items first. */
struct value access_attribute(struct sandbox *sandbox, struct value subject, struct value name);
struct value access_item(struct sandbox *sandbox, struct value subject, struct value key);

/* Each bound is an integer or none. */
struct value access_slice(struct sandbox *sandbox, struct value subject, struct value start,
                          struct value stop, struct value step);
