#include "service/prepare_constraints.h"

#include <string.h>
#include <xxhash.h>

#include "answer/call_forms.h"
#include "answer/call_grammar.h"
#include "answer/call_writer.h"
#include "base/memory.h"
#include "template/conversation.h"

enum {
    MAX_SORTING_STEPS = 100 * 1000 * 1000 /* for finding the tools that cannot be enforced */
};

#define ADVICE "start the worker with a --chat-template that has tools (%s)"

static const char *shipped_template(const struct preparer *preparer) {
    return preparer->tool_use.form == &CALL_FORMS[FORM_DEEPSEEK_V3]
               ? "for DeepSeek V3 and R1, config/deepseek-tools.jinja"
               : "for ChatML models, config/hermes-tools.jinja";
}

static json_t *whole_tools(const json_t *tools) {
    json_t *whole = json_deep_copy(tools);
    json_t *defaults =
        json_pack("{sss{sss{}}}", "description", "", "parameters", "type", "object", "properties");
    for (size_t i = 0; i < json_array_size(whole); i++) {
        json_object_update_missing(json_object_get(json_array_get(whole, i), "function"), defaults);
    }
    json_decref(defaults);
    return whole;
}

void constraints_prepare_messages(struct request *request, const struct preparer *preparer) {
    const struct tool_use *use = &preparer->tool_use;
    messages_restyle_calls(request->messages, &use->style);
    if (use->needs_calls_as_text) {
        call_writer_move_to_content(request->messages, use->form);
    }
    json_t *tools = request->toolset.tools;
    if (tools) {
        request->variables = request->variables ? request->variables : json_object();
        json_object_set_new(request->variables, "tools",
                            use->needs_whole_tools ? whole_tools(tools) : json_incref(tools));
    }
}

/* In a chat, only the template's own marker counts. */
static bool ends_with(const struct buffer *prompt, const struct buffer *from_user, const char *marker) {
    size_t end = prompt->length;
    return reasoning_marker_ends(buffer_text(prompt), &end, marker) &&
           !(from_user && from_user->data[end - 1]);
}

static bool is_in_reasoning(const json_t *message, const struct reasoning_form *form) {
    const json_t *content = json_object_get(message, "content");
    const char *text = json_string_value(content);
    size_t length = json_string_length(content);
    return text && message_has_role(message, "assistant") &&
           memmem(text, length, form->opening, strlen(form->opening)) &&
           !memmem(text, length, form->closing, strlen(form->closing));
}

/* That of an answer which goes on with the last message. */
static enum thinking_phase continued_phase(const json_t *messages, const struct reasoning_form *form) {
    const json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    if (is_in_reasoning(last, form)) {
        return THINKING_ON;
    }
    return json_string_length(json_object_get(last, "content")) > 0 ? THINKING_NONE : THINKING_POSSIBLE;
}

bool constraints_resolve_thinking(struct request *request, const struct preparer *preparer,
                                  struct buffer *prompt, struct buffer *from_user, struct error *error) {
    struct constraints *constraints = &request->job->constraints;
    constraints->reasoning = from_user || request->force_think ? preparer->tool_use.reasoning.form : NULL;
    const struct reasoning_form *form = reasoning_form_of(constraints);
    if (!form->opening) {
        return !request->force_think || error_set(error, ERROR_INVALID_REQUEST,
                                                  "force_think cannot be met under --reasoning-parser none");
    }
    const char *opening = reasoning_form_prefill(form);
    bool is_open = ends_with(prompt, from_user, form->opening);
    bool is_closed = ends_with(prompt, from_user, form->closing);
    bool opens_turn = from_user && request->add_generation_prompt;
    bool forced =
        request->has_force_think ? request->force_think : preparer->force_think && opens_turn && !is_closed;
    if (forced && is_closed) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "force_think cannot be met: the prompt ends with %s, as when chat_template_kwargs "
                         "turn thinking off",
                         form->closing);
    }
    enum thinking_phase continued =
        request->continue_final_message ? continued_phase(request->messages, form) : THINKING_POSSIBLE;
    forced &= continued != THINKING_ON;
    if (forced && !is_open) {
        buffer_append_text(prompt, opening);
        if (from_user) {
            memset(buffer_extend(from_user, strlen(opening)), 0, strlen(opening));
        }
    }
    if (forced || (from_user && is_open)) {
        constraints->thinking = THINKING_OPENED;
    } else if (from_user && !is_closed) {
        constraints->thinking = continued;
    }
    return true;
}

