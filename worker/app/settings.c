#include "app/settings.h"

#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"
#include "kafka/topics.h"

enum {
    MAX_NAME_BYTES = 256,
    MAX_DEVICE_DIGITS = 3,
};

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
    if (!text_is_printable(name) || strlen(name) > MAX_NAME_BYTES) {
        return error_set(error, ERROR_SETUP, "give %s at most %d bytes of UTF-8, without control characters",
                         flag, MAX_NAME_BYTES);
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
    struct option_table tables[SETTINGS_WORKER_TABLE_COUNT + 1];
    settings_worker_tables(tables, settings);
    tables[SETTINGS_WORKER_TABLE_COUNT] = common_settings_table(&settings->common);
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
    bool valid = common_settings_apply(&settings->common, &program, error) &&
                 check_supported(settings, error) && check_engine(settings, error) &&
                 check_role(settings, error) && check_replay(settings, error) &&
                 check_reply_prefixes(&settings->reply_topic_prefixes, error) &&
                 check_something_to_serve(settings, error) && resolve_names(settings, error);
    options_warn_of_repeats(&settings->options);
    return valid ? OPTIONS_RUN : OPTIONS_FAILED;
}

bool settings_amend(struct settings *settings, const struct settings *base, const json_t *changes,
                    struct error *error) {
    *settings = *base;
    settings->is_amended = true;
    struct option_table tables[SETTINGS_WORKER_TABLE_COUNT];
    settings_worker_tables(tables, settings);
    return options_amend(&settings->options, &base->options, tables, COUNT_OF(tables), changes, error) &&
           check_supported(settings, error) && check_engine(settings, error) &&
           resolve_names(settings, error);
}

void settings_free(struct settings *settings) {
    if (!settings->is_amended) {
        common_settings_free(&settings->common);
    }
    options_free(&settings->options);
}
