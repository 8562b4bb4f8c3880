#include "model/files/pickle.h"

#include "base/memory.h"
#include "model/files/stored_tensor.h"

enum {
    MAX_OPCODES = 1 << 21, /* a tensor takes about 30 */
    MAX_NAME_PART = 100,
    OPCODE_STOP = '.',
    TO_MARK = -1,
};

enum opcode_action {
    REFUSE,
    SKIP,
    PUSH_MARK,
    PUSH_VALUE,
    PUSH_SIGNED, /* the argument is its size */
    PUSH_TEXT,   /* likewise */
    GATHER,      /* `count` values of the stack into a new one */
    EXTEND,      /* with `count` values, the one under them */
    NAME_FROM_LINES,
    NAME_FROM_STACK,
    RECORD_CALL,
    DROP_ATTRIBUTES,
    REMEMBER,
    RECALL,
};

static const struct opcode {
    const char *name;
    enum opcode_action action;
    int argument_bytes; /* that follow the opcode */
    int count;          /* stands in for the argument where there is none */
    enum pickle_kind kind;
} OPCODES[UINT8_MAX + 1] = {
    [0x80] = {"PROTO", SKIP, 1},
    [0x95] = {"FRAME", SKIP, 8},
    ['('] = {"MARK", PUSH_MARK},
    ['N'] = {"NONE", PUSH_VALUE, .kind = PICKLE_NONE},
    [0x88] = {"NEWTRUE", PUSH_VALUE, .count = 1, .kind = PICKLE_INTEGER},
    [0x89] = {"NEWFALSE", PUSH_VALUE, .kind = PICKLE_INTEGER},
    ['K'] = {"BININT1", PUSH_VALUE, 1, .kind = PICKLE_INTEGER},
    ['M'] = {"BININT2", PUSH_VALUE, 2, .kind = PICKLE_INTEGER},
    ['G'] = {"BINFLOAT", PUSH_VALUE, 8, .kind = PICKLE_OTHER},
    ['J'] = {"BININT", PUSH_SIGNED, .count = 4},
    [0x8a] = {"LONG1", PUSH_SIGNED, 1},
    ['X'] = {"BINUNICODE", PUSH_TEXT, 4},
    [0x8c] = {"SHORT_BINUNICODE", PUSH_TEXT, 1},
    ['U'] = {"SHORT_BINSTRING", PUSH_TEXT, 1},
    ['}'] = {"EMPTY_DICT", GATHER, .kind = PICKLE_DICT},
    [']'] = {"EMPTY_LIST", GATHER, .kind = PICKLE_LIST},
    [')'] = {"EMPTY_TUPLE", GATHER, .kind = PICKLE_TUPLE},
    [0x85] = {"TUPLE1", GATHER, .count = 1, .kind = PICKLE_TUPLE},
    [0x86] = {"TUPLE2", GATHER, .count = 2, .kind = PICKLE_TUPLE},
    [0x87] = {"TUPLE3", GATHER, .count = 3, .kind = PICKLE_TUPLE},
    ['t'] = {"TUPLE", GATHER, .count = TO_MARK, .kind = PICKLE_TUPLE},
    ['Q'] = {"BINPERSID", GATHER, .count = 1, .kind = PICKLE_REFERENCE},
    ['a'] = {"APPEND", EXTEND, .count = 1, .kind = PICKLE_LIST},
    ['e'] = {"APPENDS", EXTEND, .count = TO_MARK, .kind = PICKLE_LIST},
    ['s'] = {"SETITEM", EXTEND, .count = 2, .kind = PICKLE_DICT},
    ['u'] = {"SETITEMS", EXTEND, .count = TO_MARK, .kind = PICKLE_DICT},
    ['c'] = {"GLOBAL", NAME_FROM_LINES},
    [0x93] = {"STACK_GLOBAL", NAME_FROM_STACK},
    ['R'] = {"REDUCE", RECORD_CALL},
    ['b'] = {"BUILD", DROP_ATTRIBUTES},
    ['q'] = {"BINPUT", REMEMBER, 1},
    ['r'] = {"LONG_BINPUT", REMEMBER, 4},
    [0x94] = {"MEMOIZE", REMEMBER},
    ['h'] = {"BINGET", RECALL, 1},
    ['j'] = {"LONG_BINGET", RECALL, 4},
    /* Of the refused, those that make objects or hold other data: */
    ['i'] = {"INST"},
    ['o'] = {"OBJ"},
    [0x81] = {"NEWOBJ"},
    [0x92] = {"NEWOBJ_EX"},
    [0x82] = {"EXT1"},
    [0x83] = {"EXT2"},
    [0x84] = {"EXT4"},
    ['B'] = {"BINBYTES"},
    ['C'] = {"SHORT_BINBYTES"},
    [0x8f] = {"EMPTY_SET"},
    [0x91] = {"FROZENSET"},
};

