/* Tags. Each rule starts after the tag's name, and stops before the last "%}" of its construct. */
#include "template/parser.h"

static struct node *parse_body(struct parser *parser);

/* The rest of an opening tag, and the statements up to the name of a tag that ends them. */
static struct node *parse_block(struct parser *parser) {
    parser_accept(parser, ":");
    parser_expect(parser, "%}");
    return parse_body(parser);
}

/* A block that runs by itself, out of reach of any loop's `break`. */
static struct node *parse_closed_block(struct parser *parser, const char *end_tag) {
    bool was_in_loop = parser->in_loop;
    parser->in_loop = false;
    struct node *body = parse_block(parser);
    parser->in_loop = was_in_loop;
    parser_expect(parser, end_tag);
    return body;
}

static struct node *parse_if(struct parser *parser) {
    sandbox_enter(parser->sandbox);
    bool was_in_branch = parser->in_branch;
    parser->in_branch = true;
    struct node *node = parser_node(parser, NODE_IF, NULL);
    node->condition = parse_tuple(parser, parse_or);
    node->body = parse_block(parser);
    if (parser_accept(parser, "elif")) {
        node->otherwise = parse_if(parser);
    } else {
        node->otherwise = parser_accept(parser, "else") ? parse_block(parser) : NULL;
        parser_expect(parser, "endif");
    }
    parser->in_branch = was_in_branch;
    sandbox_leave(parser->sandbox);
    return node;
}

static struct node *parse_target(struct parser *parser) {
    if (parser_accept(parser, "(")) {
        sandbox_enter(parser->sandbox);
        struct node *group = parse_tuple(parser, parse_target);
        sandbox_leave(parser->sandbox);
        parser_expect(parser, ")");
        return group;
    }
    struct node *node = parser_node(parser, NODE_NAME, NULL);
    node->value = parser_expect_name(parser);
    if (parser_accept(parser, ".")) {
        node = parser_node(parser, NODE_ATTRIBUTE, node);
        node->value = parser_expect_name(parser);
    }
    return node;
}

static struct node *parse_for(struct parser *parser) {
    struct node *node = parser_node(parser, NODE_FOR, NULL);
    node->target = parse_tuple(parser, parse_target);
    parser_expect(parser, "in");
    node->subject = parse_tuple(parser, parse_or);
    node->condition = parser_accept(parser, "if") ? parse_expression(parser) : NULL;
    bool was_in_loop = parser->in_loop;
    parser->in_loop = true;
    node->body = parse_block(parser);
    parser->in_loop = was_in_loop;
    node->otherwise = parser_accept(parser, "else") ? parse_block(parser) : NULL;
    parser_expect(parser, "endfor");
    return node;
}

static struct node *parse_more_filters(struct parser *parser, struct node *subject) {
    while (parser_accept(parser, "|")) {
        subject = parse_filter(parser, subject);
    }
    return subject;
}

static struct node *parse_set(struct parser *parser) {
    struct node *node = parser_node(parser, NODE_SET, NULL);
    node->target = parse_tuple(parser, parse_target);
    if (parser_accept(parser, "=")) {
        node->subject = parse_tuple(parser, parse_expression);
    } else {
        struct node *capture = parser_node(parser, NODE_CAPTURE, NULL);
        node->subject = parse_more_filters(parser, capture);
        capture->body = parse_closed_block(parser, "endset");
    }
    return node;
}

static struct node *parse_filter_block(struct parser *parser) {
    struct node *capture = parser_node(parser, NODE_CAPTURE, NULL);
    struct node *node =
        parser_node(parser, NODE_PRINT, parse_more_filters(parser, parse_filter(parser, capture)));
    capture->body = parse_closed_block(parser, "endfilter");
    return node;
}

/* It marks the assistant's words for training, and prints them as they are. */
static struct node *parse_generation(struct parser *parser) {
    struct node *node = parser_node(parser, NODE_PRINT, parser_node(parser, NODE_CAPTURE, NULL));
    node->subject->body = parse_closed_block(parser, "endgeneration");
    return node;
}

static struct node *parse_macro(struct parser *parser) {
    struct node *node = parser_node(parser, NODE_MACRO, NULL);
    node->value = parser_expect_name(parser);
    parser_expect(parser, "(");
    struct node **end = &node->items;
    while (parser_next_item(parser, !node->items, ")")) {
        struct node *parameter = parser_node(parser, NODE_KEYWORD, NULL);
        parameter->value = parser_expect_name(parser);
        parameter->operand = parser_accept(parser, "=") ? parse_expression(parser) : NULL;
        end = parser_link(end, parameter);
    }
    node->body = parse_closed_block(parser, "endmacro");
    return node;
}

static struct node *parse_loop_control(struct parser *parser, enum node_kind kind) {
    if (!parser->in_loop) {
        sandbox_fail(parser->sandbox, "'break' and 'continue' must be directly inside a loop");
    }
    return parser_node(parser, kind, NULL);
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
        if (parser_accept(parser, tags[i].name)) {
            struct node *node = tags[i].rule(parser);
            parser_expect(parser, "%}");
            return node;
        }
    }
    struct string name = parser->token.spelling;
    if (parser_at(parser, "else") || parser_at(parser, "elif") || string_has_at(name, 0, string_of("end"))) {
        return NULL;
    }
    name = parser_expect_name(parser).string;
    sandbox_fail(parser->sandbox, "the tag '%.*s' is not supported", STRING_SHOWN(name));
}

static struct node *parse_statement(struct parser *parser) {
    if (parser->token.kind == TOKEN_END) {
        return NULL;
    }
    if (parser_accept(parser, "{%")) {
        return parse_tag(parser);
    }
    struct node *node = parser_node(parser, NODE_PRINT, NULL);
    if (parser_accept(parser, "{{")) {
        node->subject = parse_tuple(parser, parse_expression);
        parser_expect(parser, "}}");
    } else {
        node->subject = parser_node(parser, NODE_LITERAL, NULL);
        node->subject->value = parser->token.value;
        parser_advance(parser);
    }
    return node;
}

static struct node *parse_body(struct parser *parser) {
    sandbox_enter(parser->sandbox);
    struct node *first = NULL;
    struct node **end = &first;
    for (struct node *statement; (statement = parse_statement(parser));) {
        end = parser_link(end, statement);
    }
    sandbox_leave(parser->sandbox);
    return first;
}

const struct node *ast_parse(struct sandbox *sandbox, const char *source, size_t length) {
    struct parser parser = {.sandbox = sandbox, .lexer = lexer_start(sandbox, source, length)};
    parser_advance(&parser);
    struct node *root = parser_node(&parser, NODE_CAPTURE, NULL);
    root->body = parse_body(&parser);
    if (parser.token.kind != TOKEN_END) {
        sandbox_fail(sandbox, "'%.*s' has no block to end", STRING_SHOWN(parser.token.spelling));
    }
    ast_declare_names(sandbox, root);
    return root;
}
