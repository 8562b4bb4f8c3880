#include "model/rope.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "model/families/family.h"
#include "model/setting.h"

/* ---- The scalings, which stretch RoPE over a longer context. A position multiplies any error in a
 * frequency, so each step rounds to f32 where transformers does. ---- */

struct rope_scaling {
    struct model_config *config;
    struct rope *rope; /* one of the config's, with its count set */
    const json_t *parameters;
    double theta;
    double share; /* partial_rotary_factor */
};

typedef bool scaler(const struct rope_scaling *scaling, struct error *error);

/* theta^(i / count), the inverse of frequency i. A rounded double is the same f32 under every C library. */
static float base_period(const struct rope_scaling *scaling, int i) {
    float exponent = (float)i / (float)scaling->rope->count;
    return (float)pow((double)(float)scaling->theta, (double)exponent);
}

static bool read_original_length(double *length, const struct rope_scaling *scaling, struct error *error) {
    *length = scaling->config->position_count;
    return setting_read_number(length, scaling->parameters, "original_max_position_embeddings", error);
}

static void allow_context(struct model_config *config, double length) {
    config->context_length = MAX(config->context_length, (int)fmin(length, MAX_CONTEXT));
}

static bool scale_linear(const struct rope_scaling *scaling, struct error *error) {
    double factor = 0;
    if (!setting_read_number(&factor, scaling->parameters, "factor", error)) {
        return false;
    }
    for (int i = 0; i < scaling->rope->count; i++) {
        scaling->rope->frequencies[i] /= (float)factor;
    }
    /* Some configs give the length before scaling and some the length after, as Gemma's are known to. */
    if (!scaling->config->family->has_local_rope) {
        allow_context(scaling->config, factor * scaling->config->position_count);
    }
    return true;
}

struct llama3 {
    double factor;
    double low_factor;
    double high_factor;
    double original_length;
};

