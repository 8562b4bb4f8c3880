/* A GGUF file's keys, as the config.json that it was made from. */
#pragma once

#include "hub/gguf/architecture.h"

/* A new object. Refuses, by name, a key that the architecture does not have. `header` lists the tensors of
 * all the model's files, though perhaps without their data. */
json_t *gguf_config_make(const struct gguf_architecture *architecture, const struct gguf_header *header,
                         struct error *error);

/* ---- The architectures' `derive` functions. ---- */

typedef void gguf_deriver(json_t *config, json_t *keys, const struct gguf_header *header);

gguf_deriver gguf_derive_deepseek, gguf_derive_deltanet, gguf_derive_gemma3, gguf_derive_gemma4,
    gguf_derive_glm4, gguf_derive_glm5, gguf_derive_granite, gguf_derive_mla, gguf_derive_muse,
    gguf_derive_nemotron, gguf_derive_olmo, gguf_derive_phi3;
