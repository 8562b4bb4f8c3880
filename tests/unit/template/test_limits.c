/* Large conversations render; runaway and damaged templates are refused. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "hub/directory_source.h"
#include "template/chat_template.h"

/* It holds no checkpoint's files. */
#define SAMPLES "tests/oracle/templates"

struct outcome {
    struct error error;
    size_t bytes;
    size_t user_bytes;
};

static json_t *make_messages(int count, size_t bytes) {
    char *content = memset(memory_new(bytes, 1), 'x', bytes);
    json_t *messages = json_array();
    for (int i = 0; i < count; i++) {
        json_array_append_new(messages, json_pack("{s:s, s:s%}", "role", "user", "content", content, bytes));
    }
    free(content);
    return messages;
}

static struct outcome render(const char *template, int message_count, size_t message_bytes) {
    struct outcome outcome = {0};
    struct chat_template *chat = chat_template_load(DIRECTORY_SOURCE(SAMPLES), template, &outcome.error);
    struct conversation conversation = {
        .messages = make_messages(message_count, message_bytes),
        .variables = json_pack("{s:s, s:[iii], s:{s:f}, s:[{s:s}]}", "s", " é a\n", "n", 3, 1, 2, "d", "b",
                               1.5, "people", "name", "A"),
    };
    struct rendered_prompt prompt = {0};
    if (chat && chat_template_render(chat, &prompt, &conversation, &outcome.error)) {
        assert_true(text_is_valid(prompt.text.data, prompt.text.length));
        assert_int_equal(prompt.from_user.length, prompt.text.length);
    }
    outcome.bytes = prompt.text.length;
    for (size_t i = 0; i < prompt.from_user.length; i++) {
        outcome.user_bytes += prompt.from_user.data[i] != 0;
    }
    buffer_free(&prompt.text);
    buffer_free(&prompt.from_user);
    json_decref(conversation.messages);
    json_decref(conversation.variables);
    chat_template_free(chat);
    return outcome;
}

static void expect_refusal(const char *template, const char *reason) {
    struct outcome outcome = render(template, 1, 1);
    if (!strstr(outcome.error.message, reason)) {
        fail_msg("wanted \"%s\", but got \"%s\"", reason, outcome.error.message);
    }
}

/* Copying the text on each pass would go far past the limit on memory. */
static void text_accumulates_at_either_end(void **state) {
    (void)state;
    static const char *const sums[] = {"ns.text + '<' + m.content + '>'", "'<' ~ m.content ~ '>' ~ ns.text"};
    for (size_t i = 0; i < COUNT_OF(sums); i++) {
        char *template = memory_format("{%% set ns = namespace(text='', all=[]) %%}{%% for m in messages %%}"
                                       "{%% set ns.text = %s %%}{%% set ns.all = ns.all + [m] %%}"
                                       "{%% endfor %%}{{ ns.text }}",
                                       sums[i]);
        struct outcome outcome = render(template, 10000, 200);
        assert_int_equal(outcome.bytes, 10000 * 202);
        assert_int_equal(outcome.user_bytes, 10000 * 200);
        free(template);
    }
}

static void a_huge_message_renders(void **state) {
    (void)state;
    assert_int_equal(render("{{ '<' + messages[0].content | trim + '>' }}", 1, 8 << 20).user_bytes, 8 << 20);
}

static void runaway_templates_meet_a_limit(void **state) {
    (void)state;
    expect_refusal("{{ 'ab' * 2 ** 62 }}", "more than 64 MiB");
    expect_refusal("{{ 2 ** 64 }}", "64 bits");
    expect_refusal("{{ -2 ** 0.5 }}", "complex numbers");
    expect_refusal("{{ range(10 ** 9) }}", "more than 100000 items");
    expect_refusal("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "500 levels");
    expect_refusal("{% set ns = namespace(a=[]) %}{% for i in range(999) %}{% set ns.a = [ns.a] %}{% endfor "
                   "%}{{ ns.a }}",
                   "500 levels");
    expect_refusal("{% set a = 'a' * 10 ** 6 %}{% for i in range(9999) %}{{ a == a }}{% endfor %}",
                   "50000000 steps");
    expect_refusal("{% for i in range(9999) %}{% set a = 'a' * 10 ** 6 %}{% endfor %}", "512 MiB of memory");
}

static void deep_or_huge_sources_are_refused(void **state) {
    (void)state;
    static const struct {
        const char *start;
        const char *repeated;
        const char *end;
        const char *reason;
    } cases[] = {
        {"{{", "(", "", "500 levels"},
        {"{{", " -", "", "500 levels"},
        {"{{", " not", "", "500 levels"},
        {"{{", "1 if 1 else ", "", "500 levels"},
        {"{{ 1", "+1", "}}", "500 levels"},
        {"{% set ", "(", "", "500 levels"},
        {"", "{% for a in b %}", "", "500 levels"},
        {"{% if 0 %}", "{% elif 0 %}", "", "500 levels"},
        {"{{ 1 }}", "a line of text that makes the source large", "", "larger than 1 MiB"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer template = {0};
        buffer_append_text(&template, cases[i].start);
        for (int j = 0; j < 30000; j++) {
            buffer_append_text(&template, cases[i].repeated);
        }
        buffer_append_text(&template, cases[i].end);
        expect_refusal(template.data, cases[i].reason);
        buffer_free(&template);
    }
}

static size_t draw(unsigned *seed, size_t limit) {
    return (size_t)rand_r(seed) % limit;
}

/* The first of `stops` after a random place, or the end of the text. */
static const char *draw_place(unsigned *seed, const char *text, size_t length, const char *stops) {
    const char *place = text + draw(seed, length);
    return place + strcspn(place, stops);
}

/* Takes a line of the samples, and puts a piece from anywhere in place of a piece of it. */
static char *mutate(unsigned *seed, const struct buffer *samples) {
    const char *stops = draw(seed, 4) == 0 ? "\n\"'()[]{}%\\.,|" : "\n ";
    const char *line = draw_place(seed, samples->data, samples->length - 1, "\n");
    line = line[1] ? line + 1 : samples->data;
    size_t length = strcspn(line, "\n");
    const char *cut = draw_place(seed, line, length, stops);
    const char *rest = MIN(cut + 1 + strcspn(cut + 1, stops), line + length);
    const char *piece = draw_place(seed, samples->data, samples->length, stops);
    return memory_format("%.*s%.*s%.*s", (int)(cut - line), line, (int)(1 + strcspn(piece + 1, stops)), piece,
                         (int)(line + length - rest), rest);
}

static void damaged_templates_render_or_say_why_not(void **state) {
    (void)state;
    struct buffer samples = {0};
    struct error error;
    assert_true(file_read_text(&samples, SAMPLES "/constructs.txt", &error));
    unsigned seed = 1;
    int rendered = 0;
    for (int i = 0; i < 8000; i++) {
        char *template = mutate(&seed, &samples);
        struct outcome outcome = render(template, 2, 3);
        rendered += outcome.error.code == ERROR_NONE;
        assert_true(outcome.error.code == ERROR_NONE || outcome.error.message[0]);
        free(template);
    }
    assert_in_range(rendered, 400, 7600);
    buffer_free(&samples);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_accumulates_at_either_end),
        cmocka_unit_test(a_huge_message_renders),
        cmocka_unit_test(runaway_templates_meet_a_limit),
        cmocka_unit_test(deep_or_huge_sources_are_refused),
        cmocka_unit_test(damaged_templates_render_or_say_why_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
