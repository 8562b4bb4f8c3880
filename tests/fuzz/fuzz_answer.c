/* A model's text, parted into reasoning, text and calls under each form. Where it is cut must not matter. */
#include "answer/answer_parts.h"
#include "answer/tool_use.h"
#include "base/text.h"
#include "tests/fuzz/harness.h"

enum {
    LONGEST_CHARACTER_BYTES = 4
};

struct parted {
    struct buffer reasoning;
    struct buffer text;
    struct tool_calls calls;
    enum finish_reason finish;
};

static void add_output(struct parted *parted, const struct output *output) {
    harness_check_text(output->reasoning, output->reasoning_length);
    harness_check_text(output->text, output->text_length);
    for (size_t i = 0; i < output->calls.count; i++) {
        harness_check_text(output->calls.items[i].arguments.data, output->calls.items[i].arguments.length);
    }
    buffer_append(&parted->reasoning, output->reasoning, output->reasoning_length);
    buffer_append(&parted->text, output->text, output->text_length);
    tool_calls_append(&parted->calls, &output->calls);
    parted->finish = output->finish;
}

static struct parted part_answer(const struct constraints *constraints, const struct buffer *text,
                                 size_t piece_bytes) {
    struct parted parted = {0};
    struct answer_parts parts;
    answer_parts_init(&parts, constraints, 0);
    for (size_t at = 0; parted.finish == FINISH_NONE;) {
        const char *rest = buffer_text(text) + at;
        const struct buffer piece = {(char *)rest, text_cut(rest, text->length - at, piece_bytes)};
        at += piece.length;
        struct output output = {.finish = at == text->length ? FINISH_STOP : FINISH_NONE};
        answer_parts_feed(&parts, &output, &piece, false);
        add_output(&parted, &output);
    }
    answer_parts_free(&parts);
    return parted;
}

static void free_parted(struct parted *parted) {
    buffer_free(&parted->reasoning);
    buffer_free(&parted->text);
    tool_calls_free(&parted->calls);
}

static void check_shape(const struct constraints *constraints, const struct buffer *text) {
    struct parted whole = part_answer(constraints, text, text->length);
    struct parted cut = part_answer(constraints, text, LONGEST_CHARACTER_BYTES);
    harness_check_same(&whole.reasoning, &cut.reasoning);
    harness_check_same(&whole.text, &cut.text);
    assert(whole.finish == cut.finish && whole.calls.count == cut.calls.count);
    assert(whole.finish != FINISH_TOOL_CALLS || whole.calls.count > 0);
    for (size_t i = 0; i < whole.calls.count; i++) {
        const struct tool_call *call = &whole.calls.items[i];
        assert(call->index == (int)i && call->name.length > 0);
        assert(strspn(call->name.data, TOOL_NAME_CHARACTERS) == call->name.length);
        harness_check_same(&call->name, &cut.calls.items[i].name);
        harness_check_same(&call->arguments, &cut.calls.items[i].arguments);
    }
    free_parted(&whole);
    free_parted(&cut);
}

/* The form of reasoning that has the same name; for the others, mostly the usual one. */
static const struct reasoning_form *reasoning_for(const struct call_form *form, size_t size) {
    struct chosen_forms chosen;
    if (chosen_forms_find(&chosen, NULL, form->name, &(struct error){0})) {
        return chosen.reasoning;
    }
    return size % 7 == 0 ? &REASONING_FORMS[size / 7 % REASONING_NONE] : NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct buffer text = {0};
    text_append_valid(&text, (const char *)data, size);
    /* The length picks the rest of the shape, so that a seed is plain text. */
    struct constraints constraints = {.thinking = size % 3,
                                      .one_call = size % 5 == 0,
                                      .calls_or_text = size % 4 == 0,
                                      .forgives_tags = true};
    map_put(&constraints.tool_names, "f", 1, &constraints);
    constraints.parameters = json_pack("{s{s{s{ss}s{s[ss]}}}}", "f", "properties", "s", "type", "string", "n",
                                       "type", "integer", "string");
    for (size_t form = 0; form < FORM_COUNT; form++) {
        constraints.form = &CALL_FORMS[form];
        constraints.reasoning = reasoning_for(constraints.form, size);
        /* Without its marker, a form mostly passes the text through. */
        if (form == size % FORM_COUNT || constraints.form->bare ||
            strstr(buffer_text(&text), constraints.form->markers[0])) {
            check_shape(&constraints, &text);
        }
    }
    json_decref(constraints.parameters);
    map_free(&constraints.tool_names, NULL);
    buffer_free(&text);
    return 0;
}
