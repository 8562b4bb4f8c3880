#include "answer/template_trial.h"

#include <string.h>

#include "base/text.h"

struct buffer trial_render_conversation(const struct chat_template *chat, struct conversation conversation) {
    struct rendered_prompt prompt = {0};
    if (!chat_template_render(chat, &prompt, &conversation, &(struct error){0})) {
        buffer_truncate(&prompt.text, 0);
    }
    json_decref(conversation.messages);
    buffer_free(&prompt.from_user);
    return prompt.text;
}

struct buffer trial_render(const struct chat_template *chat, json_t *messages, const char *variables) {
    json_t *parsed = json_loads(variables, 0, NULL);
    struct buffer text = trial_render_conversation(chat, (struct conversation){messages, parsed, true});
    json_decref(parsed);
    return text;
}

json_t *trial_question(void) {
    return json_pack("[{ssss}]", "role", "user", "content", TRIAL_QUESTION);
}

json_t *trial_round_trip(const char *arguments) {
    static const char id[] = "trial1234";
    json_t *messages = trial_question();
    json_array_append_new(messages, json_pack("{sssss[{sssss{ssss}}]}", "role", "assistant", "content", "",
                                              "tool_calls", "id", id, "type", "function", "function", "name",
                                              TRIAL_TOOL, "arguments", arguments));
    json_array_append_new(messages,
                          json_pack("{ssssss}", "role", "tool", "tool_call_id", id, "content", TRIAL_RESULT));
    return messages;
}

const char *trial_after_question(const struct buffer *prompt) {
    const char *question = strstr(buffer_text(prompt), TRIAL_QUESTION);
    return question ? question + strlen(TRIAL_QUESTION) : "";
}

void trial_excerpt(char out[MAX_EXCERPT_BYTES], const char *text, size_t length) {
    struct buffer line = {0};
    text_append_printable(&line, text, length, false);
    size_t kept = text_cut(buffer_text(&line), line.length, MAX_EXCERPT_BYTES - 1);
    memcpy(out, buffer_text(&line), kept);
    out[kept] = 0;
    buffer_free(&line);
}
