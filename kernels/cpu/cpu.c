#include "kernels/cpu/cpu.h"

#include <stdio.h>
#include <string.h>

#include "base/machine.h"
#include "kernels/cpu/float_mode.h"
#include "kernels/cpu/kv_pool.h"
#include "kernels/cpu/moe.h"
#include "kernels/cpu/ngrams.h"
#include "kernels/cpu/plain_ops.h"
#include "kernels/cpu/weight_pack.h"

enum {
    SUGGESTED_ROWS = 512,
    SUGGESTED_SPANS = 256,
    MOST_KV_MIB = 4096
};

struct cpu {
    struct backend backend;
    struct backend_ops ops;
    const struct isa *isa;
    struct weight_packer weights;
    struct arena step_arena; /* all that is made after `reserve` */
    struct step_limits limits;
    struct step step;
    struct gemm_state gemm_state;
    struct moe_scratch moe_scratch;
    struct sample_result *samples; /* [limits.spans] */
    int sample_count;
    float *sampler_scratch; /* a row of logits for each thread */
    size_t sampler_scratch_capacity;
};

static struct cpu *cpu_of(struct backend *backend) {
    return (struct cpu *)backend;
}

static struct cpu *cpu_of_step(struct step *step) {
    return (struct cpu *)((char *)step - offsetof(struct cpu, step));
}

static void destroy(struct backend *backend) {
    struct cpu *cpu = cpu_of(backend);
    gemm_state_free(&cpu->gemm_state);
    moe_scratch_free(&cpu->moe_scratch);
    threads_free(cpu->step.threads);
    arena_free(&cpu->weights.arena);
    arena_free(&cpu->weights.late_arena);
    arena_free(&cpu->step_arena);
    free(cpu->step.rows);
    free(cpu->step.by_prefix);
    free(cpu->step.row_groups);
    free(cpu->samples);
    free(cpu->sampler_scratch);
    free(cpu);
}

static struct weight *load_weight(struct backend *backend, enum weight_kind kind, const struct tensor *parts,
                                  int part_count, struct error *error) {
    return weight_pack(&cpu_of(backend)->weights, kind, parts, part_count, error);
}

static struct weight *map_weight(struct backend *backend, enum weight_kind kind, const struct tensor *parts,
                                 int part_count, struct error *error) {
    struct cpu *cpu = cpu_of(backend);
    struct arena *panel_arena = kind == WEIGHT_TABLE ? NULL : &cpu->weights.late_arena;
    return weight_map(&cpu->weights, panel_arena, kind, parts, part_count, error);
}

static bool pack_mapped(struct backend *backend, struct weight *matrix) {
    struct cpu *cpu = cpu_of(backend);
    arena_use_huge_pages(&cpu->step_arena);
    return weight_pack_more(matrix, &cpu->weights.late_arena, cpu->step.threads);
}

static bool load_adapter(struct backend *backend, struct weight *matrix, int adapter,
                         const struct lora_term *terms, int term_count, struct error *error) {
    return weight_add_adapter(&cpu_of(backend)->weights, matrix, adapter, terms, term_count, error);
}

static bool reserve(struct backend *backend, const struct step_limits *limits, struct error *error) {
    (void)error;
    struct cpu *cpu = cpu_of(backend);
    cpu->step_arena.starts_small = cpu->weights.late_arena.taken_bytes > 0;
    cpu->limits = *limits;
    cpu->step.rows = memory_new(limits->rows, sizeof *cpu->step.rows);
    cpu->step.by_prefix = memory_new(limits->rows, sizeof *cpu->step.by_prefix);
    cpu->step.row_groups = memory_new(limits->rows, sizeof *cpu->step.row_groups);
    cpu->samples = memory_new(limits->spans, sizeof *cpu->samples);
    return true;
}

static struct activation *new_activation(struct backend *backend, enum extent extent, int width,
                                         enum precision precision, struct error *error) {
    struct cpu *cpu = cpu_of(backend);
    int rows = extent == EXTENT_ROWS ? cpu->limits.rows : cpu->limits.spans;
    struct activation *activation = arena_take(&cpu->step_arena, sizeof *activation, error);
    if (!activation) {
        return NULL;
    }
    *activation =
        activation_shaped(cpu->isa, width, precision == PRECISION_EITHER ? PRECISION_F32 : precision);
    activation->extent = extent;
    activation->data =
        arena_take(&cpu->step_arena, rows * activation->stride * activation->element_bytes, error);
    return activation->data ? activation : NULL;
}

static struct experts *new_experts(struct backend *backend, const struct expert_weights *weights,
                                   struct error *error) {
    return experts_new(&cpu_of(backend)->step_arena, weights, error);
}

/* The prefix cache fills whatever it is given in the end, so half of what is left, and no more than a CPU
 * can usefully attend to. */
static size_t kv_budget_bytes(struct backend *backend, int windowed_groups) {
    (void)windowed_groups;
    const struct cpu *cpu = cpu_of(backend);
    size_t memory = machine_memory_bytes("");
    size_t taken =
        cpu->weights.arena.taken_bytes + cpu->weights.late_arena.taken_bytes + cpu->step_arena.taken_bytes;
    size_t left = memory - MIN(memory, taken);
    return MIN(left / 2, (size_t)MOST_KV_MIB << 20);
}

static struct kv_pool *new_kv_pool(struct backend *backend, const struct kv_layout *layout, int block_count,
                                   struct error *error) {
    struct cpu *cpu = cpu_of(backend);
    return kv_pool_new(&cpu->step_arena, &cpu->step, layout, block_count, cpu->limits.positions, error);
}

static void *new_host_memory(struct backend *backend, size_t bytes, struct error *error) {
    return arena_take(&cpu_of(backend)->step_arena, bytes, error);
}

