#include "template/parser.h"

#include <stdio.h>

void parser_advance(struct parser *parser) {
    parser->token = lexer_next(&parser->lexer);
    parser->sandbox->line = parser->token.line;
}

static bool token_is(const struct token *token, const char *spelling) {
    return (token->kind == TOKEN_NAME || token->kind == TOKEN_SYMBOL) && string_is(token->spelling, spelling);
}

bool parser_at(const struct parser *parser, const char *spelling) {
    return token_is(&parser->token, spelling);
}

bool parser_second_is(const struct parser *parser, const char *spelling) {
    struct lexer ahead = parser->lexer;
    struct token second = lexer_next(&ahead);
    return token_is(&second, spelling);
}

bool parser_accept(struct parser *parser, const char *spelling) {
    bool found = parser_at(parser, spelling);
    if (found) {
        parser_advance(parser);
    }
    return found;
}

void parser_expect(struct parser *parser, const char *spelling) {
    if (!parser_accept(parser, spelling)) {
        char quoted[32];
        snprintf(quoted, sizeof quoted, "'%s'", spelling);
        parser_refuse(parser, quoted);
    }
}

struct value parser_expect_name(struct parser *parser) {
    if (parser->token.kind != TOKEN_NAME) {
        parser_refuse(parser, "a name");
    }
    struct value name = value_string(parser->token.spelling);
    parser_advance(parser);
    return name;
}

void parser_refuse(struct parser *parser, const char *what) {
    if (parser->token.kind == TOKEN_END) {
        sandbox_fail(parser->sandbox, "expected %s, but the template ends", what);
    }
    sandbox_fail(parser->sandbox, "expected %s, but found '%.*s'", what,
                 STRING_SHOWN(parser->token.spelling));
}

bool parser_next_item(struct parser *parser, bool is_first, const char *closing) {
    if (!is_first && !parser_accept(parser, ",")) {
        parser_expect(parser, closing);
        return false;
    }
    return !parser_accept(parser, closing);
}

struct node *parser_node(struct parser *parser, enum node_kind kind, struct node *subject) {
    struct node node = {.kind = kind, .line = parser->token.line, .subject = subject};
    return sandbox_copy(parser->sandbox, &node, sizeof node);
}

struct node **parser_link(struct node **end, struct node *node) {
    *end = node;
    return &node->next;
}
