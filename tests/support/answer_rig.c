#include "tests/support/answer_rig.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"
#include "engine/choice.h"
#include "grammar/grammar.h"
#include "hub/directory_source.h"
#include "kernels/sampling.h"
#include "service/prepare_constraints.h"
#include "service/task.h"
#include "tests/support/job_text.h"

/* Hermes's markers, and some of DeepSeek's, have no tokens here. */
static const char *const SPECIAL_TOKENS[] = {
    "<|endoftext|>", "<|im_start|>", "<|im_end|>",     "<think>",        "</think>",
    "[TOOL_CALLS]",  "[ARGS]",       "<｜tool▁sep｜>", "<|python_tag|>", NULL};

struct error answer_rig_try_template(struct answer_rig *rig, const char *text) {
    struct error error = {0};
    chat_template_free(rig->served.chat);
    rig->served.chat = chat_template_load(DIRECTORY_SOURCE(rig->served.directory), text, &error);
    rig->preparer.chat = rig->served.chat;
    if (rig->served.chat) {
        rig->preparer.tool_use = tool_use_of(rig->served.chat, rig->preparer.tool_use.chosen);
    }
    return error;
}

void answer_rig_use_template(struct answer_rig *rig, const char *text) {
    struct error error = answer_rig_try_template(rig, text);
    assert_string_equal(error.message, "");
}

enum {
    TINY_SPECIAL_TOKENS = 3 /* the first of ours */
};

static char *write_model(const char *const *tokens) {
    json_t *added = json_array();
    json_t *known = json_object();
    for (size_t i = 0; i < TINY_SPECIAL_TOKENS || tokens[i - TINY_SPECIAL_TOKENS]; i++) {
        const char *spelling = i < TINY_SPECIAL_TOKENS ? SPECIAL_TOKENS[i] : tokens[i - TINY_SPECIAL_TOKENS];
        if (!json_object_get(known, spelling)) {
            json_object_set_new(known, spelling, json_true());
            json_array_append_new(added, json_pack("{sssb}", "content", spelling, "special", true));
        }
    }
    int size = TINY_TOKENIZER_SIZE - TINY_SPECIAL_TOKENS + (int)json_array_size(added);
    char *directory = tiny_model_write(&(struct tiny_model){.vocabulary_size = size});
    json_t *changes = json_pack("{so}", "added_tokens", added);
    char *text = json_dumps(changes, 0);
    folder_update_json(directory, "tokenizer.json", text);
    free(text);
    json_decref(changes);
    json_decref(known);
    return directory;
}

struct answer_rig *answer_rig_new(const char *const *special_tokens) {
    struct answer_rig *rig = memory_new(1, sizeof *rig);
    struct served_model *served = &rig->served;
    char *directory = write_model(special_tokens);
    served_model_open(served, directory, 1);
    rig->preparer = (struct preparer){*runner_model_info(served->settings.runner), served->tokenizer};
    /* No model runs, so any length fits. */
    rig->preparer.info.limits.positions = 32768;
    rig->preparer.info.block_count = 32768;
    assert_true(defaults_load(&rig->preparer.defaults, &served->settings, &(struct error){0}));
    rig->grammars = grammar_cache_new(served->tokenizer, rig->preparer.info.config.vocabulary_size);
    return rig;
}

int answer_rig_set_up(void **state) {
    *state = answer_rig_new(SPECIAL_TOKENS);
    return 0;
}

int answer_rig_tear_down(void **state) {
    struct answer_rig *rig = *state;
    request_free(&rig->request);
    delta_free(&rig->answer);
    grammar_cache_free(rig->grammars);
    defaults_free(&rig->preparer.defaults);
    served_model_close(&rig->served);
    free(rig);
    return 0;
}

struct error answer_rig_try(struct answer_rig *rig, char *text) {
    struct error error = {0};
    struct request *request = &rig->request;
    request_free(request);
    struct submission submission = {job_body_new(text, strlen(text))};
    if (task_prepare(request, &rig->preparer, &submission, &error) && request->format.source) {
        constraints_compile_grammar(request, &rig->preparer, rig->grammars, &error);
    }
    job_body_free(submission.body);
    return error;
}