#define SAVE_AGAIN "; save the model with save_pretrained"

static const char ORDERED_DICT[] = "collections.OrderedDict";

struct machine {
    struct pickle *pickle;
    struct cursor *input;
    bool (*is_known)(const char *name);
    struct pickle_values stack; /* NULL is a mark */
    struct pickle_values memo;
    struct error *error;
};

static bool fail_damaged(const struct machine *machine) {
    return error_set(machine->error, ERROR_SETUP, "its pickle is damaged" FETCH_AGAIN);
}

static void append(struct pickle_values *values, struct pickle_value *value) {
    /* NOLINTNEXTLINE(bugprone-sizeof-expression): the items are pointers */
    values->at = memory_grow(values->at, &values->capacity, values->count + 1, sizeof *values->at);
    values->at[values->count++] = value;
}

static struct pickle_value *push_new(struct machine *machine, enum pickle_kind kind) {
    struct pickle_value *value = memory_new(1, sizeof *value);
    value->kind = kind;
    append(&machine->pickle->all, value);
    append(&machine->stack, value);
    return value;
}

/* NULL for a mark, or past the bottom. */
static struct pickle_value *peek(const struct machine *machine, size_t depth) {
    return depth < machine->stack.count ? machine->stack.at[machine->stack.count - 1 - depth] : NULL;
}

static bool is_at(const struct machine *machine, size_t depth, enum pickle_kind kind) {
    return peek(machine, depth) && peek(machine, depth)->kind == kind;
}

/* Moves the top `count` values, or those above the mark, to the end of `out`. */
static bool pop_into(struct machine *machine, struct pickle_values *out, int count) {
    struct pickle_values *stack = &machine->stack;
    size_t taken = 0;
    while (taken != (size_t)count && peek(machine, taken)) {
        taken++;
    }
    if (count == TO_MARK ? taken == stack->count : taken != (size_t)count) {
        return fail_damaged(machine);
    }
    for (size_t i = stack->count - taken; i < stack->count; i++) {
        append(out, stack->at[i]);
    }
    stack->count -= taken + (count == TO_MARK);
    return true;
}

static bool gather(struct machine *machine, enum pickle_kind kind, int count) {
    struct pickle_values items = {0};
    bool popped = pop_into(machine, &items, count);
    push_new(machine, kind)->items = items;
    return popped;
}

static bool extend(struct machine *machine, enum pickle_kind kind, int count) {
    struct pickle_values items = {0};
    bool valid = pop_into(machine, &items, count) && is_at(machine, 0, kind) &&
                 (kind != PICKLE_DICT || items.count % 2 == 0);
    for (size_t i = 0; valid && i < items.count; i++) {
        append(&peek(machine, 0)->items, items.at[i]);
    }
    free(items.at);
    return valid || fail_damaged(machine);
}

/* Two's complement. The only longer number in a checkpoint is its magic one. */
static void push_signed(struct machine *machine, size_t size) {
    if (size > sizeof(int64_t)) {
        cursor_take(machine->input, size);
        push_new(machine, PICKLE_OTHER);
        return;
    }
    uint64_t bits = cursor_number(machine->input, size);
    uint64_t sign = size > 0 ? UINT64_C(1) << (8 * size - 1) : 0;
    push_new(machine, PICKLE_INTEGER)->integer = (int64_t)((bits ^ sign) - sign);
}

static bool push_name(struct machine *machine, struct byte_range module, struct byte_range member) {
    char *name = memory_format("%.*s.%.*s", (int)MIN(module.size, MAX_NAME_PART), module.data,
                               (int)MIN(member.size, MAX_NAME_PART), member.data);
    push_new(machine, PICKLE_NAME)->name = name;
    return strcmp(name, ORDERED_DICT) == 0 || machine->is_known(name) ||
           error_set(machine->error, ERROR_SETUP,
                     "its pickle names %s, which plain weights do not need, and nothing in it is run%s", name,
                     SAVE_AGAIN);
}

static struct byte_range take_line(struct cursor *input) {
    const char *end = memchr(input->rest.data, '\n', input->rest.size);
    struct byte_range line = cursor_take(input, end ? (size_t)(end - input->rest.data) : SIZE_MAX);
    cursor_take(input, 1);
    return line;
}

static bool name_from_lines(struct machine *machine) {
    struct byte_range module = take_line(machine->input);
    struct byte_range member = take_line(machine->input);
    return push_name(machine, module, member);
}

static bool name_from_stack(struct machine *machine) {
    if (!is_at(machine, 1, PICKLE_TEXT) || !is_at(machine, 0, PICKLE_TEXT)) {
        return fail_damaged(machine);
    }
    struct byte_range module = peek(machine, 1)->text;
    struct byte_range member = peek(machine, 0)->text;
    machine->stack.count -= 2;
    return push_name(machine, module, member);
}

