/* A recursive-descent parser for Jinja, from the lexer's tokens to the AST. */
#include <stdio.h>

#include "template/ast.h"
#include "template/builtin.h"
#include "template/lexer.h"

struct parser {
    struct sandbox *sandbox;
    struct lexer lexer;
    struct token token; /* the next one to use */
    bool in_loop;
    bool in_branch; /* where Jinja lets an unknown filter or test pass until it is reached */
};

typedef struct node *parser_rule(struct parser *parser);

static parser_rule parse_expression;

static void advance(struct parser *parser) {
    parser->token = lexer_next(&parser->lexer);
    parser->sandbox->line = parser->token.line;
}

static bool token_is(const struct token *token, const char *spelling) {
    return (token->kind == TOKEN_NAME || token->kind == TOKEN_SYMBOL) && string_is(token->spelling, spelling);
}

/* These look for a name or a symbol. */
static bool is_at(const struct parser *parser, const char *spelling) {
    return token_is(&parser->token, spelling);
}

static bool second_is(const struct parser *parser, const char *spelling) {
    struct lexer ahead = parser->lexer;
    struct token second = lexer_next(&ahead);
    return token_is(&second, spelling);
}

static bool accept(struct parser *parser, const char *spelling) {
    bool found = is_at(parser, spelling);
    if (found) {
        advance(parser);
    }
    return found;
}

/* Fails with "expected WHAT, but found ...". */
static __attribute__((noreturn)) void refuse(struct parser *parser, const char *what) {
    if (parser->token.kind == TOKEN_END) {
        sandbox_fail(parser->sandbox, "expected %s, but the template ends", what);
    }
    sandbox_fail(parser->sandbox, "expected %s, but found '%.*s'", what,
                 STRING_SHOWN(parser->token.spelling));
}

static void expect(struct parser *parser, const char *spelling) {
    if (!accept(parser, spelling)) {
        char quoted[32];
        snprintf(quoted, sizeof quoted, "'%s'", spelling);
        refuse(parser, quoted);
    }
}

static struct value expect_name(struct parser *parser) {
    if (parser->token.kind != TOKEN_NAME) {
        refuse(parser, "a name");
    }
    struct value name = value_string(parser->token.spelling);
    advance(parser);
    return name;
}

/* Moves to the next item of a bracketed list, or past `closing`, and then returns false. */
static bool next_item(struct parser *parser, bool is_first, const char *closing) {
    if (!is_first && !accept(parser, ",")) {
        expect(parser, closing);
        return false;
    }
    return !accept(parser, closing);
}

static struct node *new_node(struct parser *parser, enum node_kind kind, struct node *subject) {
    struct node node = {.kind = kind, .line = parser->token.line, .subject = subject};
    return sandbox_copy(parser->sandbox, &node, sizeof node);
}

/* Adds a node at the end of a chain, and returns the new end. */
static struct node **append(struct node **end, struct node *node) {
    *end = node;
    return &node->next;
}

/* Expressions, from those that bind most tightly to those that bind least. */

static struct node *literal(struct parser *parser, struct value value) {
    struct node *node = new_node(parser, NODE_LITERAL, NULL);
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
    advance(parser);
    while (value.kind == VALUE_STRING && at_string(parser)) {
        string_append(parser->sandbox, &value.string, parser->token.value.string);
        advance(parser);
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
        if (accept(parser, constants[i].name) || accept(parser, constants[i].python_name)) {
            return literal(parser, constants[i].value);
        }
    }
    struct node *node = new_node(parser, NODE_NAME, NULL);
    node->value = expect_name(parser);
    return node;
}

static struct node *parse_collection(struct parser *parser, enum node_kind kind, const char *closing) {
    struct node *node = new_node(parser, kind, NULL);
    struct node **end = &node->items;
    while (next_item(parser, end == &node->items, closing)) {
        end = append(end, parse_expression(parser));
        if (kind == NODE_DICT) {
            expect(parser, ":");
            end = append(end, parse_expression(parser));
        }
    }
    return node;
}

/* One `element`, or several with commas as a tuple. */
static struct node *parse_tuple(struct parser *parser, parser_rule *element) {
    struct node *first = element(parser);
    if (!is_at(parser, ",")) {
        return first;
    }
    struct node *tuple = new_node(parser, NODE_TUPLE, NULL);
    struct node **end = append(&tuple->items, first);
    while (accept(parser, ",") && !is_at(parser, ")") && !is_at(parser, "}}") && !is_at(parser, "%}")) {
        end = append(end, element(parser));
    }
    return tuple;
}

