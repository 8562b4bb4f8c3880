/* What llama.cpp's converter makes of each family: its keys, its tensors' names, and what it does to their
 * values. Read backwards, these tables give the checkpoint as transformers has it. Lists end with a zeroed
 * item. */
#pragma once

#include "hub/gguf/header.h"

struct gguf_key {
    const char *key; /* after "ARCHITECTURE." */
    /* Of config.json, or "rope_scaling.NAME". NULL if `derive` reads it, or if it changes nothing. */
    const char *setting;
};

enum gguf_change {
    GGUF_UNCHANGED,
    GGUF_FLATTENED,   /* a vector that has been given two axes */
    GGUF_SQUEEZED,    /* it has lost its last axis but one, of length 1 */
    GGUF_NEGATED_EXP, /* -exp(x), flattened */
    GGUF_PLUS_ONE,
    GGUF_INTERLEAVED, /* in each head, row i and row i + half have become neighbours */
    GGUF_BETA_ALPHA,  /* DeltaNet's in_proj_b and in_proj_a, which take turns by key heads */
    GGUF_KEY_HEADS,   /* MLA's kv_b_proj was cut in two, and these are its keys' rows, transposed */
    GGUF_DROPPED,     /* it went into the config, or into another tensor */
};

/* A name stands for a whole tensor's, or for what precedes ".weight" or ".bias". */
struct gguf_name {
    const char *gguf; /* after "blk.N." if it is in a layer */
    const char *name; /* after the layer's prefix, likewise */
    enum gguf_change change;
};

/* A layer that has this tensor is of this type. */
struct gguf_layer_type {
    const char *tensor;
    const char *type;
};

enum {
    GGUF_MAX_TABLES = 4
};

struct gguf_architecture {
    const char *name;
    const char *model_type;
    /* Besides those that all have. An earlier table overrules a later one. */
    const struct gguf_key *keys[GGUF_MAX_TABLES];
    const struct gguf_name *names[GGUF_MAX_TABLES];
    const struct gguf_layer_type *layer_types;
    const char *settings; /* a JSON object of what the file's readers are left to know */
    /* Adds the settings that are more than a key under another name. `keys` lack the architecture's prefix.
     */
    void (*derive)(json_t *config, json_t *keys, const struct gguf_header *header);
    const char *layers; /* what precedes a layer's number; NULL for "model.layers" */
    bool has_experts;   /* only for files with an expert_count; they come first where a name has two rows */
};

/* Refuses an unknown one by name. */
const struct gguf_architecture *gguf_architecture_find(const struct gguf_header *header, struct error *error);

/* Both return NULL for what the architecture does not have. */
const struct gguf_key *gguf_architecture_key(const struct gguf_architecture *architecture, const char *key);
const struct gguf_name *gguf_architecture_name(const struct gguf_architecture *architecture,
                                               const char *name);
