#include "app/settings.h"

#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"
#include "fleet/prefill/prefill_queue.h"
#include "kafka/topics.h"
#include "model/model.h"
#include "scheduler/proposer.h"

enum {
    MAX_GIVEN_NAME_BYTES = 256,
    MAX_DEVICE_DIGITS = 3,
    MAX_TOKENS = 1 << 24,
    TABLE_COUNT = 4,
};

#define WORKER(member) offsetof(struct settings, member)

static const char *const DTYPES[] = {"auto", "bfloat16", "float16", "half", NULL};
static const char *const KV_DTYPES[] = {"auto", "fp8", "fp8_e4m3", NULL};
static const char *const TASK_NAMES[] = {"auto", "generate", "score", NULL};
static const char *const ROUTERS[] = {"kv", "round-robin", NULL};
const char *const ROLE_NAMES[] = {"both", "prefill", "decode", NULL};

/* A new option's name also goes into WORKER_OPTION_NAMES; test_options.py fails until it does. */
static const struct option_spec MODEL_SPECS[] = {
    {"model", OPTION_TEXT, WORKER(hub.model), "DIR_OR_HUB_ID", "A Hugging Face checkpoint, as published"},
    {"revision", OPTION_TEXT, WORKER(hub.revision), "REVISION", "A branch, tag or commit on the hub (main)"},
    {"download-dir", OPTION_TEXT, WORKER(hub.download_dir), "DIR",
     "Where downloads are kept (the Hugging Face cache)"},
    {"offline", OPTION_SWITCH, WORKER(hub.offline), NULL, "Use only what has been downloaded"},
    {"served-model-name", OPTION_TEXT, WORKER(served_model_name), "NAME",
     "The name that jobs ask for (the --model value)"},
    {"chat-template", OPTION_TEXT, WORKER(chat_template), "TEMPLATE",
     "A Jinja template, or its file, in place of the model's"},
    {"override-generation-config", OPTION_JSON, WORKER(generation_override), "JSON",
     "Overrides keys of generation_config.json, which holds the defaults of jobs"},
    {"trust-remote-code", OPTION_SWITCH, WORKER(trust_remote_code), NULL,
     "Accepted as in vLLM, but no model's code is ever run"},
    {"force-think", OPTION_SWITCH, WORKER(force_think), NULL,
     "Open each answer to a chat with its reasoning"},
    {"tool-call-parser", OPTION_TEXT, WORKER(tool_call_parser), "NAME",
     "The form of the model's calls, in place of the one that its chat template shows"},
    {"reasoning-parser", OPTION_TEXT, WORKER(reasoning_parser), "NAME",
     "The same for its reasoning; none leaves that in the text"},
    {"task", OPTION_CHOICE, WORKER(task), NULL,
     "auto scores if the checkpoint has a score head or a value head", "auto", .choices = TASK_NAMES},
    {"quantization", OPTION_CHOICE, WORKER(quantization), NULL,
     "int8 and fp8 shrink the weights at load; a quantized checkpoint needs no option", "none",
     .choices = QUANTIZATION_NAMES},
    {"lora-modules", OPTION_LIST, WORKER(lora_modules), "NAME=DIR",
     "A LoRA adapter, for the jobs whose model is NAME; repeatable"},
    {"adapters-dir", OPTION_TEXT, WORKER(adapters_directory), "DIR",
     "A folder of LoRA adapters to merge, and apply to the served model"},
    {"combination-type", OPTION_CHOICE, WORKER(combination), NULL, "How those adapters are merged", "svd",
     .choices = COMBINATION_NAMES},
};

