#include "answer/answer_parts.h"

#include <string.h>

#include "base/memory.h"

void answer_parts_init(struct answer_parts *parts, const struct constraints *constraints, int choice) {
    *parts = (struct answer_parts){.thinking.phase = constraints->thinking,
                                   .parser = {constraints, choice, constraints->marker_is_token}};
}

void answer_parts_free(struct answer_parts *parts) {
    call_parser_free(&parts->parser);
    buffer_free(&parts->reasoning);
    buffer_free(&parts->answer);
    free(parts->tokens_at);
}

void answer_parts_note_token(struct answer_parts *parts, size_t offset) {
    parts->tokens_at =
        memory_grow(parts->tokens_at, &parts->token_capacity, parts->token_count + 1, sizeof offset);
    parts->tokens_at[parts->token_count++] = offset;
}

/* Cuts it before each token of the marker. What was settled as the answer proper ends the text so far. */
static void feed_parser(struct answer_parts *parts) {
    const char *answer = buffer_text(&parts->answer);
    size_t start = parts->length - parts->answer.length;
    size_t done = 0;
    size_t passed = 0;
    bool at_token = false;
    for (; passed < parts->token_count && parts->tokens_at[passed] < parts->length; passed++) {
        if (parts->tokens_at[passed] >= start) {
            size_t cut = parts->tokens_at[passed] - start;
            call_parser_feed(&parts->parser, answer + done, cut - done, at_token);
            done = cut;
            at_token = true;
        }
    }
    call_parser_feed(&parts->parser, answer + done, parts->answer.length - done, at_token);
    if (passed > 0 && parts->thinking.phase != THINKING_POSSIBLE) {
        parts->token_count -= passed;
        memmove(parts->tokens_at, parts->tokens_at + passed, parts->token_count * sizeof *parts->tokens_at);
    }
}

static void find_calls(struct answer_parts *parts, struct output *output) {
    struct call_parser *parser = &parts->parser;
    buffer_truncate(&parser->text, 0);
    tool_calls_free(&parser->calls);
    feed_parser(parts);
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
    parts->length += piece->length;
    bool was_open = thinking_is_open(thinking->phase);
    thinking_feed(thinking, &parts->reasoning, is_reasoning ? &parts->reasoning : &parts->answer, piece);
    output->is_reasoning_token = was_open || thinking_is_open(thinking->phase);
    if (is_reasoning && thinking->phase == THINKING_NONE) {
        thinking->phase = THINKING_CLOSED;
    }
    if (output->finish != FINISH_NONE) {
        thinking_finish(thinking, &parts->reasoning, &parts->answer);
    }

    const struct buffer *text = &parts->answer;
    if (parts->parser.constraints->form) {
        find_calls(parts, output);
        text = &parts->parser.text;
    }
    output->text = buffer_text(text);
    output->text_length = text->length;
    output->reasoning = buffer_text(&parts->reasoning);
    output->reasoning_length = parts->reasoning.length;
}
