/* PEFT's adapter_config.json. */
#pragma once

#include <jansson.h>

#include "base/error.h"

#define LORA_CONFIG_FILE "adapter_config.json"
#define MERGE_IT "merge this adapter into the model with PEFT, and serve the result"

struct lora_config;

/* Refuses, by name, a setting that makes the adapter anything other than a sum of low-rank terms. */
struct lora_config *lora_config_read(const char *directory, struct error *error);
void lora_config_free(struct lora_config *config);

/* The largest rank that it names. */
int lora_config_largest_rank(const struct lora_config *config);

struct lora_scaling {
    int rank;
    double scale;
};

/* For a module as transformers names it. */
struct lora_scaling lora_config_scaling(const struct lora_config *config, const char *module);
