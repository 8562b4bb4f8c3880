/* The options of sluice-worker. Text that was not given, and has no default, is NULL. */
#pragma once

#include "answer/tool_use.h"
#include "http/server/http_server.h"
#include "hub/hub.h"
#include "settings/common_settings.h"

enum device_choice {
    DEVICE_CHOICE_AUTO,
    DEVICE_CHOICE_CPU,
    DEVICE_CHOICE_CUDA,
};

enum dtype_choice {
    DTYPE_CHOICE_AUTO,
    DTYPE_CHOICE_BFLOAT16,
    DTYPE_CHOICE_FLOAT16,
};

enum kv_dtype_choice {
    KV_DTYPE_CHOICE_AUTO,
    KV_DTYPE_CHOICE_FP8,
};

enum role_choice {
    ROLE_BOTH,
    ROLE_PREFILL,
    ROLE_DECODE,
};

/* By role, ending in NULL. */
extern const char *const ROLE_NAMES[];

/* A number that was not given, and has no default, is 0. */
struct settings {
    struct options options; /* owns the strings */
    struct common_settings common;

    struct hub_request hub;
    const char *served_model_name;
    const char *chat_template;
    const char *generation_override; /* a JSON object */
    bool trust_remote_code;
    bool force_think;
    const char *tool_call_parser;
    const char *reasoning_parser;
    struct chosen_forms forms; /* that those two name */
    int task;                  /* enum model_task */
    int quantization;          /* enum quantization_method */
    struct option_list lora_modules;
    const char *adapters_directory;
    int combination; /* enum combination */

    const char *prompt;
    const char *name;
    int partitions;
    int router; /* enum routing_mode */
    int routing_deadline_ms;
    int stream_interval_ms;
    bool kv_events_token_ids;
    struct option_list reply_topic_prefixes;
    const char *grpc;
    const char *kv_events_zmq;
    const char *kv_events_replay;
    const char *kv_events_topic;
    int log_interval_s;

    struct http_settings http;

    int role; /* enum role_choice */
    const char *kv_listen;
    int max_local_prefill_length;
    int max_prefill_queue_size;
    int remote_prefill_timeout_ms;

    enum device_choice device;
    int device_index; /* the N of cuda:N, else -1 */
    int dtype;        /* enum dtype_choice */
    int threads;
    const char *cpu_isa; /* NULL for auto */
    int kv_cache_dtype;  /* enum kv_dtype_choice */
    int kv_cache_mib;
    double gpu_memory_utilization;
    int max_model_len;
    int max_num_seqs;
    int max_num_batched_tokens;
    int block_size;
    bool prefix_caching;
    int speculative_tokens;
    bool enforce_eager;
    bool dependent_launch;
    bool wgmma;
    bool experts_on_cpu;
    int watchdog_s;
    double swap_space_gib;

    /* Read only by settings.c. */
    bool is_amended; /* so `common` is its base's */
    const char *device_text;
    int tensor_parallel_size;
    char host_name[256];
};

/* Reads the words after the program's name, the environment and the config file, and sets the log level.
 * Call settings_free whatever the result. */
enum options_result settings_read(struct settings *settings, char *const *words, struct error *error);
void settings_free(struct settings *settings);

/* Makes a copy of `base`, which outlives it, with `changes`: an object of the worker's options by name.
 * Call settings_free whatever the result. */
bool settings_amend(struct settings *settings, const struct settings *base, const json_t *changes,
                    struct error *error);
