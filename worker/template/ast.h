/* A parsed template's AST. It lives in the sandbox that parsed it, and rendering never changes it. */
#pragma once

#include "template/operators.h"

/* Each kind names the fields of `struct node` that it uses. Those in brackets may be NULL. */
enum node_kind {
    NODE_LITERAL,   /* value */
    NODE_NAME,      /* value */
    NODE_LIST,      /* items */
    NODE_TUPLE,     /* items */
    NODE_DICT,      /* items: key, value, key, value... */
    NODE_ATTRIBUTE, /* subject.value */
    NODE_ITEM,      /* subject[operand] */
    NODE_SLICE,     /* subject[items]: start, stop, step */
    NODE_CALL,      /* subject(items) */
    NODE_FILTER,    /* subject | value(items), with [builtin] */
    NODE_TEST,      /* subject is value(items), with [builtin] */
    NODE_KEYWORD,   /* value=[operand]: an argument or a parameter */
    NODE_SPREAD,    /* **subject: a dict of arguments */
    NODE_NOT,       /* not subject */
    NODE_AND,       /* subject and operand */
    NODE_OR,        /* subject or operand */
    NODE_SIGN,      /* operation subject */
    NODE_BINARY,    /* subject operation operand */
    NODE_COMPARE,   /* subject, then items that each have an operation and an operand */
    NODE_CHOICE,    /* subject if condition else [otherwise] */
    NODE_CAPTURE,   /* the text that [body] prints */

    NODE_PRINT, /* subject */
    NODE_IF,    /* if condition: [body], else [otherwise] */
    NODE_FOR,   /* for target in subject if [condition]: [body], else [otherwise] */
    NODE_SET,   /* set target = subject */
    NODE_MACRO, /* macro value(items): [body] */
    NODE_BREAK,
    NODE_CONTINUE,
};

struct node {
    enum node_kind kind;
    int line;
    enum operation operation;
    struct value value; /* a constant, or a name as a string */
    const struct builtin *builtin;
    struct node *subject;
    struct node *operand;
    struct node *target;
    struct node *condition;
    struct node *items; /* these three are chains */
    struct node *body;
    struct node *otherwise;
    struct node *next;
};

/* Returns a NODE_CAPTURE. */
const struct node *ast_parse(struct sandbox *sandbox, const char *source, size_t length);

/* The last step of parsing. */
void ast_declare_names(struct sandbox *sandbox, struct node *root);
