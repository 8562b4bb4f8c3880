#include "model/families/wrappers.h"

#include <fnmatch.h>
#include <string.h>

#include "base/memory.h"

#define LLAVA_PARTS "*vision_tower.*", "*multi_modal_projector.*"
#define QWEN_PARTS "visual.*", "*.visual.*"

static const struct wrapper WRAPPERS[] = {
    {"gemma3",
     {"Gemma3ForConditionalGeneration"},
     "Gemma3ForSequenceClassification",
     {"gemma3_text"},
     {LLAVA_PARTS}},
    {"gemma4",
     {"Gemma4ForConditionalGeneration"},
     NULL,
     {"gemma4_text"},
     {"*vision_tower.*", "*audio_tower.*", "*embed_vision.*", "*embed_audio.*"}},
    {"gemma4_unified",
     {"Gemma4UnifiedForConditionalGeneration"},
     NULL,
     {"gemma4_unified_text"},
     {"*vision_embedder.*", "*embed_vision.*", "*embed_audio.*"}},
    {"kimi_k25",
     {"KimiK25ForConditionalGeneration", "Kimi_K25ForConditionalGeneration"},
     NULL,
     {"deepseek_v3", "kimi_k2"},
     {"*vision_tower.*", "*mm_projector.*"},
     {"language_model.model.blocks.", "language_model.model.layers."}},
    {"mistral3",
     {"Mistral3ForConditionalGeneration"},
     NULL,
     {"mistral", "ministral3", "mistral4"},
     {LLAVA_PARTS}},
    {"muse_glimmer",
     {"MuseGlimmerForConditionalGeneration"},
     NULL,
     {"muse_glimmer_text"},
     {"*vision_tower.*", "*vision_adapter.*", "*vision_projection.*"}},
    {"qwen3_5",
     {"Qwen3_5ForConditionalGeneration"},
     "Qwen3_5ForSequenceClassification",
     {"qwen3_5_text"},
     {QWEN_PARTS}},
    {"qwen3_5_moe", {"Qwen3_5MoeForConditionalGeneration"}, NULL, {"qwen3_5_moe_text"}, {QWEN_PARTS}},
    {"qwen3_vl", {"Qwen3VLForConditionalGeneration"}, NULL, {"qwen3_vl_text"}, {QWEN_PARTS}},
    {"qwen3_vl_moe", {"Qwen3VLMoeForConditionalGeneration"}, NULL, {"qwen3_vl_moe_text"}, {QWEN_PARTS}},
    {"qwen4",
     {"Qwen4ForConditionalGeneration"},
     "Qwen4ForSequenceClassification",
     {"qwen4_text"},
     {QWEN_PARTS}},
    {"qwen4_exp", {"Qwen4ExpForConditionalGeneration"}, NULL, {"qwen4_exp_text"}, {QWEN_PARTS}},
    {"qwen4_moe", {"Qwen4MoeForConditionalGeneration"}, NULL, {"qwen4_moe_text"}, {QWEN_PARTS}},
};

const char *const WRAPPER_PREFIXES[] = {"language_model.model.", "model.language_model.", "language_model.",
                                        NULL};

const struct wrapper *wrapper_find(const char *model_type) {
    for (size_t i = 0; model_type && i < COUNT_OF(WRAPPERS); i++) {
        if (strcmp(WRAPPERS[i].model_type, model_type) == 0) {
            return &WRAPPERS[i];
        }
    }
    return NULL;
}

bool wrapper_ignores(const struct wrapper *wrapper, const char *tensor) {
    for (size_t i = 0; wrapper && i < COUNT_OF(wrapper->skipped) && wrapper->skipped[i]; i++) {
        if (fnmatch(wrapper->skipped[i], tensor, 0) == 0) {
            return true;
        }
    }
    return false;
}
