/* What each of pickle's opcodes does; for pickle.c only. */
#pragma once

#include "model/files/pickle.h"

enum {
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
