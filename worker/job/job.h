/* A job as the engine takes it: tokenized, checked, and with every default filled in. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/tokens.h"
#include "cache/block_hash.h"
#include "job/constraints.h"
#include "job/output.h"
#include "kernels/sample_row.h"
#include "protocol/fields.h"
#include "protocol/priority.h"

/* Greedy, with no filter, penalty or log-probabilities: the cheapest to sample. */
extern const struct sampling PLAIN_SAMPLING;

struct stopping {
    int max_tokens;  /* with the prompt it fits the context and the KV pool; 0 only reads the prompt */
    bool lacks_room; /* the job is pinned to a higher max_tokens, so to reach this one is to fail */
    int min_tokens;
    struct tokens end_tokens;    /* the model's */
    bool ignore_end_tokens;      /* they end nothing, but are still not sampled below min_tokens */
    struct tokens stop_tokens;   /* the job's own, which are reported as the stop reason */
    struct tokens hidden_tokens; /* those of them that are never in the text */
    struct buffer *strings;      /* [string_count] each of 1 to UINT16_MAX bytes */
    size_t string_count;
    /* The first strings name a special token or a marker, and are looked for in all that the model writes.
     * The others are looked for only in the content: not in reasoning, and not in calls. */
    size_t raw_string_count;
    struct tokens named_tokens; /* the special tokens in those first strings */
    bool include_string;
};

bool stopping_is_end(const struct stopping *stopping, int32_t token);
bool stopping_is_stop(const struct stopping *stopping, int32_t token);
bool stopping_is_hidden(const struct stopping *stopping, int32_t token);
bool stopping_names(const struct stopping *stopping, int32_t token);

struct logit_bias {
    int32_t token;
    float bias;
};

/* Tokens that may not be sampled, whatever their logits. A zeroed one bans none. */
struct bans {
    struct tokens allowed;  /* unless it is empty, every other token is banned */
    struct tokens at_start; /* banned as an answer's first token */
    struct banned_run {
        struct tokens tokens; /* never empty; the last is banned after the others */
        bool may_begin_in_prompt;
    } * runs;
    size_t run_count;
    size_t run_capacity;
    int ngram_size; /* unless 0, no run of this many tokens may occur again */
};

void bans_add_run(struct bans *bans, const int32_t *ids, size_t count, bool may_begin_in_prompt);
void bans_free(struct bans *bans);

/* What each choice tells of the prompt, before its first token: the text, and then the tokens. */
struct prompt_report {
    struct buffer text;
    struct prompt_views views; /* with either, the tokens come with their log-probabilities */
    bool lists_tokens;         /* they come without */
    int32_t *text_offsets;     /* [prompt.count] in characters of `text`; NULL without `views.echoed` */
    const struct result_format *result_format; /* if set, the job ends with `result` and never runs */
    struct buffer result;                      /* JSON */
};

/* What has been sent of one choice. Replaying these tokens rebuilds all of its state. */
struct choice_progress {
    struct tokens tokens;
    bool finished;
    size_t prompt_bytes; /* of the prompt's report */
    size_t prompt_tokens;
};

void choice_progress_add(struct choice_progress *progress, const struct output *output);

/* Grows with each token, and with each piece of the prompt's report. */
size_t choice_progress_size(const struct choice_progress *progress);

/* A deep copy of `count` choices, followed by new ones up to `capacity`. */
struct choice_progress *choice_progress_copy(const struct choice_progress *progress, int count, int capacity);

/* Frees `progress` [count] itself too. Takes NULL. */
void choice_progress_free(struct choice_progress *progress, int count);

struct input_text {
    struct tokens tokens; /* never empty; they fit the context and the KV pool */
    struct block_hashes hashes;
};

/* Owns all that it points to. A job for a pooling head has texts in place of a prompt, and a choice for each.
 */
struct job {
    struct tokens prompt;     /* never empty, unless there are texts */
    struct input_text *texts; /* [choice_count] or NULL */
    int choice_count;
    enum priority priority;
    struct sampling sampling;
    struct logit_bias *biases; /* [bias_count] each token at most once */
    size_t bias_count;
    struct bans bans;
    struct stopping stopping;
    struct prompt_report report;
    struct constraints constraints;
    bool skip_special_tokens;
    bool is_prefix; /* it is run only for its blocks, which another worker takes */
    int adapter;    /* which of the model's named ones, from 1; or 0 for the model's own name */
    struct buffer cache_salt;
    struct block_hashes hashes;       /* of the prompt under that salt; zeroed until engine_hash_prompt */
    struct choice_progress *progress; /* [choice_count] with at least one unfinished, or NULL for a new job */
};

/* Whether it asks for the log-probabilities of its prompt's tokens. */
bool job_wants_prompt_logprobs(const struct job *job);

/* Of the prompt, or of all the texts. */
int job_input_tokens(const struct job *job);

/* A fast hash of the same tokens, and no defence against forgery. */
struct digest job_input_digest(const struct job *job);

/* Frees the job itself too. Takes NULL. */
void job_free(struct job *job);
