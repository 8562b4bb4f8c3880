#include "model/rope.h"

#include <math.h>
#include <string.h>

#include "model/families/family.h"
#include "model/rope_scaling.h"
#include "model/setting.h"

enum {
    ANGLE_MULTIPLE = 4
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

static bool read_count(struct rope *rope, const struct model_config *config, const json_t *parameters,
                       struct error *error) {
    static const char key[] = "partial_rotary_factor";
    double share = 1;
    if (!setting_read_number(&share, parameters, key, error)) {
        return false;
    }
    if (share > 1 || (share < 1 && !config->family->has_phi_rope)) {
        return setting_refuse(key, setting_get(parameters, key), "use a model that rotates whole heads",
                              error);
    }
    int width = (int)(share * config->layers[0].mixer.rope_size);
    rope->count = width / 2;
    return (width > 0 && width % (2 * ANGLE_MULTIPLE) == 0) ||
           setting_refuse(key, setting_get(parameters, key),
                          "use a model that rotates a multiple of 8 elements of a head", error);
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

    struct rope_scaling scaling = {config, &config->ropes[use], parameters};
    bool valid = setting_read_number(&scaling.theta, parameters, "rope_theta", error) &&
                 read_count(scaling.rope, config, parameters, error) && rope_scale(&scaling, error) &&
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
