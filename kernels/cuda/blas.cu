#include "kernels/cuda/blas.cuh"

#include <cublasLt.h>
#include <dlfcn.h>

#define TEXT_OF(macro) QUOTED(macro)
#define QUOTED(words) #words
#define LIBRARY_NAME "libcublasLt.so." TEXT_OF(CUBLAS_VER_MAJOR)

#define EACH_FUNCTION(DO)                                                                                    \
    DO(Create);                                                                                              \
    DO(Destroy);                                                                                             \
    DO(GetVersion);                                                                                          \
    DO(Matmul);                                                                                              \
    DO(MatmulAlgoCheck);                                                                                     \
    DO(MatmulAlgoGetHeuristic);                                                                              \
    DO(MatmulDescCreate);                                                                                    \
    DO(MatmulDescDestroy);                                                                                   \
    DO(MatmulDescSetAttribute);                                                                              \
    DO(MatmulPreferenceCreate);                                                                              \
    DO(MatmulPreferenceDestroy);                                                                             \
    DO(MatmulPreferenceSetAttribute);                                                                        \
    DO(MatrixLayoutCreate);                                                                                  \
    DO(MatrixLayoutDestroy)

/* What NVIDIA recommends for Hopper. */
static const uint64_t WORKSPACE_BYTES = 32 << 20;

static_assert(sizeof(blas_algorithm) == sizeof(cublasLtMatmulAlgo_t));

/* cuBLASLt is column-major, so it sees out' = weight * in', with the weight stored transposed. */
struct blas_problem {
    blas_problem *next;
    blas_shape shape;
    cublasLtMatrixLayout_t weight;
    cublasLtMatrixLayout_t in;
    cublasLtMatrixLayout_t out;
};

struct blas {
#define DECLARE(name) decltype(&cublasLt##name) name
    EACH_FUNCTION(DECLARE);
    struct gpu *gpu;
    cublasLtHandle_t handle;
    cublasLtMatmulDesc_t operation;
    cublasLtMatmulPreference_t preference;
    void *workspace;
    blas_problem *problems;
};

static bool check(blas *blas, cublasStatus_t status) {
    error *failure = &blas->gpu->failure;
    if (status != CUBLAS_STATUS_SUCCESS && failure->code == ERROR_NONE) {
        error_set(failure, ERROR_INTERNAL, "cuBLASLt failed on GPU %d with status %d", blas->gpu->index,
                  (int)status);
    }
    return failure->code == ERROR_NONE;
}

static bool find_functions(blas *blas) {
    void *library = dlopen(LIBRARY_NAME, RTLD_NOW);
    bool found = library;
#define FIND(name) found = found && (blas->name = (decltype(blas->name))dlsym(library, "cublasLt" #name))
    EACH_FUNCTION(FIND);
    return found || error_set(&blas->gpu->failure, ERROR_SETUP,
                              "%s: put the CUDA Toolkit's lib folder in LD_LIBRARY_PATH, or use --device cpu",
                              dlerror());
}

static bool configure(blas *blas) {
    const int32_t transposed = CUBLAS_OP_T;
    const uint32_t no_split = CUBLASLT_REDUCTION_SCHEME_NONE;
    return check(blas, blas->Create(&blas->handle)) &&
           check(blas, blas->MatmulDescCreate(&blas->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F)) &&
           check(blas, blas->MatmulDescSetAttribute(blas->operation, CUBLASLT_MATMUL_DESC_TRANSA, &transposed,
                                                    sizeof transposed)) &&
           check(blas, blas->MatmulPreferenceCreate(&blas->preference)) &&
           check(blas, blas->MatmulPreferenceSetAttribute(blas->preference,
                                                          CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                          &WORKSPACE_BYTES, sizeof WORKSPACE_BYTES)) &&
           check(blas, blas->MatmulPreferenceSetAttribute(blas->preference,
                                                          CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                                          &no_split, sizeof no_split));
}