static bool has_name(const struct buffer *prompt, const char *name) {
    return memmem(buffer_text(prompt), prompt->length, name, strlen(name)) != NULL;
}

static bool check_calls(const struct request *request, const struct preparer *preparer, struct error *error) {
    if (!preparer->tool_use.shows_calls) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "messages: the chat template would leave tool_calls, or their results, out of the "
                         "prompt; " ADVICE,
                         shipped_template(preparer));
    }
    const struct conversation conversation = {request->messages, request->variables,
                                              request->add_generation_prompt};
    int dropped = tool_use_find_dropped_call(preparer->chat, &conversation, preparer->tool_use.style.ids);
    return dropped < 0 ||
           error_set(
               error, ERROR_INVALID_REQUEST,
               "messages[%d]: the chat template would leave a call out of the prompt; send each call in a "
               "message with no content, or " ADVICE,
               dropped, shipped_template(preparer));
}

bool constraints_check_prompt(const struct request *request, const struct preparer *preparer,
                              const struct buffer *prompt, struct error *error) {
    const struct tool_use *use = &preparer->tool_use;
    const char *name;
    json_t *function;
    json_object_foreach (request->toolset.functions, name, function) {
        if (!use->shows_tools || !has_name(prompt, name)) {
            return error_set(error, ERROR_INVALID_REQUEST,
                             "tools: the chat template would leave \"%s\" out of the prompt; " ADVICE, name,
                             shipped_template(preparer));
        }
    }
    return !messages_have_calls(request->messages) || check_calls(request, preparer, error);
}

static bool refuse_form(const struct preparer *preparer, struct error *error) {
    const char *written = preparer->tool_use.unknown;
    return error_set(
        error, ERROR_INVALID_REQUEST,
        "tools: the chat template writes calls in none of the forms that can be parsed%s%s. Send "
        "tool_choice \"none\" to get them as text, name a form with --tool-call-parser, or " ADVICE,
        *written ? ": " : "", written, shipped_template(preparer));
}

/* Such reasoning would pass for the answer's text. */
static bool check_reasoning(const struct request *request, const struct preparer *preparer,
                            struct error *error) {
    const struct reasoning_use *use = &preparer->tool_use.reasoning;
    bool is_off = use->has_switch && json_is_false(json_object_get(request->variables, "enable_thinking"));
    return !*use->unknown || !request->messages || is_off ||
           error_set(error, ERROR_INVALID_REQUEST,
                     "messages: the chat template writes reasoning in none of the forms that can be parsed: "
                     "%s. Start the worker with --reasoning-parser none to get it as text%s",
                     use->unknown, use->has_switch ? ", or send reasoning_effort \"none\"" : "");
}

/* Calls that are demanded replace the format of the text; others stand beside it. */
static void constrain_calls(struct request *request, const struct preparer *preparer, json_t *schemas) {
    const struct toolset *toolset = &request->toolset;
    struct constraints *constraints = &request->job->constraints;
    const struct call_form *form = constraints->form;
    struct answer_format *format = &request->format;
    json_t *text = format->source;
    if (toolset->choice != TOOLS_AUTO) {
        json_decref(text);
        text = NULL;
        format->field = FIELD_TOOLS;
    } else if (text) {
        text = toolset_is_strict(toolset) ? call_grammar_unlike_calls(form, schemas, text) : text;
        constraints->calls_or_text = true;
    } else {
        text = call_grammar_of_free_text(form, schemas);
        format->field = FIELD_TOOLS;
    }
    json_t *calls = call_grammar_of_calls(form, preparer->tokenizer, schemas, constraints->one_call);
    format->source = call_grammar_of_answer(constraints, preparer->tokenizer, text, calls);
}

static bool resolve_calls(struct request *request, const struct preparer *preparer, struct error *error) {
    const struct toolset *toolset = &request->toolset;
    struct job *job = request->job;
    struct constraints *constraints = &job->constraints;
    constraints->form = preparer->tool_use.form;
    if (!constraints->form) {
        return refuse_form(preparer, error);
    }
    constraints->marker_is_token = call_form_opens_with_marker(constraints->form) &&
                                   tokenizer_find(preparer->tokenizer, constraints->form->markers[0]) >= 0;
    constraints->one_call = toolset->one_call || constraints->form->one_call;
    /* With the prompt in it, the turns of a conversation get different ids under one seed. */
    constraints->call_key = XXH3_64bits_withSeed(job->prompt.ids, job->prompt.count * sizeof *job->prompt.ids,
                                                 job->sampling.seed);
    const char *name;
    json_t *function;
    constraints->parameters = constraints->form->syntax == ARGUMENTS_TAGGED ? json_object() : NULL;
    json_object_foreach (toolset->functions, name, function) {
        map_put(&constraints->tool_names, name, strlen(name), constraints);
        json_object_set(constraints->parameters, name, json_object_get(function, "parameters"));
    }
    if (toolset->choice != TOOLS_AUTO || request->format.source || toolset_is_strict(toolset)) {
        json_t *schemas = toolset_schemas(toolset);
        constrain_calls(request, preparer, schemas);
        json_decref(schemas);
    }
    constraints->forgives_tags = !request->format.source;
    return true;
}

