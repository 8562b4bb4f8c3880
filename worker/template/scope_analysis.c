/* Jinja decides at compile time which scope owns a name. If a scope's first use of a name is to set it,
 * outside any `if`, and no enclosing scope uses the name, then it shadows a context variable from the scope's
 * very start: a loop or a macro that runs before the `set` finds it undefined. This pass writes that into the
 * tree. */
#include "template/ast.h"

struct frame {
    struct sandbox *sandbox;
    const struct frame *outer;
    struct table used;
    struct node **body;
};

static void declare_in(struct sandbox *sandbox, const struct frame *outer, struct node *given,
                       struct node **body);

static bool is_used(const struct frame *frame, struct value name) {
    return frame && (table_find(frame->sandbox, &frame->used, name) || is_used(frame->outer, name));
}

static struct node *new_node(struct sandbox *sandbox, struct node node) {
    return sandbox_copy(sandbox, &node, sizeof node);
}

static void note_name(struct frame *frame, struct value name, bool is_always_set) {
    struct sandbox *sandbox = frame->sandbox;
    if (is_always_set && !is_used(frame, name)) {
        struct node *target = new_node(sandbox, (struct node){.kind = NODE_NAME, .value = name});
        struct node *nothing =
            new_node(sandbox, (struct node){.kind = NODE_LITERAL, .value = value_undefined(name.string)});
        *frame->body = new_node(
            sandbox,
            (struct node){.kind = NODE_SET, .subject = nothing, .target = target, .next = *frame->body});
    }
    table_set(sandbox, &frame->used, name, value_none());
}

static void note_target(struct frame *frame, const struct node *target, bool is_always_set) {
    for (; target; target = target->next) {
        if (target->kind == NODE_NAME || target->kind == NODE_KEYWORD) {
            note_name(frame, target->value, is_always_set);
        }
        note_target(frame, target->items, is_always_set);
    }
}

static void visit_inner_scopes(const struct frame *frame, struct node *node) {
    declare_in(frame->sandbox, frame, node->kind == NODE_FOR ? node->target : node->items, &node->body);
    declare_in(frame->sandbox, frame, NULL, &node->otherwise);
}

/* Inner scopes must know all of this one's names, so they wait for a second visit. */
static void visit(struct frame *frame, struct node *node, bool is_conditional, bool is_second_visit) {
    sandbox_enter(frame->sandbox);
    for (; node; node = node->next) {
        frame->sandbox->line = node->line;
        visit(frame, node->subject, is_conditional, is_second_visit);
        if (node->kind == NODE_NAME || node->kind == NODE_MACRO) {
            note_name(frame, node->value, node->kind == NODE_MACRO && !is_conditional);
        }
        if (node->kind == NODE_SET) {
            note_target(frame, node->target, !is_conditional);
        } else if (node->kind != NODE_FOR && node->kind != NODE_MACRO && node->kind != NODE_CAPTURE) {
            struct node *parts[] = {node->operand, node->items, node->condition, node->body, node->otherwise};
            for (size_t i = 0; i < COUNT_OF(parts); i++) {
                visit(frame, parts[i], true, is_second_visit);
            }
        } else if (is_second_visit) {
            visit_inner_scopes(frame, node);
        }
    }
    sandbox_leave(frame->sandbox);
}

/* `given` is a loop's target or a macro's parameters. */
static void declare_in(struct sandbox *sandbox, const struct frame *outer, struct node *given,
                       struct node **body) {
    struct frame frame = {.sandbox = sandbox, .outer = outer, .body = body};
    note_target(&frame, given, false);
    visit(&frame, *body, false, false);
    visit(&frame, *body, false, true);
}

void ast_declare_names(struct sandbox *sandbox, struct node *root) {
    declare_in(sandbox, NULL, NULL, &root->body);
}
