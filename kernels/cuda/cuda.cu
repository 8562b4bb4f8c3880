#include <stdio.h>

#include "kernels/cuda/attention_plan.cuh"
#include "kernels/cuda/deferred.cuh"
#include "kernels/cuda/gemm.cuh"
#include "kernels/cuda/moe.cuh"
#include "kernels/cuda/operations.cuh"
#include "kernels/cuda/passes.cuh"
#include "kernels/cuda/sampler.cuh"
#include "kernels/cuda/upload.cuh"

constexpr size_t UPLOAD_BYTES = 4 << 20;
constexpr size_t LARGE_GPU_BYTES = (size_t)60 << 30;
constexpr step_limits LARGE_GPU_LIMITS = {.rows = 8192, .spans = 1024};
constexpr step_limits SMALL_GPU_LIMITS = {.rows = 2048, .spans = 256};

struct cuda_backend : backend {
    struct gpu gpu;
    staging uploads;
    struct gemm_state gemm_state;
    struct sampler sampler;
    struct passes passes;
    kv_pool pool;
    struct expert_scratch expert_scratch;
    weight *weights;
    struct experts *experts;
    activation *activations;
};

static cuda_backend *cuda_of(backend *backend) {
    return static_cast<cuda_backend *>(backend);
}

template <class Item> static Item *add_to_list(Item **list) {
    Item *item = (Item *)memory_new(1, sizeof *item);
    item->next = *list;
    *list = item;
    return item;
}

template <class Item> static void free_list(Item *list) {
    while (Item *item = list) {
        list = item->next;
        free(item);
    }
}

static void destroy(backend *backend) {
    cuda_backend *cuda = cuda_of(backend);
    gpu_enter(&cuda->gpu);
    passes_close(&cuda->passes);
    sampler_close(&cuda->sampler);
    staging_close(&cuda->gpu, &cuda->uploads);
    gemm_close(&cuda->gemm_state);
    for (attention_plan *plan : cuda->pool.plans) {
        attention_plan_free(plan);
    }
    gpu_close(&cuda->gpu);
    free_list(cuda->weights);
    free_list(cuda->experts);
    free_list(cuda->activations);
    free(cuda);
}

static weight *load_weight(backend *backend, weight_kind kind, const tensor *parts, int part_count,
                           error *error) {
    cuda_backend *cuda = cuda_of(backend);
    assert(!cuda->activations);
    weight *loaded = add_to_list(&cuda->weights);
    gpu_enter(&cuda->gpu);
    upload_weight(&cuda->gpu, &cuda->uploads, loaded, kind, parts, part_count);
    return gpu_report(&cuda->gpu, error) ? loaded : NULL;
}

static bool load_adapter(backend *backend, weight *matrix, int adapter, const lora_term *terms,
                         int term_count, error *error) {
    cuda_backend *cuda = cuda_of(backend);
    gpu_enter(&cuda->gpu);
    lora_load(&cuda->gpu, &cuda->uploads, &cuda->gemm_state.lora, matrix, adapter, terms, term_count);
    return gpu_report(&cuda->gpu, error);
}

static bool reserve(backend *backend, const step_limits *limits, error *error) {
    cuda_backend *cuda = cuda_of(backend);
    gpu_enter(&cuda->gpu);
    sampler_open(&cuda->sampler, &cuda->gpu, limits->spans);
    lora_reserve(&cuda->gpu, &cuda->gemm_state.lora, limits);
    cuda->gemm_state.host_calls.most_rows = MAX(limits->rows, limits->spans);
    cuda->passes.limits = *limits;
    cuda->passes.common = {
        .gpu = &cuda->gpu, .gemm_state = &cuda->gemm_state, .samples = cuda->sampler.samples};
    passes_reserve(&cuda->passes);
    return gpu_report(&cuda->gpu, error);
}

