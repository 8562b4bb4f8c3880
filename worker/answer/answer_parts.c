#include "answer/answer_parts.h"

#include <ctype.h>
#include <string.h>

#include "base/memory.h"

static void release(struct thinking *thinking, struct buffer *out) {
    buffer_append(out, thinking->held, thinking->held_length);
    thinking->held_length = 0;
    thinking->matched = 0;
}

/* Holds the byte if it goes on with the marker, and moves to `next` once that is whole. */
static bool match(struct thinking *thinking, const char *marker, enum thinking_phase next, char byte) {
    if (byte != marker[thinking->matched]) {
        return false;
    }
    thinking->held[thinking->held_length++] = byte;
    if (!marker[++thinking->matched]) {
        *thinking = (struct thinking){.form = thinking->form, .phase = next};
    }
    return true;
}

static bool await_opening(struct thinking *thinking, struct buffer *answer, char byte) {
    bool has_room = thinking->held_length < MAX_THINKING_SPACE;
    if (thinking->matched == 0 && isspace((unsigned char)byte) && has_room) {
        thinking->held[thinking->held_length++] = byte;
        return true;
    }
    if (match(thinking, thinking->form->opening, THINKING_OPENED, byte)) {
        return true;
    }
    release(thinking, answer);
    thinking->phase = THINKING_NONE;
    return false;
}

static bool await_closing(struct thinking *thinking, struct buffer *reasoning, char byte) {
    if (match(thinking, thinking->form->closing, THINKING_CLOSED, byte)) {
        return true;
    }
    if (thinking->matched > 0) {
        release(thinking, reasoning);
        return false;
    }
    buffer_append(reasoning, &byte, 1);
    return true;
}

/* With false the phase has changed, or held text has gone, and the byte is still to be read. */
static bool read_byte(struct thinking *thinking, struct buffer *reasoning, struct buffer *answer, char byte) {
    if (thinking->phase == THINKING_POSSIBLE) {
        return await_opening(thinking, answer, byte);
    }
    if (thinking->phase == THINKING_ON) {
        return await_closing(thinking, reasoning, byte);
    }
    if (byte != '\n') {
        thinking->phase = thinking->phase == THINKING_OPENED ? THINKING_ON : THINKING_NONE;
    }
    return byte == '\n';
}

static void thinking_feed(struct thinking *thinking, struct buffer *reasoning, struct buffer *answer,
                          const struct buffer *piece) {
    if (thinking->phase == THINKING_NONE) {
        release(thinking, answer); /* a grammar's text may begin as the opening does */
    }
    size_t at = 0;
    while (at < piece->length && thinking->phase != THINKING_NONE) {
        at += read_byte(thinking, reasoning, answer, piece->data[at]);
    }
    buffer_append(answer, buffer_text(piece) + at, piece->length - at);
}

static void thinking_finish(struct thinking *thinking, struct buffer *reasoning, struct buffer *answer) {
    release(thinking, thinking->phase == THINKING_ON ? reasoning : answer);
}

void answer_parts_init(struct answer_parts *parts, const struct constraints *constraints, int choice) {
    *parts = (struct answer_parts){
        .thinking = {.form = reasoning_form_of(constraints), .phase = constraints->thinking},
        .parser = {.constraints = constraints, .choice = choice},
    };
}

void answer_parts_free(struct answer_parts *parts) {
    call_parser_free(&parts->parser);
    buffer_free(&parts->reasoning);
    buffer_free(&parts->answer);
    free(parts->tokens_at);
}

void answer_parts_note_token(struct answer_parts *parts, size_t offset) {
    if (!call_parser_is_needed(parts->parser.constraints)) {
        return;
    }
    parts->tokens_at =
        memory_grow(parts->tokens_at, &parts->token_capacity, parts->token_count + 1, sizeof offset);
    parts->tokens_at[parts->token_count++] = offset;
}

/* Cuts it before each token of a marker. What was settled as the answer proper ends the text so far. */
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
    buffer_truncate(&parser->reasoning, 0);
    tool_calls_free(&parser->calls);
    output->is_reasoning_token |= parser->in_reasoning;
    feed_parser(parts);
    bool is_done = parser->state == CALLS_DONE;
    bool has_calls = (is_done || output->finish != FINISH_NONE) && call_parser_finish(parser);
    if (is_done || (has_calls && output->finish == FINISH_STOP)) {
        output->finish = FINISH_TOOL_CALLS;
    }
    output->calls = parser->calls;
    output->is_reasoning_token |= parser->in_reasoning;
    buffer_append(&parts->reasoning, buffer_text(&parser->reasoning), parser->reasoning.length);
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
    if (call_parser_is_needed(parts->parser.constraints)) {
        find_calls(parts, output);
        text = &parts->parser.text;
    }
    output->text = buffer_text(text);
    output->text_length = text->length;
    output->reasoning = buffer_text(&parts->reasoning);
    output->reasoning_length = parts->reasoning.length;
}