/* Long waves are slowed by the factor, short ones are kept, and those between are a blend of the two. */
static float llama3_frequency(const struct llama3 *llama3, float frequency) {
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

static bool scale_llama3(const struct rope_scaling *scaling, struct error *error) {
    struct llama3 llama3 = {0};
    if (!setting_read_number(&llama3.factor, scaling->parameters, "factor", error) ||
        !setting_read_number(&llama3.low_factor, scaling->parameters, "low_freq_factor", error) ||
        !setting_read_number(&llama3.high_factor, scaling->parameters, "high_freq_factor", error) ||
        !read_original_length(&llama3.original_length, scaling, error)) {
        return false;
    }
    if (llama3.high_factor < llama3.low_factor) {
        return error_set(error, ERROR_SETUP, "high_freq_factor must not be below low_freq_factor");
    }
    for (int i = 0; i < scaling->rope->count; i++) {
        scaling->rope->frequencies[i] = llama3_frequency(&llama3, scaling->rope->frequencies[i]);
    }
    return true;
}

struct yarn {
    double original_length;
    double factor;
    double fast_turns;
    double slow_turns;
    double gain; /* mscale and mscale_all_dim; 0 when not given */
    double all_gain;
    bool truncate;
};

/* For these keys, transformers takes 0 to mean absent. */
static bool read_unless_zero(double *out, const json_t *parameters, const char *key, struct error *error) {
    const json_t *value = setting_get(parameters, key);
    bool absent = !value || (json_is_number(value) && json_number_value(value) == 0);
    return absent || setting_read_number(out, parameters, key, error);
}

static bool read_yarn(struct yarn *yarn, const struct rope_scaling *scaling, struct error *error) {
    const json_t *parameters = scaling->parameters;
    *yarn = (struct yarn){.fast_turns = 32, .slow_turns = 1, .truncate = true};
    if (!read_original_length(&yarn->original_length, scaling, error)) {
        return false;
    }
    yarn->factor = scaling->config->position_count / yarn->original_length;
    return setting_read_number(&yarn->factor, parameters, "factor", error) &&
           read_unless_zero(&yarn->fast_turns, parameters, "beta_fast", error) &&
           read_unless_zero(&yarn->slow_turns, parameters, "beta_slow", error) &&
           read_unless_zero(&yarn->gain, parameters, "mscale", error) &&
           read_unless_zero(&yarn->all_gain, parameters, "mscale_all_dim", error) &&
           setting_read_flag(&yarn->truncate, parameters, "truncate", error);
}

static double yarn_magnitude(const struct yarn *yarn, double gain) {
    return yarn->factor <= 1 ? 1 : 0.1 * gain * log(yarn->factor) + 1;
}

/* The index of the frequency that makes so many turns over the original context. */
static double yarn_index(const struct yarn *yarn, const struct rope_scaling *scaling, double turns) {
    return scaling->rope->count * log(yarn->original_length / (turns * 2 * M_PI)) / log(scaling->theta);
}

/* High frequencies are kept and low ones divided by the factor, with a ramp between them. */
static void blend_yarn(const struct yarn *yarn, const struct rope_scaling *scaling) {
    struct rope *rope = scaling->rope;
    double low = yarn_index(yarn, scaling, yarn->fast_turns);
    double high = yarn_index(yarn, scaling, yarn->slow_turns);
    low = fmax(yarn->truncate ? floor(low) : low, 0);
    high = fmin(yarn->truncate ? ceil(high) : high, 2 * rope->count - 1);
    float length = (float)(high == low ? 0.001 : high - low);
    for (int i = 0; i < rope->count; i++) {
        float kept = 1 - fminf(fmaxf(((float)i - (float)low) / length, 0), 1);
        float slowed = 1 / ((float)yarn->factor * base_period(scaling, i));
        rope->frequencies[i] = slowed * (1 - kept) + rope->frequencies[i] * kept;
    }
}

static bool scale_yarn(const struct rope_scaling *scaling, struct error *error) {
    struct model_config *config = scaling->config;
    struct yarn yarn;
    if (!read_yarn(&yarn, scaling, error)) {
        return false;
    }
    blend_yarn(&yarn, scaling);
    double overall = yarn_magnitude(&yarn, yarn.all_gain);
    double magnitude = yarn.gain > 0 && yarn.all_gain > 0 ? yarn_magnitude(&yarn, yarn.gain) / overall
                                                          : yarn_magnitude(&yarn, 1);
    if (!setting_read_number(&magnitude, scaling->parameters, "attention_factor", error)) {
        return false;
    }
    scaling->rope->magnitude = (float)magnitude;
    for (int i = 0; i < config->layer_count; i++) {
        struct mixer_config *mixer = &config->layers[i].mixer;
        if (mixer->kind == MIXER_MLA) {
            mixer->scale = (float)(mixer->scale * overall * overall);
        }
    }
    allow_context(config, yarn.factor * yarn.original_length);
    config->default_context = config->context_length;
    return true;
}

static bool divide_by_list(struct rope *rope, const struct rope_scaling *scaling, const char *key,
                           struct error *error) {
    const json_t *factors = setting_get(scaling->parameters, key);
    bool valid = json_array_size(factors) == (size_t)rope->count;
    for (int i = 0; valid && i < rope->count; i++) {
        double factor = json_number_value(json_array_get(factors, i));
        valid = factor >= FLT_MIN && factor <= FLT_MAX;
        rope->frequencies[i] = valid ? 1 / ((float)factor * base_period(scaling, i)) : 0;
    }
    return valid ||
           error_set(error, ERROR_SETUP, "%s must be a list of %d numbers above 0", key, rope->count);
}

/* GGUF keeps Llama 3's scaling as the factor of each frequency. */
static bool scale_by_factors(const struct rope_scaling *scaling, struct error *error) {
    return divide_by_list(scaling->rope, scaling, "factors", error);
}

/* transformers changes to the long factors as a sequence outgrows the original context, so that its first
 * tokens' keys depend on its later length. A worker keeps to one list for every sequence. */
static bool scale_longrope(const struct rope_scaling *scaling, struct error *error) {
    struct model_config *config = scaling->config;
    double original_length = 0;
    if (!read_original_length(&original_length, scaling, error)) {
        return false;
    }
    double factor = config->position_count / original_length;
    if (!setting_read_number(&factor, scaling->parameters, "factor", error)) {
        return false;
    }
    double magnitude = factor <= 1 ? 1 : sqrt(1 + log(factor) / log(original_length));
    if (!setting_read_number(&magnitude, scaling->parameters, "attention_factor", error)) {
        return false;
    }
    scaling->rope->magnitude = (float)magnitude;
    config->long_rope = *scaling->rope;
    config->default_context = (int)fmin(ceil(original_length), config->context_length);
    return divide_by_list(scaling->rope, scaling, "short_factor", error) &&
           divide_by_list(&config->long_rope, scaling, "long_factor", error);
}

/* A head has the frequencies of whole RoPE, of which only the highest few turn. */
static bool scale_proportional(const struct rope_scaling *scaling, struct error *error) {
    double factor = 1;
    if (!setting_read_number(&factor, scaling->parameters, "factor", error)) {
        return false;
    }
    struct rope *rope = scaling->rope;
    for (int i = 0; i < rope->count; i++) {
        rope->frequencies[i] =
            i + 1 <= scaling->share * rope->count ? rope->frequencies[i] / (float)factor : 0;
    }
    return true;
}

static const json_t *type_of(const json_t *parameters) {
    const json_t *type = setting_get(parameters, "rope_type");
    return type ? type : setting_get(parameters, "type");
}

static const struct {
    const char *type;
    scaler *apply;
    bool of_phi; /* whose early configs have other names for longrope */
} SCALINGS[] = {
    {"linear", scale_linear},     {"factors", scale_by_factors},        {"llama3", scale_llama3},
    {"yarn", scale_yarn},         {"proportional", scale_proportional}, {"longrope", scale_longrope, true},
    {"su", scale_longrope, true}, {"yarn", scale_longrope, true},
};

/* Sets the frequencies and the magnitude, as the parameters' type says. */
static bool rope_scale(const struct rope_scaling *scaling, struct error *error) {
    scaling->rope->magnitude = 1;
    for (int i = 0; i < scaling->rope->count; i++) {
        scaling->rope->frequencies[i] = 1 / base_period(scaling, i);
    }
    const json_t *type = type_of(scaling->parameters);
    if (!type || setting_is_text(type, "default")) {
        return true;
    }
    bool is_phi = scaling->config->family->has_phi_rope;
    for (size_t i = 0; i < COUNT_OF(SCALINGS); i++) {
        if (SCALINGS[i].of_phi == is_phi && setting_is_text(type, SCALINGS[i].type)) {
            return SCALINGS[i].apply(scaling, error) ||
                   error_prefix(error, "%s rotary scaling", SCALINGS[i].type);
        }
    }
    return setting_refuse(
        "rope_type", type,
        is_phi ? "use a model with default or longrope rotary scaling"
               : "use a model with default, linear, llama3, proportional or yarn rotary scaling",
        error);
}

/* ---- Finding the parameters in config.json. ---- */

enum {
    FREQUENCY_MULTIPLE = 4
};

static const char *const LAYER_TYPES[ROPE_USE_COUNT] = {"full_attention", "sliding_attention"};

static bool check_flat(const char *key, json_t *parameters, struct error *error) {
    bool flat = !parameters || json_is_object(parameters);
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (parameters, name, value) {
        flat = flat && !json_is_object(value);
    }
    return flat || setting_refuse(key, parameters, "it must be one object of settings for all layers", error);
}

/* The first mixer that takes these frequencies, or else the first that takes any. NULL without RoPE. */
static const struct mixer_config *find_mixer(const struct model_config *config, enum rope_use use) {
    const struct mixer_config *found = NULL;
    for (int i = config->layer_count - 1; i >= 0; i--) {
        const struct mixer_config *mixer = &config->layers[i].mixer;
        if (mixer->rope_size > 0 && (mixer->rope == use || !found || found->rope != use)) {
            found = mixer;
        }
    }
    return found;
}

static bool read_count(struct rope_scaling *scaling, const struct mixer_config *mixer, const json_t *settings,
                       struct error *error) {
    const char *key = "partial_rotary_factor";
    const json_t *given = setting_get(scaling->parameters, key);
    bool is_proportional = setting_is_text(type_of(scaling->parameters), "proportional");
    bool may_be_partial = is_proportional || scaling->config->family->has_phi_rope ||
                          json_is_true(setting_get(settings, "partial_rope"));
    if (!setting_read_number(&scaling->share, scaling->parameters, key, error)) {
        return false;
    }
    if (scaling->share > 1 || (scaling->share < 1 && !may_be_partial)) {
        return setting_refuse(key, given, "use a model that rotates whole heads", error);
    }
    int width = mixer->rope_size;
    if (mixer->kind == MIXER_MLA && scaling->share < 1) {
        if ((int)(scaling->share * (mixer->mla.nope_size + width)) != width) {
            return setting_refuse(key, given, "use a model where it agrees with qk_rope_head_dim", error);
        }
    } else if (given && !is_proportional) {
        width = (int)(scaling->share * width);
    } else if (!given) {
        key = "rotary_dim";
        given = setting_get(settings, key);
        if (!setting_read_size(&width, settings, key, width, error)) {
            return false;
        }
    }
    scaling->rope->count = width / 2;
    return (width > 0 && width % (2 * FREQUENCY_MULTIPLE) == 0) ||
           setting_refuse(key, given, "use a model that rotates a multiple of 8 elements of a head", error);
}

static bool read_query_scaling(struct model_config *config, const json_t *settings, const json_t *parameters,
                               struct error *error) {
    double beta = 0;
    if (json_is_true(setting_get(settings, "scales_queries")) &&
        !read_unless_zero(&beta, parameters, "llama_4_scaling_beta", error)) {
        return false;
    }
    config->query_scaling.beta = (float)beta;
    return beta == 0 || setting_read_size(&config->query_scaling.period, parameters,
                                          "original_max_position_embeddings", MAX_CONTEXT, error);
}

static bool check_frequencies(const struct rope *rope, struct error *error) {
    for (int i = 0; i < rope->count; i++) {
        if (!(rope->frequencies[i] <= M_PI)) {
            return error_set(error, ERROR_SETUP,
                             "rope_theta or the scaling factor is too small: a position may turn a head by "
                             "half a circle at most");
        }
    }
    return rope->count == 0 || isnormal(rope->magnitude) ||
           error_set(error, ERROR_SETUP, "the rotary scaling has no finite attention_factor");
}

static void copy_setting(json_t *to, const char *key, json_t *value) {
    if (value) {
        json_object_set(to, key, value);
    }
}

/* transformers 4 kept some parameters at the top level, and 5 keeps them all together. `base` and `changes`
 * may be NULL. */
static bool read_rope(struct model_config *config, enum rope_use use, const json_t *settings, json_t *base,
                      json_t *changes, struct error *error) {
    json_t *parameters = json_object();
    copy_setting(parameters, "rope_theta",
                 setting_get(settings, use == ROPE_LOCAL ? "rope_local_base_freq" : "rope_theta"));
    copy_setting(parameters, "partial_rotary_factor", setting_get(settings, "partial_rotary_factor"));
    json_object_update(parameters, base);
    json_object_update(parameters, changes);
    copy_setting(parameters, "original_max_position_embeddings",
                 setting_get(settings, "original_max_position_embeddings"));

    struct rope_scaling scaling = {config, &config->ropes[use], parameters, .share = 1};
    bool valid = setting_read_number(&scaling.theta, parameters, "rope_theta", error) &&
                 read_count(&scaling, find_mixer(config, use), settings, error) &&
                 rope_scale(&scaling, error) && read_query_scaling(config, settings, parameters, error) &&
                 check_frequencies(scaling.rope, error) && check_frequencies(&config->long_rope, error);
    json_decref(parameters);
    return valid;
}

static bool read_for_each_layer_type(struct model_config *config, const json_t *settings,
                                     struct error *error) {
    json_t *all = setting_get(settings, "rope_parameters");
    size_t known = 0;
    for (int use = 0; use < ROPE_USE_COUNT; use++) {
        json_t *own = setting_get(all, LAYER_TYPES[use]);
        json_t *scaling = use == ROPE_GLOBAL ? setting_get(settings, "rope_scaling") : NULL;
        known += json_object_get(all, LAYER_TYPES[use]) != NULL;
        if (!check_flat(LAYER_TYPES[use], own, error) || !check_flat("rope_scaling", scaling, error) ||
            !read_rope(config, use, settings, own, scaling, error)) {
            return false;
        }
    }
    return !all || (json_is_object(all) && json_object_size(all) == known) ||
           setting_refuse("rope_parameters", all, "it must have only full_attention and sliding_attention",
                          error);
}

/* Model cards say to add a rope_scaling for a longer context. It takes the place of all of rope_parameters,
 * so transformers then runs a config that its version 5 saved with the family's default theta. */
static bool check_theta_is_kept(const json_t *settings, struct error *error) {
    const json_t *hidden = setting_get(setting_get(settings, "rope_parameters"), "rope_theta");
    const json_t *own = setting_get(setting_get(settings, "rope_scaling"), "rope_theta");
    return !hidden || own ||
           json_number_value(hidden) == json_number_value(setting_get(settings, "rope_theta")) ||
           error_set(error, ERROR_SETUP,
                     "rope_scaling hides rope_parameters and its rope_theta; move the scaling into "
                     "rope_parameters");
}

bool rope_read(struct model_config *config, const json_t *settings, struct error *error) {
    if (!find_mixer(config, ROPE_GLOBAL)) {
        return true;
    }
    if (config->family->has_local_rope) {
        return read_for_each_layer_type(config, settings, error);
    }
    json_t *scaling = setting_get(settings, "rope_scaling");
    bool has_scaling = json_is_object(scaling) ? json_object_size(scaling) > 0 : scaling != NULL;
    const char *key = has_scaling ? "rope_scaling" : "rope_parameters";
    json_t *parameters = setting_get(settings, key);
    return check_flat(key, parameters, error) && (!has_scaling || check_theta_is_kept(settings, error)) &&
           read_rope(config, ROPE_GLOBAL, settings, parameters, NULL, error);
}