/* A pass may not allocate, so this also prepares for whatever the activation could be used for. */
static activation *new_activation(backend *backend, extent extent, int width, precision precision,
                                  error *error) {
    cuda_backend *cuda = cuda_of(backend);
    int rows = extent == EXTENT_ROWS ? cuda->passes.limits.rows : cuda->passes.limits.spans;
    gpu_enter(&cuda->gpu);
    if (extent == EXTENT_OUTPUTS && precision == PRECISION_F32) {
        sampler_widen(&cuda->sampler, width);
    }
    activation *made = add_to_list(&cuda->activations);
    made->extent = extent;
    made->precision = precision;
    made->type = precision == PRECISION_F32 ? DTYPE_F32 : backend->operand;
    made->width = width;
    made->stride = padded_width(width);
    gemm_prepare(&cuda->gemm_state, cuda->weights, made, rows);
    made->data = gpu_take(&cuda->gpu, dtype_bytes(made->type, made->stride) * roundup(rows, ROW_MULTIPLE),
                          MEMORY_SCRATCH);
    return gpu_report(&cuda->gpu, error) ? made : NULL;
}

static experts *new_experts(backend *backend, const expert_weights *weights, error *error) {
    cuda_backend *cuda = cuda_of(backend);
    const step_limits *limits = &cuda->passes.limits;
    experts *made = add_to_list(&cuda->experts);
    gpu_enter(&cuda->gpu);
    experts_prepare(&cuda->gpu, &cuda->uploads, made, &cuda->expert_scratch, weights,
                    MAX(limits->rows, limits->spans));
    return gpu_report(&cuda->gpu, error) ? made : NULL;
}

/* The margin has room for the tables of group 0 only. */
static size_t kv_budget_bytes(backend *backend, int windowed_groups) {
    cuda_backend *cuda = cuda_of(backend);
    gpu_enter(&cuda->gpu);
    size_t spare = gpu_spare_bytes(&cuda->gpu);
    return spare - MIN(spare, windowed_groups * passes_table_bytes(&cuda->passes));
}

static kv_pool *new_kv_pool(backend *backend, const kv_layout *layout, int block_count, error *error) {
    cuda_backend *cuda = cuda_of(backend);
    kv_pool *pool = &cuda->pool;
    assert(!cuda->passes.pool);
    gpu_enter(&cuda->gpu);
    pool->layout = *layout;
    pool->is_uniform = kv_layout_is_uniform(layout);
    pool->slots = (size_t)block_count * layout->block_size;
    attention_plans_make(&cuda->gpu, pool, &cuda->passes.limits);
    cuda->passes.pool = pool;
    passes_reserve(&cuda->passes);
    pool->data = (uint8_t *)gpu_take(&cuda->gpu, block_count * layout->block_bytes, MEMORY_POOL);
    return gpu_report(&cuda->gpu, error) ? pool : NULL;
}

static void submit_forward(backend *backend, const batch *batch, forward_pass *pass, void *model) {
    cuda_backend *cuda = cuda_of(backend);
    if (gpu_enter(&cuda->gpu)) {
        passes_submit(&cuda->passes, batch, pass, model);
    }
}

static void submit_sample(backend *backend, activation *logits, const sample_row *rows, int row_count) {
    cuda_backend *cuda = cuda_of(backend);
    if (gpu_enter(&cuda->gpu)) {
        sampler_submit(&cuda->sampler, logits, rows, row_count);
    }
}

static bool wait_for_samples(backend *backend, sample_result *results, error *error) {
    cuda_backend *cuda = cuda_of(backend);
    if (gpu_enter(&cuda->gpu)) {
        sampler_wait(&cuda->sampler, results);
    }
    return gpu_report(&cuda->gpu, error);
}

static void *new_host_memory(backend *backend, size_t bytes, error *error) {
    gpu *gpu = &cuda_of(backend)->gpu;
    gpu_enter(gpu);
    void *memory = gpu_take(gpu, bytes, MEMORY_PINNED);
    return gpu_report(gpu, error) ? memory : NULL;
}

static void export_block(backend *backend, void *host, const kv_pool *pool, int block) {
    gpu *gpu = &cuda_of(backend)->gpu;
    gpu_enter(gpu);
    cuda_copy_block(gpu, pool, block, host, cudaMemcpyDeviceToHost);
}

static void import_block(backend *backend, kv_pool *pool, int block, const void *host) {
    gpu *gpu = &cuda_of(backend)->gpu;
    gpu_enter(gpu);
    cuda_copy_block(gpu, pool, block, const_cast<void *>(host), cudaMemcpyHostToDevice);
}

static bool finish_copies(backend *backend, error *error) {
    gpu *gpu = &cuda_of(backend)->gpu;
    gpu_enter(gpu);
    gpu_finish(gpu);
    return gpu_report(gpu, error);
}

