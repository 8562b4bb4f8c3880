#include "model/host_experts.h"

#include <string.h>

#include "base/memory.h"
#include "model/layers/layers.h"

struct host_experts {
    struct backend *cpu;
    int width; /* of the next two */
    struct activation *in;
    struct activation *out;
    struct activation *scores[2]; /* by whether the experts are given */
    int32_t *zeros;               /* [rows] the tokens and blocks of a batch that looks at neither */
};

bool host_experts_can_serve(const struct backend *backend, const struct model_config *config) {
    return config->gating.experts > 0 && backend->ops->add_from_host;
}

struct host_experts *host_experts_new(struct backend *cpu, const struct model_config *config, int rows,
                                      struct error *error) {
    const struct backend_ops *ops = cpu->ops;
    struct host_experts host = {cpu};
    for (int i = 0; i < config->layer_count; i++) {
        const struct mlp_config *mlp = &config->layers[i].mlp;
        struct activation **scores = &host.scores[mlp->choice == CHOICE_BY_TOKEN];
        if (mlp->kind == MLP_MOE && !*scores) {
            host.width = moe_widths(config, mlp).values;
            *scores =
                ops->new_activation(cpu, EXTENT_ROWS, moe_widths(config, mlp).scores, PRECISION_F32, error);
            if (!*scores) {
                return NULL;
            }
        }
    }
    host.in = ops->new_activation(cpu, EXTENT_ROWS, host.width, PRECISION_OPERAND, error);
    host.out = ops->new_activation(cpu, EXTENT_ROWS, host.width, PRECISION_F32, error);
    if (!host.in || !host.out) {
        return NULL;
    }
    host.zeros = memory_new(rows, sizeof *host.zeros);
    return memory_copy(&host, sizeof host);
}

void host_experts_free(struct host_experts *host) {
    if (host) {
        free(host->zeros);
        free(host);
    }
}

struct backend *host_experts_backend(const struct host_experts *host) {
    return host->cpu;
}

static void mix(void *context, struct step *step) {
    const struct host_layer *layer = context;
    const struct host_experts *host = layer->host;
    host->cpu->ops->moe(step, host->out, host->in, host->scores[layer->is_given], layer->experts);
}

void host_experts_run(void *context, float *out, const float *in, const float *scores, int rows) {
    if (rows == 0) {
        return;
    }
    const struct host_layer *layer = context;
    const struct host_experts *host = layer->host;
    struct backend *cpu = host->cpu;
    memset(out, 0, sizeof *out * rows * host->width);
    cpu->ops->write(cpu, host->out, out, rows);
    cpu->ops->write(cpu, host->in, in, rows);
    cpu->ops->write(cpu, host->scores[layer->is_given], scores, rows);
    const struct batch batch = {host->zeros, rows, &(struct span){.row_count = rows}, 1, host->zeros, rows};
    cpu->ops->submit_forward(cpu, &batch, mix, context);
    cpu->ops->read(cpu, out, host->out, rows);
}
