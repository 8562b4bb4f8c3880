/* The ways in which models write calls of tools. A run of calls is
 *
 *     opening CALL closing  separator CALL closing  ...  ending
 *
 * where a CALL is `NAME infix ARGUMENTS`, or a JSON object that holds both. The texts are patterns, as
 * form_pattern.h describes them. */
#pragma once

#include "answer/form_pattern.h"
#include "request/messages.h"

enum argument_syntax {
    ARGUMENTS_JSON,
    ARGUMENTS_TAGGED, /* as `tags` says */
    ARGUMENTS_PYTHON, /* (a="x", b=True) */
    ARGUMENTS_QUOTED, /* {a:QUOTE x QUOTE,b:true}, with no escapes */
};

/* Each argument is `opening KEY infix VALUE closing`. A string is bare, and any other value is JSON. */
struct argument_tags {
    const char *opening;
    const char *infix;        /* a newline at its end is no part of the value */
    const char *string_infix; /* if set, it marks a string; otherwise only the tool's schema tells */
    const char *closing;      /* plain text, and a newline at its start is no part of the value either */
};

/* A call that is `head NAME infix ARGUMENTS tail`. A parser takes its members in any order. */
struct call_members {
    const char *name_key;
    const char *arguments_key;
    const char *head;
    const char *tail;
};

struct call_form {
    const char *name; /* as --tool-call-parser takes it */

    /* What a tokenizer may have as single tokens, special or not. No call is without the first. */
    const char *markers[MAX_FORM_MARKERS + 1];
    const char *end_token; /* that follows the calls, if a checkpoint may fail to list it */

    const char *opening;
    /* What is left of it when a model forgets the marker, or NULL. Such a model forgets tags.closing too. */
    const char *short_opening;
    const char *infix;
    const char *closing;
    const char *separator;
    const char *ending;
    const struct call_members *members; /* NULL where the name stands outside the JSON */

    enum argument_syntax syntax;
    struct argument_tags tags;
    const char *quote;
    bool python_values; /* its templates may write True, None and 'strings' */
    bool sorts_keys;

    /* A call that is `bare` needs no opening at the start of a turn. One that is `in_header` is a message of
     * its own, in the framing of a reasoning form. `turn` is what comes before either. */
    bool bare;
    bool in_header;
    const char *turn;

    const char *hints[2]; /* what a prompt says whose template offers tools, and writes no calls */
    bool one_call;        /* its templates take back no message with several */
    enum call_ids ids;
};

enum call_form_id {
    FORM_HERMES,
    FORM_LLAMA_3,
    FORM_MISTRAL_LIST,
    FORM_MISTRAL_ARGS,
    FORM_DEEPSEEK_V3,
    FORM_DEEPSEEK_V3_1,
    FORM_DEEPSEEK_V3_2,
    FORM_DEEPSEEK_V4,
    FORM_DEEPSEEK_V4_1,
    FORM_QWEN_XML,
    FORM_SEED,
    FORM_GEMMA_4,
    FORM_GLM,
    FORM_HARMONY,
    FORM_KIMI_K2,
    FORM_KIMI_K3,
    FORM_MINIMAX_M1,
    FORM_MINIMAX_M2,
    FORM_MUSE,
    FORM_LFM2,
    FORM_OLMO_3,
    FORM_GRANITE_3,
    FORM_GRANITE_20B,
    FORM_COHERE,
    FORM_NEMOTRON,
    FORM_HUNYUAN,
    FORM_HUNYUAN_3,
    FORM_INKLING,
    FORM_SOLAR,
    FORM_APERTUS,
    FORM_INTERNLM,
    FORM_GIGACHAT,
    FORM_FUNCTIONARY,
    FORM_COUNT
};

extern const struct call_form CALL_FORMS[FORM_COUNT];

/* Whether a run of calls begins with the first marker, wherever in a text it stands. */
bool call_form_opens_with_marker(const struct call_form *form);
