/* Expressions, from those that bind most tightly to those that bind least. */
#include "template/builtin.h"
#include "template/parser.h"

static struct node *literal(struct parser *parser, struct value value) {
    struct node *node = parser_node(parser, NODE_LITERAL, NULL);
    node->value = value;
    if (value.kind == VALUE_STRING) {
        /* Threads share the tree, so none may grow its strings in place. */
        node->value.string.store = NULL;
    }
    return node;
}

static bool at_string(const struct parser *parser) {
    return parser->token.kind == TOKEN_LITERAL && parser->token.value.kind == VALUE_STRING;
}

static struct node *parse_literal(struct parser *parser) {
    struct value value = parser->token.value;
    parser_advance(parser);
    while (value.kind == VALUE_STRING && at_string(parser)) {
        string_append(parser->sandbox, &value.string, parser->token.value.string);
        parser_advance(parser);
    }
    return literal(parser, value);
}

static struct node *parse_name(struct parser *parser) {
    static const struct {
        const char *name;
        const char *python_name;
        struct value value;
    } constants[] = {
        {"true", "True", {.kind = VALUE_BOOLEAN, .integer = 1}},
        {"false", "False", {.kind = VALUE_BOOLEAN}},
        {"none", "None", {.kind = VALUE_NONE}},
    };
    for (size_t i = 0; i < COUNT_OF(constants); i++) {
        if (parser_accept(parser, constants[i].name) || parser_accept(parser, constants[i].python_name)) {
            return literal(parser, constants[i].value);
        }
    }
    struct node *node = parser_node(parser, NODE_NAME, NULL);
    node->value = parser_expect_name(parser);
    return node;
}

static struct node *parse_collection(struct parser *parser, enum node_kind kind, const char *closing) {
    struct node *node = parser_node(parser, kind, NULL);
    struct node **end = &node->items;
    while (parser_next_item(parser, !node->items, closing)) {
        end = parser_link(end, parse_expression(parser));
        if (kind == NODE_DICT) {
            parser_expect(parser, ":");
            end = parser_link(end, parse_expression(parser));
        }
    }
    return node;
}

static struct node *parse_primary(struct parser *parser) {
    if (parser->token.kind == TOKEN_LITERAL) {
        return parse_literal(parser);
    }
    if (parser->token.kind == TOKEN_NAME) {
        return parse_name(parser);
    }
    if (parser_accept(parser, "[")) {
        return parse_collection(parser, NODE_LIST, "]");
    }
    if (parser_accept(parser, "{")) {
        return parse_collection(parser, NODE_DICT, "}");
    }
    if (!parser_accept(parser, "(")) {
        parser_refuse(parser, "an expression");
    }
    struct node *node = parser_at(parser, ")") ? parser_node(parser, NODE_TUPLE, NULL)
                                               : parse_tuple(parser, parse_expression);
    parser_expect(parser, ")");
    return node;
}

/* Starts after the opening bracket. */
static struct node *parse_arguments(struct parser *parser, struct node *call) {
    struct node **end = &call->items;
    while (parser_next_item(parser, !call->items, ")")) {
        if (parser->token.kind == TOKEN_NAME && parser_second_is(parser, "=")) {
            struct node *keyword = parser_node(parser, NODE_KEYWORD, NULL);
            keyword->value = parser_expect_name(parser);
            parser_advance(parser);
            keyword->operand = parse_expression(parser);
            end = parser_link(end, keyword);
        } else if (parser_accept(parser, "**")) {
            end = parser_link(end, parser_node(parser, NODE_SPREAD, parse_expression(parser)));
        } else {
            end = parser_link(end, parse_expression(parser));
        }
    }
    return call;
}

static struct node *parse_bound(struct parser *parser) {
    bool is_left_out = parser_at(parser, ":") || parser_at(parser, "]");
    return is_left_out ? literal(parser, value_none()) : parse_expression(parser);
}

static struct node *parse_subscript(struct parser *parser, struct node *subject) {
    struct node *node = parser_node(parser, NODE_ITEM, subject);
    struct node *first = parser_at(parser, ":") ? parse_bound(parser) : parse_expression(parser);
    if (parser_accept(parser, ":")) {
        node->kind = NODE_SLICE;
        node->items = first;
        first->next = parse_bound(parser);
        first->next->next = parser_accept(parser, ":") ? parse_bound(parser) : literal(parser, value_none());
    } else {
        node->operand = first;
    }
    parser_expect(parser, "]");
    return node;
}

