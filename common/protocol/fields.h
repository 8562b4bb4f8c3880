/* The one table of a job's fields. It drives the readers, their errors, and the flags of `sluice send`. */
#pragma once

#include "protocol/json_slice.h"

enum {
    MAX_CHOICES = 128,
    MAX_TEXTS = 4096,
    MAX_LOGPROB_ALTERNATIVES = 20,
    MAX_WARNINGS = 16,
    MAX_LISTED_TOKENS = 1 << 20, /* in a job that only tokenizes or detokenizes, whatever the context */
};

enum field_id {
    /* The envelope's: */
    FIELD_ID,
    FIELD_CUSTOM_ID,
    FIELD_MODEL,
    FIELD_REPLY_TOPIC,
    FIELD_REPLY_PARTITION,
    FIELD_DEADLINE,
    FIELD_TIMEOUT,
    FIELD_METADATA,
    FIELD_PRIORITY,

    /* The request's: */
    FIELD_MESSAGES,
    FIELD_PROMPT,
    FIELD_TOKEN_IDS,
    FIELD_SYSTEM,
    FIELD_CHAT_TEMPLATE_KWARGS,
    FIELD_ADD_GENERATION_PROMPT,
    FIELD_ADD_SPECIAL_TOKENS,
    FIELD_CONTINUE_FINAL_MESSAGE,
    FIELD_TRUNCATE_PROMPT_TOKENS,
    FIELD_TRUNCATION,
    FIELD_MAX_TOKENS,
    FIELD_MAX_COMPLETION_TOKENS,
    FIELD_MAX_NEW_TOKENS,
    FIELD_MAX_LENGTH,
    FIELD_MIN_TOKENS,
    FIELD_TEMPERATURE,
    FIELD_TOP_P,
    FIELD_TOP_K,
    FIELD_MIN_P,
    FIELD_REPETITION_PENALTY,
    FIELD_PRESENCE_PENALTY,
    FIELD_FREQUENCY_PENALTY,
    FIELD_LOGIT_BIAS,
    FIELD_BAD_WORDS,
    FIELD_ALLOWED_TOKEN_IDS,
    FIELD_SEED,
    FIELD_N,
    FIELD_BEST_OF,
    FIELD_STOP,
    FIELD_STOP_TOKEN_IDS,
    FIELD_STOP_TOKEN_IDS_HIDDEN,
    FIELD_EOS_TOKEN_IDS,
    FIELD_IGNORE_EOS,
    FIELD_INCLUDE_STOP_STR_IN_OUTPUT,
    FIELD_SKIP_SPECIAL_TOKENS,
    FIELD_LOGPROBS,
    FIELD_TOP_LOGPROBS,
    FIELD_ECHO,
    FIELD_PROMPT_LOGPROBS,
    FIELD_CACHE_SALT,
    FIELD_STREAM,
    FIELD_PROMPT_USAGE,
    FIELD_TOOLS,
    FIELD_TOOL_CHOICE,
    FIELD_PARALLEL_TOOL_CALLS,
    FIELD_RESPONSE_FORMAT,
    FIELD_STRUCTURED_OUTPUTS,
    FIELD_FORCE_THINK,
    FIELD_REASONING_EFFORT,
    FIELD_TASK,
    FIELD_INPUT,
    FIELD_TOKENS,

    FIELD_COUNT,
    ENVELOPE_FIELD_COUNT = FIELD_MESSAGES,
};

enum field_kind {
    KIND_NONE,
    KIND_TEXT,
    KIND_INTEGER,
    KIND_NUMBER,
    KIND_BOOLEAN,
    KIND_TEXTS,    /* an array of strings, or one string */
    KIND_INTEGERS, /* an array of token ids */
    KIND_ARRAY,    /* any other array */
    KIND_OBJECT,
};

struct field {
    const char *name;
    enum field_kind kind;
    const char *help; /* one line; NULL for a field that makes no sense as a flag */

    /* Of a number, the range; of a string, the bytes; of an array or an object, the entries.
     * A long double holds every 64-bit integer. */
    long double minimum;
    long double maximum;
    enum field_kind other_kind; /* a second form that the field may take */
    const char *wanted;         /* what it must be, where its kinds and range would not say that; or NULL */
};

extern const struct field JOB_FIELDS[FIELD_COUNT];

/* A field of OpenAI's API, vLLM or Dynamo that is known, and not acted on. */
struct ignored_field {
    const char *name;

    /* As compact JSON, the default values, which a job may send; any other is an error.
     * With none listed the field cannot change an answer, and any value passes. */
    const char *neutral[4];
};

extern const struct ignored_field IGNORED_FIELDS[];
extern const size_t IGNORED_FIELD_COUNT;

/* The fields that name a job and say where its stream goes, up to a NULL. Whoever publishes a job for a user
 * sets them, and drops the user's. */
extern const char *const JOB_ADDRESS_FIELDS[];
