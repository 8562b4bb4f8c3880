#include "tests/support/model_options.h"

#include "base/memory.h"

#define AT(field) offsetof(struct model_options, field)

static const char *const TASKS[] = {"auto", "generate", "score", NULL};
static const char *const KV_DTYPES[] = {"auto", "fp8", NULL};

static const struct option_spec SPECS[] = {
    {"task", OPTION_CHOICE, AT(task), NULL, "What the model does", .choices = TASKS},
    {"quantization", OPTION_CHOICE, AT(quantization), NULL, "For weights", .choices = QUANTIZATION_NAMES},
    {"kv-cache-dtype", OPTION_CHOICE, AT(kv_cache_dtype), NULL, "For keys and values", .choices = KV_DTYPES},
    {"lora-modules", OPTION_LIST, AT(lora_modules), "NAME=DIR", "An adapter to serve"},
    {"adapters-dir", OPTION_TEXT, AT(adapters_dir), "DIR", "Adapters to merge"},
    {"combination-type", OPTION_CHOICE, AT(combination), NULL, "How to merge", .choices = COMBINATION_NAMES},
};

struct option_table model_options_table(struct model_options *target) {
    return (struct option_table){"Model", SPECS, COUNT_OF(SPECS), target};
}

struct model_settings model_options_settings(const struct model_options *options) {
    return (struct model_settings){
        .task = options->task,
        .quantization = options->quantization,
        .adapters = {options->lora_modules.items, options->lora_modules.count, options->adapters_dir,
                     options->combination},
        .kv_fp8 = options->kv_cache_dtype != 0,
    };
}