static void submit_forward(struct backend *backend, const struct batch *batch, forward_pass *pass,
                           void *model) {
    struct cpu *cpu = cpu_of(backend);
    step_prepare(&cpu->step, batch, cpu->samples);
    uint64_t mode = float_mode_enter();
    pass(model, &cpu->step);
    float_mode_restore(mode);
}

struct sample_task {
    struct cpu *cpu;
    struct activation *logits;
    const struct sample_row *rows;
};

static void sample_one_row(const void *task, int row, int thread) {
    const struct sample_task *sample_task = task;
    struct cpu *cpu = sample_task->cpu;
    struct activation *logits = sample_task->logits;
    cpu->isa->sample(&cpu->samples[row], activation_row(logits, row + sample_task->rows[row].logits_shift),
                     cpu->sampler_scratch + thread * logits->stride, logits->width, &sample_task->rows[row]);
}

static void submit_sample(struct backend *backend, struct activation *logits, const struct sample_row *rows,
                          int row_count) {
    struct cpu *cpu = cpu_of(backend);
    cpu->sampler_scratch = memory_grow(cpu->sampler_scratch, &cpu->sampler_scratch_capacity,
                                       threads_count(cpu->step.threads) * logits->stride, sizeof(float));
    cpu->sample_count = row_count;
    struct sample_task sample_task = {cpu, logits, rows};
    uint64_t mode = float_mode_enter();
    threads_run(cpu->step.threads, sample_one_row, &sample_task, row_count);
    float_mode_restore(mode);
}

static bool wait_for_samples(struct backend *backend, struct sample_result *results, struct error *error) {
    (void)error;
    struct cpu *cpu = cpu_of(backend);
    for (int i = 0; i < cpu->sample_count; i++) {
        results[i] = cpu->samples[i];
    }
    return true;
}

static void matmul(struct step *step, struct activation *out, const struct activation *in,
                   const struct weight *weight, const struct weight *bias, enum epilogue epilogue) {
    struct gemm gemm = {.out = *out,
                        .in = *in,
                        .weight = weight,
                        .bias = bias ? bias->values : NULL,
                        .epilogue = epilogue,
                        .rows = step_row_count(step, in)};
    gemm_run(&cpu_of_step(step)->gemm_state, step, &gemm);
}

static void moe(struct step *step, struct activation *out, const struct activation *in,
                const struct activation *scores, const struct experts *experts) {
    struct cpu *cpu = cpu_of_step(step);
    moe_run(&cpu->moe_scratch, &cpu->gemm_state, step, out, in, scores, experts);
}

static struct backend_ops ops_of(const struct isa *isa) {
    return (struct backend_ops){
        .destroy = destroy,
        .load_weight = load_weight,
        .map_weight = map_weight,
        .pack_mapped = pack_mapped,
        .load_adapter = load_adapter,
        .reserve = reserve,
        .new_activation = new_activation,
        .new_experts = new_experts,
        .kv_budget_bytes = kv_budget_bytes,
        .new_kv_pool = new_kv_pool,
        .submit_forward = submit_forward,
        .submit_sample = submit_sample,
        .wait = wait_for_samples,
        .new_host_memory = new_host_memory,
        .export_block = cpu_export_block,
        .import_block = cpu_import_block,
        .finish_copies = cpu_finish_copies,
        .embed = cpu_embed,
        .rope_table = cpu_rope_table,
        .norm = isa->ops.norm,
        .elementwise = isa->ops.elementwise,
        .weigh_streams = isa->ops.weigh_streams,
        .mix_streams = isa->ops.mix_streams,
        .match_streams = isa->ops.match_streams,
        .embed_ngrams = cpu_embed_ngrams,
        .convolve = isa->ops.convolve,
        .scan = isa->ops.scan,
        .matmul = matmul,
        .rope_store_kv = isa->ops.rope_store_kv,
        .mla_store_kv = isa->ops.mla_store_kv,
        .attend = isa->ops.attend,
        .compress = isa->ops.compress,
        .rope_heads = isa->ops.rope_heads,
        .choose_entries = isa->ops.choose_entries,
        .attend_sparse = isa->ops.attend_sparse,
        .moe = moe,
        .gather = cpu_gather,
        .write = cpu_write,
        .read = cpu_read,
    };
}

struct backend *cpu_backend_new(const struct cpu_settings *settings, struct error *error) {
    const struct isa *isa = isa_find(settings->isa, error);
    if (!isa) {
        return NULL;
    }
    int thread_count = settings->threads > 0 ? settings->threads : machine_cores("");
    struct threads *threads = threads_new(thread_count, error);
    if (!threads) {
        return NULL;
    }
    struct cpu *cpu = memory_new(1, sizeof *cpu);
    cpu->ops = ops_of(isa);
    cpu->isa = isa;
    cpu->step.threads = threads;
    cpu->weights = (struct weight_packer){.isa = isa, .threads = threads};
    cpu->gemm_state = gemm_state_new(isa, threads);
    cpu->backend = (struct backend){.ops = &cpu->ops,
                                    .device = "cpu",
                                    .arithmetic = "cpu kernels ca7fb01c7bfb10fc; newer 098f0fbfa58de84a",
                                    .medium = "CPU",
                                    .operand = DTYPE_BF16,
                                    .suggested = {.rows = SUGGESTED_ROWS, .spans = SUGGESTED_SPANS}};
    char processor[64];
    machine_processor_name(processor, sizeof processor, "");
    snprintf(cpu->backend.description, sizeof cpu->backend.description, "%s, %s, %d thread%s", processor,
             isa->name, thread_count, thread_count == 1 ? "" : "s");
    return &cpu->backend;
}