static const struct option_spec SERVING_SPECS[] = {
    {"prompt", OPTION_TEXT, WORKER(prompt), "TEXT",
     "Answer this chat message on standard output and exit; needs no Kafka"},
    {"name", OPTION_TEXT, WORKER(name), "NAME",
     "The worker's id is this and a random suffix (the host name)"},
    {"partitions", OPTION_INTEGER, WORKER(partitions), "N",
     "For the work topics that it creates, where it caps the number of workers", "32", 1, 4096},
    {"router", OPTION_CHOICE, WORKER(router), NULL,
     "kv sends a job where its prefix is cached and the load is low", "kv", .choices = ROUTERS},
    {"routing-deadline-ms", OPTION_INTEGER, WORKER(routing_deadline_ms), "MS",
     "For how long a job waits for Redis before it is routed by its prefix alone", "25", 1, 10000},
    {"role", OPTION_CHOICE, WORKER(role), NULL,
     "A decode worker has its long prompts computed by prefill workers, which take no jobs", "both",
     .choices = ROLE_NAMES},
    {"kv-listen", OPTION_TEXT, WORKER(kv_listen), "[HOST:]PORT",
     "Where a decode worker receives KV blocks: loopback unless a host is given; port 0 picks one", "0"},
    {"max-local-prefill-length", OPTION_INTEGER, WORKER(max_local_prefill_length), "N",
     "The most uncached tokens that a decode worker prefers to compute itself; 0 sends every prefill", "1000",
     0, MAX_PREFILL_LIMIT},
    {"max-prefill-queue-size", OPTION_INTEGER, WORKER(max_prefill_queue_size), "N",
     "A decode worker queues a prefill only while fewer than this wait; 0 sends none", "3", 0,
     MAX_PREFILL_LIMIT},
    {"remote-prefill-timeout-ms", OPTION_INTEGER, WORKER(remote_prefill_timeout_ms), "MS",
     "For how long a decode worker waits for a prefill worker, or for its next blocks", "10000", 1, 3600000},
    {"stream-interval-ms", OPTION_INTEGER, WORKER(stream_interval_ms), "MS",
     "For how long tokens after the first are gathered into one record", "25", 0, 60000},
    {"kv-events-token-ids", OPTION_SWITCH, WORKER(kv_events_token_ids), NULL,
     "Put token ids, which reveal prompts, in KV events"},
    {"allow-reply-topic", OPTION_LIST, WORKER(reply_topic_prefixes), "PREFIX",
     "Let jobs reply to topics that begin with this, besides NS.tokens.*; repeatable"},
    {"grpc", OPTION_TEXT, WORKER(grpc), "[HOST:]PORT",
     "Serve as a gRPC back end of LocalAI: on loopback unless a host is given"},
    {"addr", OPTION_TEXT, WORKER(grpc), "[HOST:]PORT", "LocalAI's name for --grpc", .flag_only = true},
    {"kv-events-zmq", OPTION_TEXT, WORKER(kv_events_zmq), "ENDPOINT",
     "Publish KV events in vLLM's format, token ids too: [HOST:]PORT or a ZeroMQ address"},
    {"kv-events-replay", OPTION_TEXT, WORKER(kv_events_replay), "ENDPOINT",
     "Where subscribers can ask for the events that they missed"},
    {"kv-events-topic", OPTION_TEXT, WORKER(kv_events_topic), "TOPIC", "The ZeroMQ topic of the events",
     "kv-events", .may_be_empty = true},
    {"log-interval-s", OPTION_INTEGER, WORKER(log_interval_s), "SECONDS",
     "How often a busy worker logs a summary; 0 is never", "10", 0, 86400},
};

static const struct option_spec ENGINE_SPECS[] = {
    {"device", OPTION_TEXT, WORKER(device_text), "auto|cpu|cuda[:N]", "auto takes a GPU when there is one",
     "auto"},
    {"threads", OPTION_INTEGER, WORKER(threads), "N", "CPU threads; 0 is one for each usable core", "0", 0,
     1024},
    {"cpu-path", OPTION_TEXT, WORKER(cpu_isa), "PATH",
     "avx512, avx2, neon or portable; auto is the fastest that the processor runs", "auto"},
    {"dtype", OPTION_CHOICE, WORKER(dtype), NULL, "The type of weights and KV; half is float16", "auto",
     .choices = DTYPES},
    {"kv-cache-dtype", OPTION_CHOICE, WORKER(kv_cache_dtype), NULL,
     "fp8 holds twice the tokens, less exactly; auto follows --dtype", "auto", .choices = KV_DTYPES},
    {"kv-cache-mib", OPTION_INTEGER, WORKER(kv_cache_mib), "MIB",
     "Size of the KV pool; 0 is a bounded share of the device's memory", "0", 0, 1 << 24},
    {"gpu-memory-utilization", OPTION_REAL, WORKER(gpu_memory_utilization), "SHARE",
     "The share of a GPU's memory to use", "0.9", 0.01, 1},
    {"max-model-len", OPTION_INTEGER, WORKER(max_model_len), "N",
     "The most tokens in a prompt and its answer; 0 is the model's limit", "0", 0, MAX_TOKENS},
    {"max-num-seqs", OPTION_INTEGER, WORKER(max_num_seqs), "N",
     "The most sequences that run at once; 0 lets the device choose", "0", 0, 4096},
    {"max-num-batched-tokens", OPTION_INTEGER, WORKER(max_num_batched_tokens), "N",
     "The most tokens in one step; 0 lets the device choose", "0", 0, 1 << 20},
    {"block-size", OPTION_INTEGER, WORKER(block_size), "N", "Tokens in a KV block: a power of two", "16", 16,
     256},
    {"enable-prefix-caching", OPTION_SWITCH, WORKER(prefix_caching), NULL,
     "Reuse the KV of prefixes that jobs share", "on"},
    {"speculative-tokens", OPTION_INTEGER, WORKER(speculative_tokens), "N",
     "The most tokens that are guessed ahead in a step, from the prompt and the answer; 0 is none", "15", 0,
     MAX_DRAFT_TOKENS},
    {"enforce-eager", OPTION_SWITCH, WORKER(enforce_eager), NULL, "Use no CUDA graphs"},
    {"dependent-launch", OPTION_SWITCH, WORKER(dependent_launch), NULL,
     "Use CUDA's programmatic dependent launch on compute capability 9.x; it changes no answer"},
    {"wgmma", OPTION_SWITCH, WORKER(wgmma), NULL,
     "Use wgmma for attention in prefill on compute capability 9.0; it changes no answer"},
    {"experts-on-cpu", OPTION_SWITCH, WORKER(experts_on_cpu), NULL,
     "Beside a GPU, keep routed experts in host memory and run them on the CPU"},
    {"watchdog-s", OPTION_INTEGER, WORKER(watchdog_s), "SECONDS", "Exit when one step takes longer than this",
     "300", 1, 86400},
    {"swap-space", OPTION_REAL, WORKER(swap_space_gib), "GIB",
     "Host memory for KV blocks that leave the pool; 0 is none", "0", 0, 1 << 20},
    {"tensor-parallel-size", OPTION_INTEGER, WORKER(tensor_parallel_size), "N",
     "This version supports only 1", "1", 1, 1024},
};