static void drop_stop_strings(struct request *request) {
    struct stopping *stopping = &request->job->stopping;
    if (request->has_stop && stopping->string_count > 0) {
        warnings_add(
            &request->warnings,
            memory_format("stop was not applied, since it could cut short an answer that must fit %s",
                          JOB_FIELDS[request->format.field].name));
    }
    while (stopping->string_count > 0) {
        buffer_free(&stopping->strings[--stopping->string_count]);
    }
}

/* Replaces the schemas that cannot be enforced with that of any object. Fails at a strict tool's. */
static bool loosen_schemas(struct request *request, const struct preparer *preparer, json_t *schemas,
                           struct error *error) {
    int64_t steps = 0;
    for (void *entry = json_object_iter(schemas); entry && steps < MAX_SORTING_STEPS;
         entry = json_object_iter_next(schemas, entry)) {
        const char *name = json_object_iter_key(entry);
        json_t *alone = json_pack("{sO}", name, json_object_iter_value(entry));
        json_t *source =
            call_grammar_of_calls(request->job->constraints.form, preparer->tokenizer, alone, true);
        bool compiles = grammar_check(source, &steps, error);
        json_decref(source);
        json_decref(alone);
        if (compiles) {
            continue;
        }
        if (toolset_tool_is_strict(&request->toolset, name)) {
            return error_prefix(error, "tools: the parameters of \"%s\"", name);
        }
        warnings_add(&request->warnings,
                     memory_format("the arguments of \"%s\" may be any object: %s", name, error->message));
        json_object_iter_set_new(schemas, entry, json_pack("{ss}", "type", "object"));
    }
    return true;
}

bool constraints_compile_grammar(struct request *request, const struct preparer *preparer,
                                 struct grammar_cache *cache, struct error *error) {
    struct constraints *constraints = &request->job->constraints;
    struct error refusal = {0};
    constraints->grammar = grammar_compile(cache, request->format.source, &refusal);
    if (!constraints->grammar && constraints->form) {
        json_t *schemas = toolset_schemas(&request->toolset);
        struct error tools_refusal = {0};
        bool loosened = loosen_schemas(request, preparer, schemas, &tools_refusal);
        if (loosened && tools_refusal.code != ERROR_NONE && request->toolset.choice != TOOLS_AUTO) {
            constrain_calls(request, preparer, schemas);
            constraints->grammar = grammar_compile(cache, request->format.source, &refusal);
        }
        json_decref(schemas);
        if (!loosened) {
            *error = tools_refusal;
            return false;
        }
    }
    if (constraints->grammar) {
        return true;
    }
    *error = refusal;
    return error_prefix(error, "%s%s", JOB_FIELDS[request->format.field].name,
                        constraints->calls_or_text ? " or tools" : "");
}

static bool encode(struct tokens *out, const char *text, size_t length, const struct tokenizer *tokenizer,
                   struct error *error) {
    out->count = 0;
    return tokenizer_encode(tokenizer, out, &(struct encoding){.text = text, .length = length}, error);
}

/* As it is tokenized at the start of a text, and after a space. */
static bool ban_word(struct bans *bans, const struct buffer *word, const struct tokenizer *tokenizer,
                     struct error *error) {
    size_t spaces = strspn(word->data, " ");
    size_t start = spaces < word->length ? spaces : 0;
    struct buffer spaced = {0};
    buffer_append_text(&spaced, " ");
    buffer_append(&spaced, word->data + start, word->length - start);
    struct tokens tokens = {0};
    bool encoded = true;
    for (size_t skipped = 0; encoded && skipped <= 1; skipped++) {
        encoded = encode(&tokens, spaced.data + skipped, spaced.length - skipped, tokenizer, error);
        if (tokens.count > 0) {
            bans_add_run(bans, tokens.ids, tokens.count, false);
        }
    }
    tokens_free(&tokens);
    buffer_free(&spaced);
    return encoded;
}

