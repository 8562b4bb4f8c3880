/* Reads a call that is a JSON object, byte by byte. */
#pragma once

#include "answer/call_forms.h"

/* How far some JSON has come. Zeroed at first. */
struct nesting {
    int depth;
    bool in_string;
    bool escaped;
};

void nesting_add(struct nesting *nesting, char byte);

/* Whether the byte would begin a marker, and so shows that the JSON was left unfinished. */
bool nesting_is_left(const struct nesting *nesting, char byte);

enum member_kind {
    MEMBER_UNREAD, /* its key has not ended */
    MEMBER_NAME,
    MEMBER_ARGUMENTS,
    MEMBER_OTHER,
};

/* `{"name": NAME, "arguments": ARGUMENTS}`, with its members in any order. Zeroed but for the first two. */
struct call_object {
    const struct call_members *members;
    bool known_keys_only; /* so that an answer which is other JSON is soon told from a call */
    struct nesting nesting;
    enum member_kind member;
    struct buffer piece; /* the key or the value that is being read */
    struct buffer name;
    struct buffer arguments; /* unless they were left to the caller */
};

enum object_step {
    OBJECT_GOES_ON,
    OBJECT_AT_ARGUMENTS, /* the name is known, and the byte begins the arguments: the caller reads those */
    OBJECT_ENDED,
    OBJECT_MALFORMED,
};

enum object_step call_object_add(struct call_object *object, char byte);

/* Leaves it zeroed. */
void call_object_free(struct call_object *object);
