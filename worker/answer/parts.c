#include "answer/parts.h"

void answer_parts_init(struct answer_parts *parts, const struct shape *shape, int choice) {
    *parts = (struct answer_parts){.thinking.phase = shape->thinking, .parser = {shape, choice}};
}

void answer_parts_free(struct answer_parts *parts) {
    call_parser_free(&parts->parser);
    buffer_free(&parts->reasoning);
    buffer_free(&parts->answer);
}

static void find_calls(struct call_parser *parser, struct output *output, const struct buffer *answer) {
    buffer_truncate(&parser->text, 0);
    tool_calls_free(&parser->calls);
    call_parser_feed(parser, answer->data, answer->length);
    bool is_done = parser->state == CALLS_DONE;
    bool has_calls = (is_done || output->finish != FINISH_NONE) && call_parser_finish(parser);
    if (is_done || (has_calls && output->finish == FINISH_STOP)) {
        output->finish = FINISH_TOOL_CALLS;
    }
    output->calls = parser->calls;
}

void answer_parts_feed(struct answer_parts *parts, struct output *output, const struct buffer *piece,
                       bool is_reasoning) {
    struct thinking *thinking = &parts->thinking;
    buffer_truncate(&parts->reasoning, 0);
    buffer_truncate(&parts->answer, 0);
    thinking_feed(thinking, &parts->reasoning, is_reasoning ? &parts->reasoning : &parts->answer, piece);
    if (is_reasoning && thinking->phase == THINKING_NONE) {
        thinking->phase = THINKING_CLOSED;
    }
    if (output->finish != FINISH_NONE) {
        thinking_finish(thinking, &parts->reasoning, &parts->answer);
    }

    const struct buffer *text = &parts->answer;
    if (parts->parser.shape->form) {
        find_calls(&parts->parser, output, &parts->answer);
        text = &parts->parser.text;
    }
    output->text = buffer_text(text);
    output->text_length = text->length;
    output->reasoning = buffer_text(&parts->reasoning);
    output->reasoning_length = parts->reasoning.length;
}