static void write_activation(backend *backend, activation *out, const float *values, int rows) {
    cuda_backend *cuda = cuda_of(backend);
    gpu_enter(&cuda->gpu);
    tensor from = {values, DTYPE_F32, rows, out->width, (size_t)out->width};
    upload_tensor(&cuda->gpu, &cuda->uploads, out->data, out->type, out->stride, &from);
}

/* A GPU that has failed gives NaN. */
static void read_activation(backend *backend, float *values, const activation *in, int rows) {
    gpu *gpu = &cuda_of(backend)->gpu;
    size_t bytes = dtype_bytes(in->type, in->stride) * rows;
    void *copy = memory_new(bytes, 1);
    bool copied = gpu_enter(gpu) && gpu_read(gpu, copy, in->data, bytes);
    for (size_t row = 0; row < (size_t)rows; row++) {
        for (int i = 0; i < in->width; i++) {
            *values++ = copied ? element_at(copy, in->type, row * in->stride + i) : NAN;
        }
    }
    free(copy);
}

/* For an operation that takes over no deferred work. */
template <auto OPERATION, class... Arguments> static void flush_before(step *step, Arguments... arguments) {
    deferred_flush(step);
    OPERATION(step, arguments...);
}

static const backend_ops OPS = {
    .destroy = destroy,
    .load_weight = load_weight,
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
    .export_block = export_block,
    .import_block = import_block,
    .finish_copies = finish_copies,
    .embed = flush_before<cuda_embed>,
    .rope_table = flush_before<cuda_rope_table>,
    .norm = cuda_norm,
    .elementwise = flush_before<cuda_elementwise>,
    .weigh_streams = flush_before<cuda_weigh_streams>,
    .mix_streams = flush_before<cuda_mix_streams>,
    .match_streams = flush_before<cuda_match_streams>,
    .embed_ngrams = flush_before<cuda_embed_ngrams>,
    .convolve = flush_before<cuda_convolve>,
    .scan = flush_before<cuda_scan>,
    .matmul = cuda_matmul,
    .rope_store_kv = flush_before<cuda_rope_store_kv>,
    .mla_store_kv = flush_before<cuda_mla_store_kv>,
    .attend = cuda_attend,
    .compress = flush_before<cuda_compress>,
    .rope_heads = flush_before<cuda_rope_heads>,
    .choose_entries = flush_before<cuda_choose_entries>,
    .attend_sparse = flush_before<cuda_attend_sparse>,
    .moe = flush_before<cuda_moe>,
    .add_from_host = flush_before<cuda_add_from_host>,
    .gather = flush_before<cuda_gather>,
    .write = write_activation,
    .read = read_activation,
};

backend *cuda_backend_new(const cuda_settings *settings, error *error) {
    cuda_backend *cuda = (cuda_backend *)memory_new(1, sizeof *cuda);
    if (gpu_open(&cuda->gpu, settings, cuda->description, sizeof cuda->description) &&
        staging_open(&cuda->gpu, &cuda->uploads, UPLOAD_BYTES)) {
        gemm_open(&cuda->gemm_state, &cuda->gpu);
    }
    if (!gpu_report(&cuda->gpu, error)) {
        destroy(cuda);
        return NULL;
    }
    cuda->ops = &OPS;
    snprintf(cuda->device, sizeof cuda->device, "cuda:%d", settings->index);
    /* cuBLASLt suggests its algorithms by the count of SMs, which a slice of a GPU has fewer of. */
    snprintf(
        cuda->arithmetic, sizeof cuda->arithmetic,
        "cuda kernels 47e4d4068a8f3537, %s, %d processors, CUDA %d, cuBLASLt %zu; newer c0745e4172fceed2",
        cuda->gpu.model, cuda->gpu.sm_count, CUDART_VERSION, blas_version(cuda->gemm_state.blas));
    cuda->medium = "GPU";
    cuda->operand = settings->operand;
    cuda->overlaps_steps = true;
    cuda->suggested = cuda->gpu.total_bytes >= LARGE_GPU_BYTES ? LARGE_GPU_LIMITS : SMALL_GPU_LIMITS;
    cuda->passes.eager = settings->eager;
    cuda->gemm_state.quiet = settings->quiet;
    return cuda;
}