static struct node *parse_primary(struct parser *parser) {
    if (parser->token.kind == TOKEN_LITERAL) {
        return parse_literal(parser);
    }
    if (parser->token.kind == TOKEN_NAME) {
        return parse_name(parser);
    }
    if (accept(parser, "[")) {
        return parse_collection(parser, NODE_LIST, "]");
    }
    if (accept(parser, "{")) {
        return parse_collection(parser, NODE_DICT, "}");
    }
    if (!accept(parser, "(")) {
        refuse(parser, "an expression");
    }
    struct node *node =
        is_at(parser, ")") ? new_node(parser, NODE_TUPLE, NULL) : parse_tuple(parser, parse_expression);
    expect(parser, ")");
    return node;
}

/* Starts after the opening bracket. */
static struct node *parse_arguments(struct parser *parser, struct node *call) {
    struct node **end = &call->items;
    while (next_item(parser, end == &call->items, ")")) {
        if (parser->token.kind == TOKEN_NAME && second_is(parser, "=")) {
            struct node *keyword = new_node(parser, NODE_KEYWORD, NULL);
            keyword->value = expect_name(parser);
            advance(parser);
            keyword->operand = parse_expression(parser);
            end = append(end, keyword);
        } else if (accept(parser, "**")) {
            end = append(end, new_node(parser, NODE_SPREAD, parse_expression(parser)));
        } else {
            end = append(end, parse_expression(parser));
        }
    }
    return call;
}

static struct node *parse_bound(struct parser *parser) {
    bool is_left_out = is_at(parser, ":") || is_at(parser, "]");
    return is_left_out ? literal(parser, value_none()) : parse_expression(parser);
}

static struct node *parse_subscript(struct parser *parser, struct node *subject) {
    struct node *node = new_node(parser, NODE_ITEM, subject);
    struct node *first = is_at(parser, ":") ? parse_bound(parser) : parse_expression(parser);
    if (accept(parser, ":")) {
        node->kind = NODE_SLICE;
        node->items = first;
        first->next = parse_bound(parser);
        first->next->next = accept(parser, ":") ? parse_bound(parser) : literal(parser, value_none());
    } else {
        node->operand = first;
    }
    expect(parser, "]");
    return node;
}

static struct node *parse_attribute(struct parser *parser, struct node *subject) {
    struct node *node = new_node(parser, NODE_ATTRIBUTE, subject);
    if (parser->token.kind == TOKEN_LITERAL && parser->token.value.kind == VALUE_INTEGER) {
        node->kind = NODE_ITEM;
        node->operand = parse_literal(parser);
    } else {
        node->value = expect_name(parser);
    }
    return node;
}

static struct node *parse_postfix(struct parser *parser) {
    struct node *node = parse_primary(parser);
    while (true) {
        if (accept(parser, ".")) {
            node = parse_attribute(parser, node);
        } else if (accept(parser, "[")) {
            node = parse_subscript(parser, node);
        } else if (accept(parser, "(")) {
            node = parse_arguments(parser, new_node(parser, NODE_CALL, node));
        } else {
            return node;
        }
    }
}

static struct node *parse_builtin_name(struct parser *parser, enum node_kind kind, struct node *subject) {
    struct node *node = new_node(parser, kind, subject);
    node->value = expect_name(parser);
    const struct builtin_table *table = kind == NODE_FILTER ? &FILTERS : &TESTS;
    node->builtin = parser->in_branch ? builtin_find(table, node->value.string)
                                      : builtin_require(parser->sandbox, table, node->value.string);
    return node;
}

/* One filter's name and arguments. */
static struct node *parse_filter(struct parser *parser, struct node *subject) {
    struct node *node = parse_builtin_name(parser, NODE_FILTER, subject);
    return accept(parser, "(") ? parse_arguments(parser, node) : node;
}

static bool at_bare_argument(const struct parser *parser) {
    if (parser->token.kind == TOKEN_NAME) {
        return !is_at(parser, "else") && !is_at(parser, "or") && !is_at(parser, "and");
    }
    return parser->token.kind == TOKEN_LITERAL || is_at(parser, "[") || is_at(parser, "{");
}

static struct node *parse_test(struct parser *parser, struct node *subject) {
    bool is_negated = accept(parser, "not");
    struct node *node = parse_builtin_name(parser, NODE_TEST, subject);
    if (accept(parser, "(")) {
        parse_arguments(parser, node);
    } else if (at_bare_argument(parser)) {
        node->items = parse_postfix(parser);
    }
    return is_negated ? new_node(parser, NODE_NOT, node) : node;
}

static struct node *parse_nested(struct parser *parser, parser_rule *rule) {
    sandbox_enter(parser->sandbox);
    struct node *node = rule(parser);
    sandbox_leave(parser->sandbox);
    return node;
}

static struct node *parse_signed(struct parser *parser) {
    bool is_minus = accept(parser, "-");
    if (!is_minus && !accept(parser, "+")) {
        return parse_postfix(parser);
    }
    struct node *node = new_node(parser, NODE_SIGN, parse_nested(parser, parse_signed));
    node->operation = is_minus ? OPERATION_SUBTRACT : OPERATION_ADD;
    return node;
}

