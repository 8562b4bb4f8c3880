/* The options of the tools that load a model, named as the worker names them. */
#pragma once

#include "base/options.h"
#include "model/model.h"

struct model_options {
    int task;
    int quantization;
    struct option_list lora_modules;
    const char *adapters_dir;
    int combination;
    int kv_cache_dtype;
};

struct option_table model_options_table(struct model_options *target);

/* Without limits or a block size. */
struct model_settings model_options_settings(const struct model_options *options);
