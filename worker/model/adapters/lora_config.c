#include "model/adapters/lora_config.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fnmatch.h>
#include <math.h>
#include <pcre2.h>

#include "base/file.h"
#include "base/memory.h"
#include "kernels/backend.h"
#include "model/setting.h"

enum {
    PEFT_DEFAULT = 8 /* for both r and lora_alpha */
};

struct exception {
    pcre2_code *modules;
    double value;
};

/* The first exception that matches a module decides. */
struct module_setting {
    double usual;
    struct exception *exceptions;
    size_t exception_count;
};

struct lora_config {
    struct module_setting rank;
    struct module_setting alpha;
    bool is_rank_stabilized;
};

/* Those that are read here, that only matter in training, or whose whole effect shows in the saved tensors.
 * PEFT keeps gaining variants, so any other key must be switched off. */
static const char *const UNDERSTOOD_KEYS[] = {
    "alpha_pattern",
    "auto_mapping",
    "base_model_name_or_path",
    "bias",
    "corda_config",
    "ensure_weight_tying",
    "eva_config",
    "exclude_modules",
    "fan_in_fan_out",
    "inference_mode",
    "init_lora_weights",
    "layers_pattern",
    "layers_to_transform",
    "loftq_config",
    "lora_alpha",
    "lora_dropout",
    "megatron_config",
    "megatron_core",
    "modules_to_save",
    "peft_type",
    "peft_version",
    "qalora_group_size",
    "r",
    "rank_pattern",
    "revision",
    "runtime_config",
    "target_modules",
    "task_type",
    "unsloth_*",
    "use_rslora",
    NULL,
};

/* The others, such as PiSSA, change the base model's weights. */
static const char *const PLAIN_INITIALIZATIONS[] = {"gaussian", "eva", "orthogonal", NULL};

/* `list` has shell patterns. */
static bool is_among(const char *text, const char *const *list) {
    while (text && *list && fnmatch(*list, text, 0) != 0) {
        list++;
    }
    return text && *list;
}

static bool is_switched_off(const json_t *value) {
    bool is_container = json_is_array(value) || json_is_object(value);
    return json_is_null(value) || json_is_false(value) ||
           (is_container && json_array_size(value) + json_object_size(value) == 0);
}

static bool check_variant(json_t *settings, struct error *error) {
    const json_t *type = setting_get(settings, "peft_type");
    if (!setting_is_text(type, "LORA")) {
        return setting_refuse("peft_type", type ? type : json_null(), "it must be LORA", error);
    }
    const json_t *start = setting_get(settings, "init_lora_weights");
    if (start && !json_is_boolean(start) && !is_among(json_string_value(start), PLAIN_INITIALIZATIONS)) {
        return setting_refuse("init_lora_weights", start, "have PEFT convert it to a plain LoRA adapter",
                              error);
    }
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (settings, key, value) {
        if (!is_among(key, UNDERSTOOD_KEYS) && !is_switched_off(value)) {
            return setting_refuse(key, value, MERGE_IT, error);
        }
    }
    return true;
}

/* Each leaves `*out` as it is when the key is absent. */
typedef bool value_reader(double *out, const json_t *object, const char *key, struct error *error);

static bool read_rank(double *out, const json_t *object, const char *key, struct error *error) {
    int rank = (int)*out;
    bool read = setting_read_size(&rank, object, key, MAX_LORA_RANK, error);
    *out = rank;
    return read;
}

/* A pattern matches a module's whole name, or all that follows one of its dots. */
static pcre2_code *compile_pattern(const char *pattern, struct error *error) {
    char *expression = memory_format("^(.*\\.)?(%s)$", pattern);
    int status = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)expression, PCRE2_ZERO_TERMINATED, 0, &status, &offset, NULL);
    free(expression);
    if (!code) {
        error_set(error, ERROR_SETUP, "%.200s is not a regular expression", pattern);
    }
    return code;
}

static bool read_setting(struct module_setting *setting, const json_t *settings, const char *key,
                         const char *patterns_key, value_reader *read, struct error *error) {
    setting->usual = PEFT_DEFAULT;
    if (!read(&setting->usual, settings, key, error)) {
        return false;
    }
    json_t *patterns = setting_get(settings, patterns_key);
    if (patterns && !json_is_object(patterns)) {
        return error_set(error, ERROR_SETUP, "%s must be an object", patterns_key);
    }
    setting->exceptions = memory_new(json_object_size(patterns), sizeof *setting->exceptions);
    const char *pattern = NULL;
    json_t *unused = NULL;
    json_object_foreach (patterns, pattern, unused) {
        struct exception *exception = &setting->exceptions[setting->exception_count++];
        exception->modules = compile_pattern(pattern, error);
        if (!exception->modules || !read(&exception->value, patterns, pattern, error)) {
            return error_prefix(error, "%s", patterns_key);
        }
    }
    return true;
}

struct lora_config *lora_config_read(const char *directory, struct error *error) {
    char *path = memory_format("%s/" LORA_CONFIG_FILE, directory);
    json_t *settings = file_read_json(path, error);
    struct lora_config *config = settings ? memory_new(1, sizeof *config) : NULL;
    if (config &&
        !(check_variant(settings, error) &&
          read_setting(&config->rank, settings, "r", "rank_pattern", read_rank, error) &&
          read_setting(&config->alpha, settings, "lora_alpha", "alpha_pattern", setting_read_number, error) &&
          setting_read_flag(&config->is_rank_stabilized, settings, "use_rslora", error))) {
        error_prefix(error, "%s", path);
        lora_config_free(config);
        config = NULL;
    }
    json_decref(settings);
    free(path);
    return config;
}

static void free_setting(struct module_setting *setting) {
    for (size_t i = 0; i < setting->exception_count; i++) {
        pcre2_code_free(setting->exceptions[i].modules);
    }
    free(setting->exceptions);
}

void lora_config_free(struct lora_config *config) {
    free_setting(&config->rank);
    free_setting(&config->alpha);
    free(config);
}

int lora_config_largest_rank(const struct lora_config *config) {
    double largest = config->rank.usual;
    for (size_t i = 0; i < config->rank.exception_count; i++) {
        largest = MAX(largest, config->rank.exceptions[i].value);
    }
    return (int)largest;
}

static double value_for(const struct module_setting *setting, const char *module) {
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    size_t first = 0;
    while (first < setting->exception_count &&
           pcre2_match(setting->exceptions[first].modules, (PCRE2_SPTR)module, PCRE2_ZERO_TERMINATED, 0, 0,
                       match, NULL) < 0) {
        first++;
    }
    pcre2_match_data_free(match);
    return first < setting->exception_count ? setting->exceptions[first].value : setting->usual;
}

struct lora_scaling lora_config_scaling(const struct lora_config *config, const char *module) {
    double rank = value_for(&config->rank, module);
    double divisor = config->is_rank_stabilized ? sqrt(rank) : rank;
    return (struct lora_scaling){(int)rank, value_for(&config->alpha, module) / divisor};
}
