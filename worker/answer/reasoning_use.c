#include "answer/reasoning_use.h"

#include <ctype.h>
#include <string.h>

#include "answer/answer_parts.h"
#include "base/memory.h"

#define THOUGHT "trial_thought"
#define THINKING "{\"enable_thinking\": true, \"thinking\": true}"
#define NOT_THINKING "{\"enable_thinking\": false, \"thinking\": false}"

static const struct reasoning_form *const THINK = &REASONING_FORMS[REASONING_THINK];

bool reasoning_marker_ends(const char *text, size_t *end, const char *marker) {
    size_t length = strlen(marker);
    while (*end > 0 && isspace((unsigned char)text[*end - 1])) {
        (*end)--;
    }
    return *end >= length && memcmp(text + *end - length, marker, length) == 0;
}

static bool is_only(const char *text, size_t length, const char *word) {
    return reasoning_marker_ends(text, &length, word) && strspn(text, " \n") + strlen(word) == length;
}

/* `thought` is within `turns`. A template may leave the opening to its generation prompt. */
static bool reads_thought(const struct reasoning_form *form, const char *turns, const char *thought,
                          const struct buffer *prompt) {
    if (!reasoning_marker_ends(turns, &(size_t){thought - turns}, form->opening) &&
        !reasoning_marker_ends(buffer_text(prompt), &(size_t){prompt->length}, form->opening)) {
        return false;
    }
    const char *text = strstr(thought, TRIAL_RESULT);
    const struct buffer piece = {(char *)thought,
                                 text ? text - thought + strlen(TRIAL_RESULT) : strlen(thought)};
    const struct constraints constraints = {.thinking = THINKING_OPENED, .reasoning = form};
    struct answer_parts parts;
    struct output output = {.finish = FINISH_STOP};
    answer_parts_init(&parts, &constraints, 0);
    answer_parts_feed(&parts, &output, &piece, false);
    bool is_read = is_only(output.reasoning, output.reasoning_length, THOUGHT) &&
                   (!text || !form->text_opening || is_only(output.text, output.text_length, TRIAL_RESULT));
    answer_parts_free(&parts);
    return is_read;
}

/* Most templates write reasoning only in the last turn, and some only before a call. */
static struct buffer render_thought(const struct chat_template *chat, bool with_call) {
    json_t *messages = trial_round_trip("{}");
    json_t *turn = json_array_get(messages, 1);
    json_array_remove(messages, 2);
    json_object_set_new(turn, "reasoning_content", json_string(THOUGHT));
    if (!with_call) {
        json_object_del(turn, "tool_calls");
        json_object_set_new(turn, "content", json_string(TRIAL_RESULT));
    }
    messages_restyle_calls(messages, &(struct call_style){0});
    json_t *variables = json_loads(THINKING, 0, NULL);
    struct buffer text = trial_render_conversation(chat, (struct conversation){messages, variables});
    json_decref(variables);
    return text;
}

/* Returns whether the template wrote the thought. */
static bool try_thought(struct reasoning_use *use, const struct chat_template *chat,
                        const struct buffer *prompt, bool with_call) {
    struct buffer text = render_thought(chat, with_call);
    const char *turns = trial_after_question(&text);
    const char *thought = strstr(turns, THOUGHT);
    for (size_t i = 0; thought && i < REASONING_NONE && !use->form; i++) {
        use->form = reads_thought(&REASONING_FORMS[i], turns, thought, prompt) ? &REASONING_FORMS[i] : NULL;
    }
    if (thought && !use->form) {
        trial_excerpt(use->unknown, turns, strlen(turns));
    }
    buffer_free(&text);
    return thought != NULL;
}

static bool has_think(const struct buffer *prompt) {
    return strstr(buffer_text(prompt), THINK->opening) || strstr(buffer_text(prompt), THINK->closing);
}

static bool takes_think_out(const struct chat_template *chat) {
    json_t *messages = trial_question();
    json_array_append_new(
        messages, json_pack("{ssso}", "role", "assistant", "content",
                            json_sprintf("%s" THOUGHT "%s" TRIAL_RESULT, THINK->opening, THINK->closing)));
    json_array_append(messages, json_array_get(messages, 0));
    struct buffer text = trial_render(chat, messages, "{}");
    bool takes = strstr(buffer_text(&text), TRIAL_RESULT) && !strstr(buffer_text(&text), THOUGHT);
    buffer_free(&text);
    return takes;
}

/* For a template that writes no earlier reasoning. `on` is its prompt for an answer that has some. */
static void find_signs(struct reasoning_use *use, const struct chat_template *chat, const struct buffer *on,
                       const struct buffer *off) {
    for (size_t i = REASONING_THINK + 1; i < REASONING_NONE && !use->form; i++) {
        const struct reasoning_form *form = &REASONING_FORMS[i];
        /* Many templates end their turns as a form of messages ends its reasoning. */
        bool is_named = chat_template_mentions(chat, form->boundary ? form->opening : form->closing);
        use->form = is_named ? form : NULL;
    }
    struct buffer usual = trial_render(chat, trial_question(), "{}");
    if (!use->form && (has_think(on) || has_think(&usual) || has_think(off) || takes_think_out(chat))) {
        use->form = THINK;
    }
    /* The switch adds markers to the end of the prompt. */
    const char *shorter = trial_after_question(on);
    const char *longer = trial_after_question(off);
    if (strlen(shorter) > strlen(longer)) {
        longer = shorter;
        shorter = trial_after_question(off);
    }
    size_t shared = strlen(shorter);
    if (!use->form && shared > 0 && strncmp(shorter, longer, shared) == 0 && strpbrk(longer + shared, "<[")) {
        trial_excerpt(use->unknown, longer + shared, strlen(longer + shared));
    }
    buffer_free(&usual);
}

struct reasoning_use reasoning_use_of(const struct chat_template *chat) {
    struct buffer on = trial_render(chat, trial_question(), THINKING);
    struct buffer off = trial_render(chat, trial_question(), NOT_THINKING);
    struct reasoning_use use = {.has_switch = strcmp(buffer_text(&on), buffer_text(&off)) != 0};
    if (!try_thought(&use, chat, &on, false) && !try_thought(&use, chat, &on, true)) {
        find_signs(&use, chat, &on, &off);
    }
    buffer_free(&on);
    buffer_free(&off);
    return use;
}