static struct node *parse_attribute(struct parser *parser, struct node *subject) {
    struct node *node = parser_node(parser, NODE_ATTRIBUTE, subject);
    if (parser->token.kind == TOKEN_LITERAL && parser->token.value.kind == VALUE_INTEGER) {
        node->kind = NODE_ITEM;
        node->operand = parse_literal(parser);
    } else {
        node->value = parser_expect_name(parser);
    }
    return node;
}

static struct node *parse_postfix(struct parser *parser) {
    struct node *node = parse_primary(parser);
    while (true) {
        if (parser_accept(parser, ".")) {
            node = parse_attribute(parser, node);
        } else if (parser_accept(parser, "[")) {
            node = parse_subscript(parser, node);
        } else if (parser_accept(parser, "(")) {
            node = parse_arguments(parser, parser_node(parser, NODE_CALL, node));
        } else {
            return node;
        }
    }
}

static struct node *parse_builtin_name(struct parser *parser, enum node_kind kind, struct node *subject) {
    struct node *node = parser_node(parser, kind, subject);
    node->value = parser_expect_name(parser);
    const struct builtin_table *table = kind == NODE_FILTER ? &FILTERS : &TESTS;
    node->builtin = parser->in_branch ? builtin_find(table, node->value.string)
                                      : builtin_require(parser->sandbox, table, node->value.string);
    return node;
}

struct node *parse_filter(struct parser *parser, struct node *subject) {
    struct node *node = parse_builtin_name(parser, NODE_FILTER, subject);
    return parser_accept(parser, "(") ? parse_arguments(parser, node) : node;
}

static bool at_bare_argument(const struct parser *parser) {
    if (parser->token.kind == TOKEN_NAME) {
        return !parser_at(parser, "else") && !parser_at(parser, "or") && !parser_at(parser, "and");
    }
    return parser->token.kind == TOKEN_LITERAL || parser_at(parser, "[") || parser_at(parser, "{");
}

static struct node *parse_test(struct parser *parser, struct node *subject) {
    bool is_negated = parser_accept(parser, "not");
    struct node *node = parse_builtin_name(parser, NODE_TEST, subject);
    if (parser_accept(parser, "(")) {
        parse_arguments(parser, node);
    } else if (at_bare_argument(parser)) {
        node->items = parse_postfix(parser);
    }
    return is_negated ? parser_node(parser, NODE_NOT, node) : node;
}

static struct node *parse_nested(struct parser *parser, parser_rule *rule) {
    sandbox_enter(parser->sandbox);
    struct node *node = rule(parser);
    sandbox_leave(parser->sandbox);
    return node;
}

static struct node *parse_signed(struct parser *parser) {
    bool is_minus = parser_accept(parser, "-");
    if (!is_minus && !parser_accept(parser, "+")) {
        return parse_postfix(parser);
    }
    struct node *node = parser_node(parser, NODE_SIGN, parse_nested(parser, parse_signed));
    node->operation = is_minus ? OPERATION_SUBTRACT : OPERATION_ADD;
    return node;
}

static struct node *parse_filtered(struct parser *parser) {
    struct node *node = parse_nested(parser, parse_signed);
    while (true) {
        if (parser_accept(parser, "|")) {
            node = parse_filter(parser, node);
        } else if (parser_accept(parser, "is")) {
            node = parse_test(parser, node);
        } else {
            return node;
        }
    }
}

enum precedence {
    PRECEDENCE_COMPARISON,
    PRECEDENCE_SUM,
    PRECEDENCE_JOIN,
    PRECEDENCE_PRODUCT,
    PRECEDENCE_POWER,
};