/* Adds bad_words and the model's own bans to the job's. */
static bool resolve_bans(struct request *request, const struct preparer *preparer, struct error *error) {
    const struct bans *models = &preparer->defaults.bans;
    struct bans *bans = &request->job->bans;
    bans->ngram_size = models->ngram_size;
    tokens_append(&bans->at_start, models->at_start.ids, models->at_start.count);
    for (size_t i = 0; i < models->run_count; i++) {
        bans_add_run(bans, models->runs[i].tokens.ids, models->runs[i].tokens.count, true);
    }
    for (size_t i = 0; i < request->bad_word_count; i++) {
        if (!ban_word(bans, &request->bad_words[i], preparer->tokenizer, error)) {
            return error_prefix(error, "bad_words[%zu]", i);
        }
    }
    return true;
}

static bool contains(const struct buffer *string, const char *marker) {
    return memmem(string->data, string->length, marker, strlen(marker)) != NULL;
}

static bool names_marker(const struct buffer *string, const struct constraints *constraints) {
    const char *markers[2 * MAX_FORM_MARKERS + 1];
    constraints_list_markers(markers, constraints);
    bool names = false;
    for (const char **marker = markers; *marker; marker++) {
        names |= contains(string, *marker);
    }
    return names;
}

/* Returns whether there are any. */
static bool note_special_tokens(struct stopping *stopping, const struct tokens *tokens,
                                const struct tokenizer *tokenizer) {
    bool has_any = false;
    for (size_t i = 0; i < tokens->count; i++) {
        bool is_special = tokenizer_is_special(tokenizer, tokens->ids[i]);
        if (is_special && !stopping_names(stopping, tokens->ids[i])) {
            tokens_push(&stopping->named_tokens, tokens->ids[i]);
        }
        has_any |= is_special;
    }
    return has_any;
}

/* Into the order that struct stopping asks for. */
static bool sort_stop_strings(struct job *job, const struct tokenizer *tokenizer, struct error *error) {
    struct stopping *stopping = &job->stopping;
    struct tokens tokens = {0};
    bool encoded = true;
    for (size_t i = 0; encoded && i < stopping->string_count; i++) {
        struct buffer string = stopping->strings[i];
        encoded = encode(&tokens, string.data, string.length, tokenizer, error);
        if (note_special_tokens(stopping, &tokens, tokenizer) || names_marker(&string, &job->constraints)) {
            stopping->strings[i] = stopping->strings[stopping->raw_string_count];
            stopping->strings[stopping->raw_string_count++] = string;
        }
    }
    tokens_free(&tokens);
    return encoded || error_prefix(error, "stop");
}

/* A chat ends with its calls, though the checkpoint may not say so. */
static void add_end_of_calls(struct request *request, const struct preparer *preparer) {
    const struct call_form *form = preparer->tool_use.form;
    struct stopping *stopping = &request->job->stopping;
    int32_t token = form && form->end_token ? tokenizer_find(preparer->tokenizer, form->end_token) : -1;
    if (request->messages && token >= 0 && token < preparer->info.config.vocabulary_size &&
        !stopping_is_end(stopping, token)) {
        tokens_push(&stopping->end_tokens, token);
    }
}

bool constraints_resolve_answer(struct request *request, const struct preparer *preparer,
                                struct error *error) {
    const struct toolset *toolset = &request->toolset;
    struct constraints *constraints = &request->job->constraints;
    const struct reasoning_form *reasoning = reasoning_form_of(constraints);
    bool may_call = toolset->tools && toolset->choice != TOOLS_NONE;
    if (!check_reasoning(request, preparer, error) || !resolve_bans(request, preparer, error) ||
        (may_call && !resolve_calls(request, preparer, error))) {
        return false;
    }
    add_end_of_calls(request, preparer);
    constraints->framing_is_token =
        reasoning->text_opening && tokenizer_find(preparer->tokenizer, reasoning->markers[0]) >= 0;
    if (request->format.source && !may_call && reasoning->text_opening) {
        request->format.source =
            call_grammar_of_answer(constraints, preparer->tokenizer, request->format.source, NULL);
    }
    if (request->format.source) {
        drop_stop_strings(request);
    }
    /* A model that does not reason would never close what it opened, and so would escape the grammar. */
    if (request->format.source && constraints->thinking == THINKING_POSSIBLE && !constraints->reasoning) {
        constraints->thinking = THINKING_NONE;
    }
    return sort_stop_strings(request->job, preparer->tokenizer, error);
}