blas *blas_open(gpu *gpu) {
    blas *opened = (blas *)memory_new(1, sizeof *opened);
    opened->gpu = gpu;
    if (find_functions(opened) && configure(opened)) {
        opened->workspace = gpu_take(gpu, WORKSPACE_BYTES, MEMORY_SCRATCH);
    }
    return opened;
}

size_t blas_version(const blas *blas) {
    return blas->GetVersion();
}

template <class Handle> static void destroy(cublasStatus_t (*function)(Handle), Handle handle) {
    if (handle) {
        function(handle);
    }
}

void blas_close(blas *blas) {
    if (!blas) {
        return;
    }
    gpu_release(blas->gpu, blas->workspace);
    while (blas_problem *problem = blas->problems) {
        blas->problems = problem->next;
        destroy(blas->MatrixLayoutDestroy, problem->weight);
        destroy(blas->MatrixLayoutDestroy, problem->in);
        destroy(blas->MatrixLayoutDestroy, problem->out);
        free(problem);
    }
    destroy(blas->MatmulPreferenceDestroy, blas->preference);
    destroy(blas->MatmulDescDestroy, blas->operation);
    destroy(blas->Destroy, blas->handle);
    free(blas);
}

static cudaDataType library_type(dtype type) {
    if (type == DTYPE_F32) {
        return CUDA_R_32F;
    }
    return type == DTYPE_FP8 ? CUDA_R_8F_E4M3 : (type == DTYPE_BF16 ? CUDA_R_16BF : CUDA_R_16F);
}

blas_problem *blas_describe(blas *blas, blas_shape shape) {
    blas_problem *problem = (blas_problem *)memory_new(1, sizeof *problem);
    problem->next = blas->problems;
    problem->shape = shape;
    blas->problems = problem;
    cudaDataType operand = library_type(shape.type);
    check(blas,
          blas->MatrixLayoutCreate(&problem->weight, operand, shape.inputs, shape.outputs, shape.inputs));
    check(blas, blas->MatrixLayoutCreate(&problem->in, operand, shape.inputs, shape.rows, shape.in_stride));
    check(blas, blas->MatrixLayoutCreate(&problem->out, library_type(shape.out_type), shape.outputs,
                                         shape.rows, shape.outputs));
    return problem;
}

blas_shape blas_shape_of(const blas_problem *problem) {
    return problem->shape;
}

int blas_suggest(blas *blas, blas_algorithm *algorithms, int most, const blas_problem *problem) {
    cublasLtMatmulHeuristicResult_t results[BLAS_MOST_ALGORITHMS];
    int count = 0;
    cublasStatus_t status =
        blas->MatmulAlgoGetHeuristic(blas->handle, blas->operation, problem->weight, problem->in,
                                     problem->out, problem->out, blas->preference, most, results, &count);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || !check(blas, status)) {
        return 0;
    }
    int usable = 0;
    for (int i = 0; i < count; i++) {
        if (results[i].state == CUBLAS_STATUS_SUCCESS) {
            memcpy(&algorithms[usable++], &results[i].algo, sizeof *algorithms);
        }
    }
    return usable;
}

bool blas_accepts(blas *blas, const blas_problem *problem, const blas_algorithm *algorithm) {
    cublasLtMatmulHeuristicResult_t result;
    cublasStatus_t status =
        blas->MatmulAlgoCheck(blas->handle, blas->operation, problem->weight, problem->in, problem->out,
                              problem->out, (const cublasLtMatmulAlgo_t *)algorithm, &result);
    return status == CUBLAS_STATUS_SUCCESS && result.workspaceSize <= WORKSPACE_BYTES;
}

bool blas_multiply(blas *blas, void *out, const void *in, const void *weight, bool add,
                   const blas_problem *problem, const blas_algorithm *algorithm) {
    const float one = 1;
    const float kept = add ? 1 : 0;
    cublasStatus_t status =
        blas->Matmul(blas->handle, blas->operation, &one, weight, problem->weight, in, problem->in, &kept,
                     out, problem->out, out, problem->out, (const cublasLtMatmulAlgo_t *)algorithm,
                     blas->workspace, WORKSPACE_BYTES, blas->gpu->stream);
    return status == CUBLAS_STATUS_SUCCESS;
}
