/* Cuts a template into tokens, applying white-space control, trim_blocks and lstrip_blocks. */
#pragma once

#include "template/value.h"

enum token_kind {
    TOKEN_END,
    TOKEN_TEXT,    /* outside tags */
    TOKEN_LITERAL, /* a string or a number */
    TOKEN_NAME,
    TOKEN_SYMBOL, /* an operator, a bracket, or one of {{ }} {% %} */
};

struct token {
    enum token_kind kind;
    struct string spelling;
    struct value value; /* of text or a literal */
    int line;
};

/* A copy reads on by itself, which is how to look ahead. */
struct lexer {
    struct sandbox *sandbox;
    struct string source; /* followed by a NUL */
    size_t at;
    int line;
    const char *tag_end; /* what closes the tag being read; NULL outside tags */
    int open_brackets;
};

/* Tokens point into a copy of the source that belongs to the sandbox. */
struct lexer lexer_start(struct sandbox *sandbox, const char *source, size_t length);
struct token lexer_next(struct lexer *lexer);