static void list_tables(struct option_table tables[TABLE_COUNT], struct settings *settings) {
    tables[0] = (struct option_table){"Model", MODEL_SPECS, COUNT_OF(MODEL_SPECS), settings};
    tables[1] = (struct option_table){"Serving", SERVING_SPECS, COUNT_OF(SERVING_SPECS), settings};
    tables[2] = (struct option_table){"HTTP", HTTP_SPECS, HTTP_SPEC_COUNT, &settings->http};
    tables[3] = (struct option_table){"Engine", ENGINE_SPECS, COUNT_OF(ENGINE_SPECS), settings};
}

static bool check_supported(const struct settings *settings, struct error *error) {
    return settings->tensor_parallel_size == 1 ||
           error_set(error, ERROR_SETUP,
                     "--tensor-parallel-size above 1 is not supported by this version of Sluice");
}

static bool check_role(const struct settings *settings, struct error *error) {
    if (settings->role != ROLE_BOTH && !settings->common.kafka.brokers && !settings->prompt) {
        return error_set(error, ERROR_SETUP, "--role %s needs --brokers", ROLE_NAMES[settings->role]);
    }
    return settings->role == ROLE_BOTH || (settings->common.redis && settings->prefix_caching) ||
           error_set(error, ERROR_SETUP, "--role %s needs --redis and prefix caching",
                     ROLE_NAMES[settings->role]);
}

static bool read_device(struct settings *settings, struct error *error) {
    static const char *const names[] = {
        [DEVICE_CHOICE_AUTO] = "auto", [DEVICE_CHOICE_CPU] = "cpu", [DEVICE_CHOICE_CUDA] = "cuda"};
    const char *text = settings->device_text;
    settings->device_index = -1;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcmp(text, names[i]) == 0) {
            settings->device = i;
            return true;
        }
    }
    const char *number = strncmp(text, "cuda:", strlen("cuda:")) == 0 ? text + strlen("cuda:") : "";
    size_t digits = strspn(number, "0123456789");
    if (digits == 0 || digits > MAX_DEVICE_DIGITS || number[digits]) {
        return error_set(error, ERROR_SETUP, "--device must be auto, cpu, cuda or cuda:N");
    }
    settings->device = DEVICE_CHOICE_CUDA;
    settings->device_index = (int)strtol(number, NULL, 10);
    return true;
}

static bool check_engine(struct settings *settings, struct error *error) {
    if (settings->cpu_isa && strcmp(settings->cpu_isa, "auto") == 0) {
        settings->cpu_isa = NULL;
    }
    settings->dtype = MIN(settings->dtype, DTYPE_CHOICE_FLOAT16);                  /* "half" follows it */
    settings->kv_cache_dtype = MIN(settings->kv_cache_dtype, KV_DTYPE_CHOICE_FP8); /* as does "fp8_e4m3" */
    if (!powerof2(settings->block_size)) {
        return error_set(error, ERROR_SETUP, "--block-size must be 16, 32, 64, 128 or 256");
    }
    return read_device(settings, error);
}

static bool read_forms(struct settings *settings, struct error *error) {
    return chosen_forms_find(&settings->forms, settings->tool_call_parser, settings->reasoning_parser, error);
}

static bool check_replay(const struct settings *settings, struct error *error) {
    return settings->kv_events_zmq || !settings->kv_events_replay ||
           error_set(error, ERROR_SETUP, "--kv-events-replay needs --kv-events-zmq");
}

