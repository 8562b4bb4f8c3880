/* Residuals of several streams. A mixer or an MLP reads a blend of them, and its result is dealt out to them.
 * Such a layer still takes `normed` and adds to `residual`, which then holds only its own result. */
#pragma once

#include "model/layers/layers.h"

/* What reads the streams. */
enum stream_reader {
    READER_MIXER,
    READER_MLP,
    READER_HEAD, /* which writes nothing back */
};

/* A kind numbers its own slots in `struct stream_weights` and in the `scratch` of `struct row_state`. */
struct residual_kind {
    bool (*read_config)(struct stream_config *config, const json_t *settings, struct error *error);
    void (*map_weights)(struct weight_walk *walk, struct stream_weights *weights, enum stream_reader reader);
    /* `gains` and the scratch. */
    void (*make_activations)(struct forward_setup *setup, struct row_state *rows, enum extent extent);
    /* From `streams`, fills `normed`, and `gains` for `write`. `norm` is the reader's own, if it has one. */
    void (*read)(const struct forward *forward, struct step *step, const struct row_state *rows,
                 const struct stream_weights *weights, const struct module_weights *norm,
                 enum stream_reader reader);
    /* Takes `residual` into `streams`. */
    void (*write)(const struct forward *forward, struct step *step, const struct row_state *rows);
};

extern const struct residual_kind HYPER_CONNECTIONS, GATED_RESIDUAL;

/* Before the mixer of some layers, it adds embeddings of the latest tokens to the streams. */
extern const struct sublayer NGRAM_LAYER;

static inline int streams_width(const struct model_config *config) {
    return config->streams.count * config->hidden_size;
}