static bool record_call(struct machine *machine) {
    if (!is_at(machine, 1, PICKLE_NAME) || !is_at(machine, 0, PICKLE_TUPLE)) {
        return fail_damaged(machine);
    }
    if (strcmp(peek(machine, 1)->name, ORDERED_DICT) != 0 || peek(machine, 0)->items.count > 0) {
        return gather(machine, PICKLE_CALL, 2);
    }
    machine->stack.count -= 2;
    push_new(machine, PICKLE_DICT);
    return true;
}

/* A state dict has one attribute, the versions of its modules. */
static bool drop_attributes(struct machine *machine) {
    if (!is_at(machine, 1, PICKLE_DICT) || !peek(machine, 0)) {
        return fail_damaged(machine);
    }
    machine->stack.count--;
    return true;
}

static bool remember(struct machine *machine, uint64_t index) {
    if (!peek(machine, 0) || index >= MAX_OPCODES) {
        return fail_damaged(machine);
    }
    while (machine->memo.count <= index) {
        append(&machine->memo, NULL);
    }
    machine->memo.at[index] = peek(machine, 0);
    return true;
}

static bool recall(struct machine *machine, uint64_t index) {
    if (machine->memo.count == 0 || index >= machine->memo.count || !machine->memo.at[index]) {
        return fail_damaged(machine);
    }
    append(&machine->stack, machine->memo.at[index]);
    return true;
}

static bool refuse(const struct machine *machine, uint8_t code) {
    return error_set(machine->error, ERROR_SETUP,
                     "its pickle has the opcode %s (0x%02x), which plain weights do not need" SAVE_AGAIN,
                     OPCODES[code].name ? OPCODES[code].name : "of no known name", code);
}

static bool step(struct machine *machine, uint8_t code) {
    const struct opcode *opcode = &OPCODES[code];
    uint64_t argument = cursor_number(machine->input, opcode->argument_bytes) + opcode->count;
    switch (opcode->action) {
    case REFUSE:
        return refuse(machine, code);
    case SKIP:
        return true;
    case PUSH_MARK:
        append(&machine->stack, NULL);
        return true;
    case PUSH_VALUE:
        push_new(machine, opcode->kind)->integer = (int64_t)argument;
        return true;
    case PUSH_SIGNED:
        push_signed(machine, argument);
        return true;
    case PUSH_TEXT:
        push_new(machine, PICKLE_TEXT)->text = cursor_take(machine->input, argument);
        return true;
    case GATHER:
        return gather(machine, opcode->kind, opcode->count);
    case EXTEND:
        return extend(machine, opcode->kind, opcode->count);
    case NAME_FROM_LINES:
        return name_from_lines(machine);
    case NAME_FROM_STACK:
        return name_from_stack(machine);
    case RECORD_CALL:
        return record_call(machine);
    case DROP_ATTRIBUTES:
        return drop_attributes(machine);
    case REMEMBER:
        return remember(machine, opcode->argument_bytes > 0 ? argument : machine->memo.count);
    case RECALL:
        return recall(machine, argument);
    }
    return false;
}

static bool run(struct machine *machine) {
    while (machine->pickle->opcode_count++ < MAX_OPCODES) {
        uint8_t code = cursor_number(machine->input, 1);
        if (code == OPCODE_STOP) {
            return (machine->stack.count == 1 && peek(machine, 0)) || fail_damaged(machine);
        }
        bool stepped = step(machine, code);
        if (machine->input->overran) {
            return error_set(machine->error, ERROR_SETUP, "it is truncated, within its pickle" FETCH_AGAIN);
        }
        if (!stepped) {
            return false;
        }
    }
    return error_set(machine->error, ERROR_SETUP, "its pickle has more than %d opcodes" SAVE_AGAIN,
                     MAX_OPCODES);
}

const struct pickle_value *pickle_read(struct pickle *pickle, struct cursor *input,
                                       bool (*is_known)(const char *name), struct error *error) {
    struct machine machine = {pickle, input, is_known, .error = error};
    const struct pickle_value *result = run(&machine) ? peek(&machine, 0) : NULL;
    free(machine.stack.at);
    free(machine.memo.at);
    return result;
}

const struct pickle_value *pickle_item(const struct pickle_value *value, size_t index,
                                       enum pickle_kind kind) {
    bool matches = value && index < value->items.count && value->items.at[index]->kind == kind;
    return matches ? value->items.at[index] : NULL;
}

void pickle_free(struct pickle *pickle) {
    for (size_t i = 0; i < pickle->all.count; i++) {
        struct pickle_value *value = pickle->all.at[i];
        free(value->name);
        free(value->items.at);
        free(value);
    }
    free(pickle->all.at);
}