static bool check_something_to_serve(const struct settings *settings, struct error *error) {
    /* LoadModel may bring the model, but a worker's topics are named after it. */
    if (settings->grpc && (settings->hub.model || !(settings->common.kafka.brokers || settings->prompt))) {
        return true;
    }
    if (settings->hub.model &&
        (settings->common.kafka.brokers || settings->http.address || settings->prompt)) {
        return true;
    }
    return error_set(
        error, ERROR_SETUP,
        "nothing to serve: give --model, and --brokers, --http or --prompt. For example: sluice-worker "
        "--model HuggingFaceTB/SmolLM2-135M-Instruct --brokers localhost:9092");
}

/* Names go into records, Redis keys and the log. */
static bool check_name(const char *flag, const char *name, struct error *error) {
    if (!text_is_printable(name) || strlen(name) > MAX_GIVEN_NAME_BYTES) {
        return error_set(error, ERROR_SETUP, "give %s at most %d bytes of UTF-8, without control characters",
                         flag, MAX_GIVEN_NAME_BYTES);
    }
    return true;
}

/* Redis and the metrics list adapters with commas between. */
static bool check_adapter_names(const struct settings *settings, struct error *error) {
    const char *model = settings->served_model_name;
    for (size_t i = 0; i < settings->lora_modules.count; i++) {
        const char *module = settings->lora_modules.items[i];
        size_t length = strcspn(module, "=");
        if (model && length == strlen(model) && strncmp(module, model, length) == 0) {
            return error_set(error, ERROR_SETUP,
                             "--lora-modules: %s is the served model's own name; give the adapter another, "
                             "or apply it to that name with --adapters-dir",
                             model);
        }
        if (memchr(module, ',', length)) {
            return error_set(error, ERROR_SETUP, "--lora-modules: a name cannot have a comma");
        }
    }
    return true;
}

static bool resolve_names(struct settings *settings, struct error *error) {
    if (!settings->served_model_name) {
        settings->served_model_name = settings->hub.model;
    }
    if (!settings->name) {
        gethostname(settings->host_name, sizeof settings->host_name - 1);
        settings->name = settings->host_name;
    }
    return (!settings->served_model_name ||
            check_name("--served-model-name", settings->served_model_name, error)) &&
           check_name("--name", settings->name, error) && check_adapter_names(settings, error);
}

static bool check_reply_prefixes(const struct option_list *prefixes, struct error *error) {
    for (size_t i = 0; i < prefixes->count; i++) {
        if (prefixes->items[i][strspn(prefixes->items[i], TOPIC_CHARACTERS)]) {
            return error_set(error, ERROR_SETUP,
                             "--allow-reply-topic takes the start of a topic's name, without wildcards: "
                             "letters, digits, '.', '_' and '-'");
        }
    }
    return true;
}

enum options_result settings_read(struct settings *settings, char *const *words, struct error *error) {
    *settings = (struct settings){0};
    struct option_table tables[TABLE_COUNT + 1];
    list_tables(tables, settings);
    tables[TABLE_COUNT] = common_settings_table(&settings->common);
    struct program program = {
        .name = "sluice-worker",
        .usage = "--model DIR_OR_HUB_ID (--brokers HOST:PORT | --http PORT | --prompt TEXT) [options]",
        .summary =
            "Takes jobs from Kafka, runs them through the model in batches, and streams the tokens back.",
        .tables = tables,
        .table_count = COUNT_OF(tables),
    };
    enum options_result result = options_read(&settings->options, &program, words, error);
    if (result != OPTIONS_RUN) {
        return result;
    }
    bool valid =
        common_settings_apply(&settings->common, &program, error) && check_supported(settings, error) &&
        check_engine(settings, error) && read_forms(settings, error) && check_role(settings, error) &&
        check_replay(settings, error) && check_reply_prefixes(&settings->reply_topic_prefixes, error) &&
        check_something_to_serve(settings, error) && resolve_names(settings, error);
    options_warn_of_repeats(&settings->options);
    return valid ? OPTIONS_RUN : OPTIONS_FAILED;
}

bool settings_amend(struct settings *settings, const struct settings *base, const json_t *changes,
                    struct error *error) {
    *settings = *base;
    settings->is_amended = true;
    struct option_table tables[TABLE_COUNT];
    list_tables(tables, settings);
    return options_amend(&settings->options, &base->options, tables, COUNT_OF(tables), changes, error) &&
           check_supported(settings, error) && check_engine(settings, error) && read_forms(settings, error) &&
           resolve_names(settings, error);
}

void settings_free(struct settings *settings) {
    if (!settings->is_amended) {
        common_settings_free(&settings->common);
    }
    options_free(&settings->options);
}
