/* Takes a model's answers through a worker's parsers and grammars. Each line of input is a JSON object with a
 * "template", the "tokens" that are special, and "cases": each a "job" and what was "written" for it. Each
 * line of output has the template's forms, and for each case an "error" or the "prompt" and two parses:
 * "by_token", under the job's grammar and with a replay half way, and "whole", which is null if a cut at some
 * character changes it. */
#include <string.h>

#include "answer/answer_parts.h"
#include "base/log.h"
#include "base/memory.h"
#include "tests/support/answer_rig.h"
#include "tests/support/json_lines.h"

static json_t *describe(const struct delta *answer) {
    json_t *calls = json_array();
    for (size_t i = 0; i < answer->calls.count; i++) {
        const struct tool_call *call = &answer->calls.items[i];
        json_array_append_new(calls, json_pack("[ss]", call->name.data, buffer_text(&call->arguments)));
    }
    return json_pack("{ss ss so ss}", "reasoning", buffer_text(&answer->reasoning), "text",
                     buffer_text(&answer->text), "calls", calls, "finish",
                     answer->finish ? finish_reason_name(answer->finish) : "masked");
}

/* With no tokens to go by. */
static json_t *parse_in_two(struct constraints constraints, const char *text, size_t cut) {
    constraints.marker_is_token = constraints.framing_is_token = false;
    const struct buffer pieces[] = {{(char *)text, cut}, {(char *)text + cut, strlen(text) - cut}};
    struct answer_parts parts;
    struct delta answer = {0};
    answer_parts_init(&parts, &constraints, 0);
    for (size_t i = 0; i < COUNT_OF(pieces) && answer.finish == FINISH_NONE; i++) {
        struct output output = output_without_token(0);
        output.token.token = 0;
        output.finish = i > 0 ? FINISH_STOP : FINISH_NONE;
        answer_parts_feed(&parts, &output, &pieces[i], false);
        delta_add(&answer, &output, NULL);
    }
    json_t *parse = describe(&answer);
    answer_parts_free(&parts);
    delta_free(&answer);
    return parse;
}

static json_t *parse_whole(const struct constraints *constraints, const char *text) {
    json_t *whole = parse_in_two(*constraints, text, 0);
    for (size_t cut = 1; whole && !constraints->grammar && cut < strlen(text); cut++) {
        json_t *other =
            (text[cut] & 0xC0) == 0x80 ? json_incref(whole) : parse_in_two(*constraints, text, cut);
        if (!json_equal(whole, other)) {
            json_decref(whole);
            whole = NULL;
        }
        json_decref(other);
    }
    return whole;
}

static json_t *run_case(struct answer_rig *rig, const json_t *given) {
    struct error error = answer_rig_try(rig, json_dumps(json_object_get(given, "job"), 0));
    const char *text = json_string_value(json_object_get(given, "written"));
    struct tokens script = {0};
    if (error.code != ERROR_NONE ||
        !tokenizer_encode(rig->served.tokenizer, &script, &(struct encoding){text, strlen(text)}, &error)) {
        return json_pack("{ss}", "error", error.message);
    }
    tokens_push(&script, TINY_TURN_END);
    answer_rig_run(rig, &script, 0, script.count / 2);
    tokens_free(&script);
    struct buffer prompt = answer_rig_prompt(rig);
    json_t *result =
        json_pack("{ss so so?}", "prompt", buffer_text(&prompt), "by_token", describe(&rig->answer), "whole",
                  parse_whole(&rig->request.job->constraints, text));
    buffer_free(&prompt);
    return result;
}

static json_t *answer(json_t *request) {
    const json_t *tokens = json_object_get(request, "tokens");
    const char **spellings = memory_new(json_array_size(tokens) + 1, sizeof *spellings);
    for (size_t i = 0; i < json_array_size(tokens); i++) {
        spellings[i] = json_string_value(json_array_get(tokens, i));
    }
    struct answer_rig *rig = answer_rig_new(spellings);
    struct error refusal =
        answer_rig_try_template(rig, json_string_value(json_object_get(request, "template")));
    const json_t *cases = json_object_get(request, "cases");
    json_t *results = json_array();
    for (size_t i = 0; i < json_array_size(cases); i++) {
        json_array_append_new(results, refusal.code != ERROR_NONE
                                           ? json_pack("{ss}", "error", refusal.message)
                                           : run_case(rig, json_array_get(cases, i)));
    }
    const struct tool_use *use = &rig->preparer.tool_use;
    json_t *reply = json_pack("{ss? ss? so}", "calls", use->form ? use->form->name : NULL, "reasoning",
                              use->reasoning.form ? use->reasoning.form->name : NULL, "results", results);
    answer_rig_tear_down(&(void *){rig});
    free(spellings);
    return reply;
}

int main(void) {
    log_set_level(LOG_LEVEL_WARNING);
    json_lines_serve(answer);
    return 0;
}
