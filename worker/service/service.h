/* The entry point for every transport: a job's JSON goes in, and its outputs come back.
 * Every call and callback is on the loop's thread. Jobs are prepared off it. */
#pragma once

#include "answer/tool_use.h"
#include "base/watch.h"
#include "engine/engine.h"
#include "protocol/job_body.h"
#include "service/job_meter.h"
#include "template/chat_template.h"

/* All of it outlives the service. */
struct service_settings {
    const struct checkpoint_source *source; /* for generation_config.json */
    const char *generation_override;        /* a JSON object that overrides that file, or NULL */
    struct runner *runner;
    const struct tokenizer *tokenizer;
    const struct chat_template *chat;
    struct engine_settings engine;
    bool force_think; /* what a chat job that does not say gets */
    struct chosen_forms forms;
    int watchdog_s; /* a step that takes longer than this is a failure */

    void *context;
    void (*on_cache_events)(void *context, const struct cache_event *events, size_t count);
    /* The device has failed or a step is stuck. The process must end, without service_free. */
    void (*on_failure)(void *context, const struct error *error);
};

struct submission {
    struct job_body *body; /* its envelope is the transport's concern */
    int64_t published_ms;  /* the time that the chat template sees */
    uint64_t default_seed;
    enum priority priority;
    const struct choice_progress *progress; /* [progress_count] what was sent before; other choices are new */
    int progress_count;
    const struct partial_results *partial_results; /* the same for a job with texts; or NULL */
    int adapter;                                   /* as engine/named_adapters.h numbers them */
    int64_t waited_ms;                             /* since the job arrived, for the latency figures */
    /* The service_profile of the worker that started the job, or NULL for our own. A job that cannot be run
     * by another's profile ends in ERROR_MODEL_CHANGED: at once, or when it outgrows this worker's context.
     */
    const char *profile;
};

/* What preparing the job found. */
struct job_info {
    int prompt_tokens;
    struct digest prompt; /* of those tokens; digest_format keeps enough of it */
    int choice_count;     /* 1 for a task with a result */
    int64_t seed;
    bool stream;
    bool tells_prompt_usage;
    char **warnings; /* [warning_count] */
    size_t warning_count;
    const struct digest *block_hashes; /* [block_count] of the prompt's whole blocks */
    size_t block_count;
};

/* Arguments are valid during the call. A callback may submit and withdraw jobs, its own too. */
struct job_callbacks {
    void (*on_accepted)(void *context, const struct job_info *info);
    /* The handle ends after the output that is `last`. */
    void (*on_output)(void *context, const struct output *output);
    /* Before or after on_accepted. The handle ends. */
    void (*on_error)(void *context, const struct error *error);
    /* May be NULL. A job with texts has finished one other than its last. */
    void (*on_partial_result)(void *context, const struct partial_result *result);
};

struct service;

struct service *service_new(struct event_base *loop, const struct service_settings *settings,
                            struct error *error);

/* Drops every job without a callback. */
void service_free(struct service *service);

/* Copies the submission and shares its body. Returns its handle, never 0. No callback comes before this
 * returns. */
uint64_t service_submit(struct service *service, const struct submission *submission,
                        const struct job_callbacks *callbacks, void *context);

/* Stops a job and its callbacks at once. Submitting it again with its progress continues it exactly.
 * A handle that has ended, or 0, is ignored. */
void service_withdraw(struct service *service, uint64_t handle);

/* As of the engine's latest report. Jobs that are still being tokenized count as unstarted; those that the
 * connector holds back do not, since another worker is at work on them. */
struct engine_stats service_stats(const struct service *service);

/* Of the jobs that came through service_submit. */
const struct job_totals *service_totals(const struct service *service);

/* JSON text of all that is this worker's own in preparing a job: its chat templates, generation defaults,
 * --force-think and context. It lives as long as the service. */
const char *service_profile(const struct service *service);

/* What it prepares jobs with; any thread may use it. */
const struct preparer *service_preparer(const struct service *service);

/* The KV connector moves cached blocks between workers, for remote prefill. */

struct kv_connector {
    void *context;
    void (*on_prefix_reply)(void *context, struct prefix_reply *reply);
    /* May be NULL. Sees each job that is about to go to the engine, with its hashes. With true, the job
     * waits, and stays valid, until service_release or `on_withdrawn`. */
    bool (*hold_back)(void *context, uint64_t handle, const struct job *job);
    void (*on_withdrawn)(void *context, uint64_t handle);
};

void service_set_connector(struct service *service, const struct kv_connector *connector);

/* For the connector's calls about prefixes, under the handle of a job that it holds back or under a new one.
 */
struct engine *service_engine(const struct service *service);
uint64_t service_new_handle(struct service *service);

/* Lets a job go on. `fetched_tokens` of its prompt were put in the cache for it, and count as no hit. */
void service_release(struct service *service, uint64_t handle, int fetched_tokens);

/* As service_submit, for a job that keeps the promises of job/job.h. Takes ownership of it. There is no
 * on_accepted. */
uint64_t service_submit_job(struct service *service, struct job *job, const struct job_callbacks *callbacks,
                            void *context);