/* Reads an operator of this precedence, if there is one, into a new node. */
static struct node *accept_operator(struct parser *parser, enum precedence precedence) {
    static const struct {
        const char *spelling;
        enum precedence precedence;
    } operators[] = {
        [OPERATION_EQUAL] = {"==", PRECEDENCE_COMPARISON},
        [OPERATION_NOT_EQUAL] = {"!=", PRECEDENCE_COMPARISON},
        [OPERATION_LESS] = {"<", PRECEDENCE_COMPARISON},
        [OPERATION_LESS_OR_EQUAL] = {"<=", PRECEDENCE_COMPARISON},
        [OPERATION_GREATER] = {">", PRECEDENCE_COMPARISON},
        [OPERATION_GREATER_OR_EQUAL] = {">=", PRECEDENCE_COMPARISON},
        [OPERATION_IN] = {"in", PRECEDENCE_COMPARISON},
        [OPERATION_NOT_IN] = {"not", PRECEDENCE_COMPARISON},
        [OPERATION_ADD] = {"+", PRECEDENCE_SUM},
        [OPERATION_SUBTRACT] = {"-", PRECEDENCE_SUM},
        [OPERATION_JOIN] = {"~", PRECEDENCE_JOIN},
        [OPERATION_MULTIPLY] = {"*", PRECEDENCE_PRODUCT},
        [OPERATION_DIVIDE] = {"/", PRECEDENCE_PRODUCT},
        [OPERATION_FLOOR_DIVIDE] = {"//", PRECEDENCE_PRODUCT},
        [OPERATION_MODULO] = {"%", PRECEDENCE_PRODUCT},
        [OPERATION_POWER] = {"**", PRECEDENCE_POWER},
    };
    for (enum operation operation = 0; operation < COUNT_OF(operators); operation++) {
        if (operators[operation].precedence == precedence &&
            parser_accept(parser, operators[operation].spelling)) {
            if (operation == OPERATION_NOT_IN) {
                parser_expect(parser, "in");
            }
            struct node *node = parser_node(parser, NODE_BINARY, NULL);
            node->operation = operation;
            return node;
        }
    }
    return NULL;
}

static struct node *parse_binary(struct parser *parser, enum precedence precedence) {
    if (precedence > PRECEDENCE_POWER) {
        return parse_filtered(parser);
    }
    struct node *left = parse_binary(parser, precedence + 1);
    for (struct node *node; (node = accept_operator(parser, precedence)); left = node) {
        node->subject = left;
        node->operand = parse_binary(parser, precedence + 1);
    }
    return left;
}

static struct node *parse_not(struct parser *parser) {
    if (parser_accept(parser, "not")) {
        return parser_node(parser, NODE_NOT, parse_nested(parser, parse_not));
    }
    struct node *chain = parser_node(parser, NODE_COMPARE, parse_binary(parser, PRECEDENCE_SUM));
    struct node **end = &chain->items;
    for (struct node *link; (link = accept_operator(parser, PRECEDENCE_COMPARISON));) {
        link->operand = parse_binary(parser, PRECEDENCE_SUM);
        end = parser_link(end, link);
    }
    return chain->items ? chain : chain->subject;
}

static struct node *parse_logic(struct parser *parser, const char *word, enum node_kind kind,
                                parser_rule *operand) {
    struct node *node = operand(parser);
    while (parser_accept(parser, word)) {
        node = parser_node(parser, kind, node);
        node->operand = operand(parser);
    }
    return node;
}

static struct node *parse_and(struct parser *parser) {
    return parse_logic(parser, "and", NODE_AND, parse_not);
}

struct node *parse_or(struct parser *parser) {
    return parse_logic(parser, "or", NODE_OR, parse_and);
}

struct node *parse_expression(struct parser *parser) {
    struct node *node = parse_or(parser);
    while (parser_accept(parser, "if")) {
        node = parser_node(parser, NODE_CHOICE, node);
        node->condition = parse_or(parser);
        if (parser_accept(parser, "else")) {
            node->otherwise = parse_nested(parser, parse_expression);
        }
    }
    return node;
}

struct node *parse_tuple(struct parser *parser, parser_rule *element) {
    struct node *first = element(parser);
    if (!parser_at(parser, ",")) {
        return first;
    }
    struct node *tuple = parser_node(parser, NODE_TUPLE, NULL);
    struct node **end = parser_link(&tuple->items, first);
    while (parser_accept(parser, ",") && !parser_at(parser, ")") && !parser_at(parser, "}}") &&
           !parser_at(parser, "%}")) {
        end = parser_link(end, element(parser));
    }
    return tuple;
}
