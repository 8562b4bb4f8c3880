/* What the parsers of statements and of expressions share. */
#pragma once

#include "template/ast.h"
#include "template/lexer.h"

struct parser {
    struct sandbox *sandbox;
    struct lexer lexer;
    struct token token; /* the next one to use */
    bool in_loop;
    bool in_branch; /* where Jinja lets an unknown filter or test pass until it is reached */
};

void parser_advance(struct parser *parser);

/* These look for a name or a symbol. */
bool parser_at(const struct parser *parser, const char *spelling);
bool parser_second_is(const struct parser *parser, const char *spelling);
bool parser_accept(struct parser *parser, const char *spelling);
void parser_expect(struct parser *parser, const char *spelling);

struct value parser_expect_name(struct parser *parser);

/* Fails with "expected WHAT, but found ...". */
void parser_refuse(struct parser *parser, const char *what) __attribute__((noreturn));

/* Moves to the next item of a bracketed list, or past `closing`, and then returns false. */
bool parser_next_item(struct parser *parser, bool is_first, const char *closing);

struct node *parser_node(struct parser *parser, enum node_kind kind, struct node *subject);

/* Adds a node at the end of a chain, and returns the new end. */
struct node **parser_link(struct node **end, struct node *node);

typedef struct node *parser_rule(struct parser *parser);

parser_rule parse_expression;

/* An expression that stops before `if`. */
parser_rule parse_or;

/* One `element`, or several with commas as a tuple. */
struct node *parse_tuple(struct parser *parser, parser_rule *element);

/* One filter's name and arguments. */
struct node *parse_filter(struct parser *parser, struct node *subject);
