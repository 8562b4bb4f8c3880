/* A position multiplies any error in a frequency, so each step here rounds to f32 where transformers does. */
#include "model/rotary.h"

#include <math.h>

#include "base/memory.h"
#include "model/setting.h"

static const double DEFAULT_THETA = 10000;

typedef bool scaling(struct model_config *config, const json_t *parameters, struct error *error);

static bool scale_linear(struct model_config *config, const json_t *parameters, struct error *error) {
    double factor = 0;
    if (!setting_read_number(&factor, parameters, "factor", error)) {
        return false;
    }
    for (int i = 0; i < config->head_size / 2; i++) {
        config->rotary_frequencies[i] /= (float)factor;
    }
    return true;
}

struct llama3_scaling {
    double factor;
    double low_factor;
    double high_factor;
    double original_length;
};

/* Long waves are slowed by the factor, short ones are kept, and those between are a blend of the two. */
static float llama3_frequency(const struct llama3_scaling *llama3, float frequency) {
    float wavelength = (1 / frequency) * (float)(2 * M_PI);
    if (wavelength > (float)(llama3->original_length / llama3->low_factor)) {
        return frequency / (float)llama3->factor;
    }
    if (wavelength < (float)(llama3->original_length / llama3->high_factor)) {
        return frequency;
    }
    float turns = (1 / wavelength) * (float)llama3->original_length;
    float kept = (turns - (float)llama3->low_factor) / (float)(llama3->high_factor - llama3->low_factor);
    return (1 - kept) * frequency / (float)llama3->factor + kept * frequency;
}

static bool scale_llama3(struct model_config *config, const json_t *parameters, struct error *error) {
    struct llama3_scaling llama3 = {.original_length = config->context_length};
    if (!setting_read_number(&llama3.factor, parameters, "factor", error) ||
        !setting_read_number(&llama3.low_factor, parameters, "low_freq_factor", error) ||
        !setting_read_number(&llama3.high_factor, parameters, "high_freq_factor", error) ||
        !setting_read_number(&llama3.original_length, parameters, "original_max_position_embeddings",
                             error)) {
        return false;
    }
    if (llama3.high_factor < llama3.low_factor) {
        return error_set(error, ERROR_SETUP, "high_freq_factor must not be below low_freq_factor");
    }
    for (int i = 0; i < config->head_size / 2; i++) {
        config->rotary_frequencies[i] = llama3_frequency(&llama3, config->rotary_frequencies[i]);
    }
    return true;
}

static const struct {
    const char *type;
    scaling *apply;
} SCALINGS[] = {
    {"linear", scale_linear},
    {"llama3", scale_llama3},
};

static bool apply_scaling(struct model_config *config, const json_t *parameters, struct error *error) {
    const json_t *type = setting_get(parameters, "rope_type");
    if (!type) {
        type = setting_get(parameters, "type");
    }
    if (!type || setting_is_text(type, "default")) {
        return true;
    }
    for (size_t i = 0; i < COUNT_OF(SCALINGS); i++) {
        if (setting_is_text(type, SCALINGS[i].type)) {
            return SCALINGS[i].apply(config, parameters, error) ||
                   error_prefix(error, "%s rotary scaling", SCALINGS[i].type);
        }
    }
    return setting_refuse("rope_type", type, "use a model with default, linear or llama3 rotary scaling",
                          error);
}

/* transformers 4 kept these two settings at the top level; 5 keeps them among the parameters. */
static bool read_shared_settings(double *theta, const json_t *object, struct error *error) {
    const json_t *share = setting_get(object, "partial_rotary_factor");
    if (share && json_number_value(share) != 1) {
        return setting_refuse("partial_rotary_factor", share, "use a model that rotates whole heads", error);
    }
    return setting_read_number(theta, object, "rope_theta", error);
}

static bool check_parameters(const char *key, json_t *parameters, struct error *error) {
    bool flat = !parameters || json_is_object(parameters);
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (parameters, name, value) {
        flat = flat && !json_is_object(value);
    }
    return flat || setting_refuse(key, parameters, "it must be one object of settings for all layers", error);
}

static bool check_frequencies(const struct model_config *config, struct error *error) {
    for (int i = 0; i < config->head_size / 2; i++) {
        if (!(config->rotary_frequencies[i] <= M_PI)) {
            return error_set(error, ERROR_SETUP,
                             "rope_theta or the scaling factor is too small: a position may turn a head by "
                             "half a circle at most");
        }
    }
    return true;
}

bool rotary_read(struct model_config *config, const json_t *root, struct error *error) {
    const char *key = setting_get(root, "rope_scaling") ? "rope_scaling" : "rope_parameters";
    json_t *parameters = setting_get(root, key);
    double theta = DEFAULT_THETA;
    if (!check_parameters(key, parameters, error) || !read_shared_settings(&theta, root, error) ||
        !read_shared_settings(&theta, parameters, error)) {
        return false;
    }
    for (int i = 0; i < config->head_size / 2; i++) {
        float exponent = (float)(2 * i) / (float)config->head_size;
        /* Rounding a double gives the same f32 under every C library. */
        config->rotary_frequencies[i] = 1 / (float)pow((double)(float)theta, (double)exponent);
    }
    return apply_scaling(config, parameters, error) && check_frequencies(config, error);
}