static struct node *parse_filtered(struct parser *parser) {
    struct node *node = parse_nested(parser, parse_signed);
    while (true) {
        if (accept(parser, "|")) {
            node = parse_filter(parser, node);
        } else if (accept(parser, "is")) {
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
        if (operators[operation].precedence == precedence && accept(parser, operators[operation].spelling)) {
            if (operation == OPERATION_NOT_IN) {
                expect(parser, "in");
            }
            struct node *node = new_node(parser, NODE_BINARY, NULL);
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
    if (accept(parser, "not")) {
        return new_node(parser, NODE_NOT, parse_nested(parser, parse_not));
    }
    struct node *chain = new_node(parser, NODE_COMPARE, parse_binary(parser, PRECEDENCE_SUM));
    struct node **end = &chain->items;
    for (struct node *link; (link = accept_operator(parser, PRECEDENCE_COMPARISON));) {
        link->operand = parse_binary(parser, PRECEDENCE_SUM);
        end = append(end, link);
    }
    return chain->items ? chain : chain->subject;
}

static struct node *parse_logic(struct parser *parser, const char *word, enum node_kind kind,
                                parser_rule *operand) {
    struct node *node = operand(parser);
    while (accept(parser, word)) {
        node = new_node(parser, kind, node);
        node->operand = operand(parser);
    }
    return node;
}

static struct node *parse_and(struct parser *parser) {
    return parse_logic(parser, "and", NODE_AND, parse_not);
}

/* An expression that stops before `if`. */
static struct node *parse_or(struct parser *parser) {
    return parse_logic(parser, "or", NODE_OR, parse_and);
}

static struct node *parse_expression(struct parser *parser) {
    struct node *node = parse_or(parser);
    while (accept(parser, "if")) {
        node = new_node(parser, NODE_CHOICE, node);
        node->condition = parse_or(parser);
        if (accept(parser, "else")) {
            node->otherwise = parse_nested(parser, parse_expression);
        }
    }
    return node;
}

/* Tags. Each rule starts after the tag's name, and stops before the last "%}" of its construct. */

static struct node *parse_body(struct parser *parser);

/* The rest of an opening tag, and the statements up to the name of a tag that ends them. */
static struct node *parse_block(struct parser *parser) {
    accept(parser, ":");
    expect(parser, "%}");
    return parse_body(parser);
}

/* A block that runs by itself, out of reach of any loop's `break`. */
static struct node *parse_closed_block(struct parser *parser, const char *end_tag) {
    bool was_in_loop = parser->in_loop;
    parser->in_loop = false;
    struct node *body = parse_block(parser);
    parser->in_loop = was_in_loop;
    expect(parser, end_tag);
    return body;
}

static struct node *parse_if(struct parser *parser) {
    sandbox_enter(parser->sandbox);
    bool was_in_branch = parser->in_branch;
    parser->in_branch = true;
    struct node *node = new_node(parser, NODE_IF, NULL);
    node->condition = parse_tuple(parser, parse_or);
    node->body = parse_block(parser);
    if (accept(parser, "elif")) {
        node->otherwise = parse_if(parser);
    } else {
        node->otherwise = accept(parser, "else") ? parse_block(parser) : NULL;
        expect(parser, "endif");
    }
    parser->in_branch = was_in_branch;
    sandbox_leave(parser->sandbox);
    return node;
}

static struct node *parse_target(struct parser *parser) {
    if (accept(parser, "(")) {
        sandbox_enter(parser->sandbox);
        struct node *group = parse_tuple(parser, parse_target);
        sandbox_leave(parser->sandbox);
        expect(parser, ")");
        return group;
    }
    struct node *node = new_node(parser, NODE_NAME, NULL);
    node->value = expect_name(parser);
    if (accept(parser, ".")) {
        node = new_node(parser, NODE_ATTRIBUTE, node);
        node->value = expect_name(parser);
    }
    return node;
}

static struct node *parse_for(struct parser *parser) {
    struct node *node = new_node(parser, NODE_FOR, NULL);
    node->target = parse_tuple(parser, parse_target);
    expect(parser, "in");
    node->subject = parse_tuple(parser, parse_or);
    node->condition = accept(parser, "if") ? parse_expression(parser) : NULL;
    bool was_in_loop = parser->in_loop;
    parser->in_loop = true;
    node->body = parse_block(parser);
    parser->in_loop = was_in_loop;
    node->otherwise = accept(parser, "else") ? parse_block(parser) : NULL;
    expect(parser, "endfor");
    return node;
}

static struct node *parse_more_filters(struct parser *parser, struct node *subject) {
    while (accept(parser, "|")) {
        subject = parse_filter(parser, subject);
    }
    return subject;
}

static struct node *parse_set(struct parser *parser) {
    struct node *node = new_node(parser, NODE_SET, NULL);
    node->target = parse_tuple(parser, parse_target);
    if (accept(parser, "=")) {
        node->subject = parse_tuple(parser, parse_expression);
    } else {
        struct node *capture = new_node(parser, NODE_CAPTURE, NULL);
        node->subject = parse_more_filters(parser, capture);
        capture->body = parse_closed_block(parser, "endset");
    }
    return node;
}

static struct node *parse_filter_block(struct parser *parser) {
    struct node *capture = new_node(parser, NODE_CAPTURE, NULL);
    struct node *node =
        new_node(parser, NODE_PRINT, parse_more_filters(parser, parse_filter(parser, capture)));
    capture->body = parse_closed_block(parser, "endfilter");
    return node;
}

/* It marks the assistant's words for training, and prints them as they are. */
static struct node *parse_generation(struct parser *parser) {
    struct node *node = new_node(parser, NODE_PRINT, new_node(parser, NODE_CAPTURE, NULL));
    node->subject->body = parse_closed_block(parser, "endgeneration");
    return node;
}

static struct node *parse_macro(struct parser *parser) {
    struct node *node = new_node(parser, NODE_MACRO, NULL);
    node->value = expect_name(parser);
    expect(parser, "(");
    struct node **end = &node->items;
    while (next_item(parser, end == &node->items, ")")) {
        struct node *parameter = new_node(parser, NODE_KEYWORD, NULL);
        parameter->value = expect_name(parser);
        parameter->operand = accept(parser, "=") ? parse_expression(parser) : NULL;
        end = append(end, parameter);
    }
    node->body = parse_closed_block(parser, "endmacro");
    return node;
}

static struct node *parse_loop_control(struct parser *parser, enum node_kind kind) {
    if (!parser->in_loop) {
        sandbox_fail(parser->sandbox, "'break' and 'continue' must be directly inside a loop");
    }
    return new_node(parser, kind, NULL);
}

static struct node *parse_break(struct parser *parser) {
    return parse_loop_control(parser, NODE_BREAK);
}

static struct node *parse_continue(struct parser *parser) {
    return parse_loop_control(parser, NODE_CONTINUE);
}

/* Returns NULL, having read nothing, at a tag that ends a block. */
static struct node *parse_tag(struct parser *parser) {
    static const struct {
        const char *name;
        parser_rule *rule;
    } tags[] = {
        {"if", parse_if},
        {"for", parse_for},
        {"set", parse_set},
        {"macro", parse_macro},
        {"break", parse_break},
        {"continue", parse_continue},
        {"filter", parse_filter_block},
        {"generation", parse_generation},
    };
    for (size_t i = 0; i < COUNT_OF(tags); i++) {
        if (accept(parser, tags[i].name)) {
            struct node *node = tags[i].rule(parser);
            expect(parser, "%}");
            return node;
        }
    }
    struct string name = parser->token.spelling;
    if (is_at(parser, "else") || is_at(parser, "elif") || string_has_at(name, 0, string_of("end"))) {
        return NULL;
    }
    name = expect_name(parser).string;
    sandbox_fail(parser->sandbox, "the tag '%.*s' is not supported", STRING_SHOWN(name));
}

static struct node *parse_statement(struct parser *parser) {
    if (parser->token.kind == TOKEN_END) {
        return NULL;
    }
    if (accept(parser, "{%")) {
        return parse_tag(parser);
    }
    struct node *node = new_node(parser, NODE_PRINT, NULL);
    if (accept(parser, "{{")) {
        node->subject = parse_tuple(parser, parse_expression);
        expect(parser, "}}");
    } else {
        node->subject = new_node(parser, NODE_LITERAL, NULL);
        node->subject->value = parser->token.value;
        advance(parser);
    }
    return node;
}

static struct node *parse_body(struct parser *parser) {
    sandbox_enter(parser->sandbox);
    struct node *first = NULL;
    struct node **end = &first;
    for (struct node *statement; (statement = parse_statement(parser));) {
        end = append(end, statement);
    }
    sandbox_leave(parser->sandbox);
    return first;
}

const struct node *ast_parse(struct sandbox *sandbox, const char *source, size_t length) {
    struct parser parser = {.sandbox = sandbox, .lexer = lexer_start(sandbox, source, length)};
    advance(&parser);
    struct node *root = new_node(&parser, NODE_CAPTURE, NULL);
    root->body = parse_body(&parser);
    if (parser.token.kind != TOKEN_END) {
        sandbox_fail(sandbox, "'%.*s' has no block to end", STRING_SHOWN(parser.token.spelling));
    }
    ast_declare_names(sandbox, root);
    return root;
}