void answer_rig_prepare(struct answer_rig *rig, const char *job) {
    struct error error = answer_rig_try(rig, job_text(job));
    assert_string_equal(error.message, "");
}

void answer_rig_expect_refusal(struct answer_rig *rig, const char *job, const char *words) {
    struct error error = answer_rig_try(rig, job_text(job));
    job_text_assert_error(&error, ERROR_INVALID_REQUEST, words);
}

struct buffer answer_rig_prompt(const struct answer_rig *rig) {
    const struct tokens *prompt = &rig->request.job->prompt;
    struct buffer text = {0};
    for (size_t i = 0; i < prompt->count; i++) {
        tokenizer_token_bytes(rig->served.tokenizer, &text, prompt->ids[i]);
    }
    return text;
}

void answer_rig_expect_prompt(struct answer_rig *rig, const char *job, const char *wanted) {
    answer_rig_prepare(rig, job);
    struct buffer text = answer_rig_prompt(rig);
    char *ending = job_text(wanted);
    assert_string_equal(text.data + text.length - MIN(text.length, strlen(ending)), ending);
    free(ending);
    buffer_free(&text);
}

/* The script's next token, or without a script one by chance. -1 when the script has run out, or is masked.
 */
static int32_t sample_token(struct choice *choice, const struct tokens *script, size_t step, unsigned *seed) {
    const uint32_t *allowed = choice_sample_row(choice, 0).allowed;
    if (script) {
        return step < script->count && sampling_allows(allowed, script->ids[step]) ? script->ids[step] : -1;
    }
    for (;;) {
        int32_t token = rand_r(seed) % choice->rules->vocabulary_size;
        if (sampling_allows(allowed, token)) {
            return token;
        }
    }
}

/* In the engine, the scheduler frees the table. */
static void free_unscheduled(struct choice *choice) {
    block_table_free(&choice->sequence.table);
    choice_free(choice);
}

void answer_rig_run(struct answer_rig *rig, const struct tokens *script, unsigned seed, size_t cut) {
    struct delta *answer = &rig->answer;
    struct choice_rules *rules =
        choice_rules_new(rig->request.job, &rig->preparer.info, rig->served.tokenizer);
    struct choice *choice = choice_new(rules, 0);
    delta_free(answer);
    while (answer->finish == FINISH_NONE) {
        if (answer->tokens.count == cut) {
            free_unscheduled(choice);
            choice = choice_new(rules, 0);
            assert_true(choice_replay(choice, &answer->tokens, &(struct error){0}));
        }
        const struct sample_result result = {{sample_token(choice, script, answer->tokens.count, &seed)}};
        if (result.sampled.token < 0) {
            break;
        }
        struct output output = choice_accept(choice, &result);
        delta_add(answer, &output, rig->served.tokenizer);
    }
    free_unscheduled(choice);
    choice_rules_free(rules);
}

void answer_rig_expect_answer(struct answer_rig *rig, const char *job, const char *written,
                              const char *expected) {
    char *text = job_text(written);
    char *wanted = job_text(expected);
    struct tokens script = {0};
    struct error error;
    assert_true(
        tokenizer_encode(rig->served.tokenizer, &script, &(struct encoding){text, strlen(text)}, &error));
    answer_rig_prepare(rig, job);
    const struct delta *answer = &rig->answer;
    for (size_t cut = 0; cut < script.count; cut++) {
        answer_rig_run(rig, &script, 0, cut);
        struct buffer found = {0};
        buffer_format(&found, "%s|%s|", buffer_text(&answer->reasoning), buffer_text(&answer->text));
        for (size_t i = 0; i < answer->calls.count; i++) {
            const struct tool_call *call = &answer->calls.items[i];
            buffer_format(&found, "%s(%s)", call->name.data, buffer_text(&call->arguments));
        }
        const char *unfinished = answer->tokens.count < script.count ? "masked" : "";
        buffer_format(&found, "|%s", answer->finish ? finish_reason_name(answer->finish) : unfinished);
        assert_string_equal(found.data, wanted);
        buffer_free(&found);
    }
    tokens_free(&script);
    free(text);
    free(wanted);
}
