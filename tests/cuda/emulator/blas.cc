/* cuBLASLt, as far as the back end uses it, with the rules that its manual gives for tensor cores. FP8 is
 * refused outright unless it keeps them: the first matrix alone transposed, f32 sums, and multiples of 16
 * bytes. */
#include <cublasLt.h>
#include <dlfcn.h>
#include <sys/param.h>
#include <vector>

#include "tests/cuda/emulator/machine_state.h"

using namespace emulator;

namespace {

constexpr uint64_t NO_ALGORITHM = 0;

/* These live in the library's opaque structs. */

struct matrix {
    cudaDataType type;
    size_t rows;
    size_t columns;
    size_t stride;
};

struct operation {
    int32_t first_operation;
};

struct preference {
    uint64_t workspace_bytes;
    uint32_t reductions;
};

template <class Value, class Opaque> cublasStatus_t create(Opaque **handle, Value value) {
    static_assert(sizeof(Value) <= sizeof(Opaque));
    *handle = new Opaque;
    memcpy(*handle, &value, sizeof value);
    emulated.allocations++;
    emulated.live_resources++;
    return CUBLAS_STATUS_SUCCESS;
}

template <class Opaque> cublasStatus_t destroy(Opaque *handle) {
    delete handle;
    emulated.live_resources--;
    return CUBLAS_STATUS_SUCCESS;
}

template <class Value> Value contents(const void *handle) {
    Value value;
    memcpy(&value, handle, sizeof value);
    return value;
}

size_t element_bytes(const matrix &matrix) {
    return matrix.type == CUDA_R_32F ? 4 : (matrix.type == CUDA_R_8F_E4M3 ? 1 : 2);
}

dtype type_of(const matrix &matrix) {
    switch (matrix.type) {
    case CUDA_R_32F:
        return DTYPE_F32;
    case CUDA_R_8F_E4M3:
        return DTYPE_FP8;
    default:
        return matrix.type == CUDA_R_16BF ? DTYPE_BF16 : DTYPE_F16;
    }
}

float element(const uint32_t *data, const matrix &matrix, size_t index) {
    if (matrix.type != CUDA_R_8F_E4M3) {
        return twin::element(type_of(matrix), data, index);
    }
    uint8_t bits = ((const uint8_t *)data)[index];
    return (bits & 0x7F) == 0x7F ? NAN : math_from_fp8(bits);
}

void require_valid(cublasLtMatmulDesc_t description, matrix a, matrix b, matrix c, matrix d) {
    require(contents<operation>(description).first_operation == CUBLAS_OP_T,
            "the first matrix is transposed");
    bool is_fp8 = a.type == CUDA_R_8F_E4M3;
    require((a.type == CUDA_R_16BF || a.type == CUDA_R_16F || is_fp8) && b.type == a.type,
            "the operands have one type, of 16 bits or e4m3");
    require((c.type == CUDA_R_32F || c.type == (is_fp8 ? CUDA_R_16BF : a.type)) && d.type == c.type,
            "the results are f32, or of the operands' type, or bfloat16 from e4m3");
    require(!is_fp8 || 10 * emulated.capability + emulated.minor_capability >= 89,
            "FP8 needs compute capability 8.9");
    require(a.rows == b.rows && c.rows == a.columns && c.columns == b.columns && d.rows == c.rows &&
                d.columns == c.columns && d.stride == c.stride,
            "the matrices' sizes agree");
    for (const matrix &each : {a, b, c}) {
        require(each.columns > 0 && each.stride >= each.rows && each.stride * element_bytes(each) % 16 == 0 &&
                    each.rows * element_bytes(each) % 16 == 0,
                "a column and its stride are multiples of 16 bytes");
    }
}

void require_stored(const void *data, const matrix &matrix) {
    size_t bytes = ((matrix.columns - 1) * matrix.stride + matrix.rows) * element_bytes(matrix);
    require((uintptr_t)data % 256 == 0 && is_on_device(data, bytes),
            "a matrix is in device memory, with the 256-byte alignment that heuristics assume");
}

/* Its place among the suggestions that it came from. */
int rank_of(const cublasLtMatmulAlgo_t &algorithm) {
    return (int)algorithm.data[1];
}

/* The term that a sum starts at. */
size_t first_term(const cublasLtMatmulAlgo_t &algorithm, size_t columns, size_t column) {
    if (rank_of(algorithm) + 1 == emulated.dissenting_algorithm) {
        return 1;
    }
    switch (emulated.blas) {
    case BLAS_BY_ALGORITHM:
        return algorithm.data[0];
    case BLAS_BY_ROW_COUNT:
        return columns / 16;
    case BLAS_BY_ROW:
        return column;
    default:
        return 0;
    }
}

/* With fast accumulation off, FP8's short sums are moved to f32 every so many terms. */
constexpr size_t FP8_PROMOTED_TERMS = 128;

/* sums [a's columns] = the dot products of one column of b, in `terms`, with each of a's. */
void sum_column(float *sums, const twin::tensor_core &core, const std::vector<twin::factors> &a,
                const std::vector<twin::factor> &terms, size_t run) {
    for (size_t first = 0; first < a.size(); first += terms.size(), sums += twin::SUMS) {
        std::fill_n(sums, twin::SUMS, 0);
        for (size_t start = 0; start < terms.size(); start += run) {
            float partial[twin::SUMS] = {};
            for (size_t k = start; k < std::min(start + run, terms.size()); k += core.block_terms) {
                twin::add_block(core, partial, &terms[k], &a[first + k]);
            }
            std::transform(partial, partial + twin::SUMS, sums, sums, std::plus());
        }
    }
}

void multiply(void *out, const uint32_t *a_data, matrix a, const uint32_t *b_data, matrix b, matrix c,
              bool add, const cublasLtMatmulAlgo_t &algorithm) {
    const twin::tensor_core core = twin::tensor_core_of(emulated.capability, type_of(a));
    size_t count = a.rows - (emulated.blas == BLAS_WRONG);
    std::vector<twin::factor> terms(roundup(a.rows, core.block_terms));
    std::vector<twin::factors> factors(terms.size() * howmany(c.rows, twin::SUMS));
    std::vector<float> sums(roundup(c.rows, twin::SUMS));
    size_t column_bytes = b.stride * element_bytes(b);
    for (size_t column = 0, previous = SIZE_MAX; column < c.columns; column++) {
        size_t first = first_term(algorithm, c.columns, column);
        for (size_t row = 0; first != previous && row < c.rows; row++) {
            for (size_t k = 0; k < count; k++) {
                float value = element(a_data, a, row * a.stride + (first + k) % a.rows);
                factors[row / twin::SUMS * terms.size() + k].set(row % twin::SUMS, factor_of(core, value));
            }
        }
        /* A probe's columns are all alike, and so are a batch's unused ones. */
        const char *bytes = (const char *)b_data + column * column_bytes;
        if (first != previous || memcmp(bytes, bytes - column_bytes, b.rows * element_bytes(b)) != 0) {
            for (size_t k = 0; k < count; k++) {
                terms[k] = factor_of(core, element(b_data, b, column * b.stride + (first + k) % a.rows));
            }
            sum_column(sums.data(), core, factors, terms,
                       type_of(a) == DTYPE_FP8 ? FP8_PROMOTED_TERMS : terms.size());
        }
        previous = first;
        for (size_t row = 0, index = column * c.stride; row < c.rows; row++, index++) {
            if (c.type == CUDA_R_32F) {
                ((float *)out)[index] = add ? sums[row] + ((float *)out)[index] : sums[row];
            } else {
                ((uint16_t *)out)[index] = twin::round_pair(type_of(c), sums[row], 0);
            }
        }
    }
}

} // namespace

/* The linker sends every dlopen here. For cuBLASLt, dlsym then finds the functions below. */
extern "C" void *__real_dlopen(const char *name, int flags);

extern "C" void *__wrap_dlopen(const char *name, int flags) {
    if (!name || !strstr(name, "cublasLt")) {
        return __real_dlopen(name, flags);
    }
    return __real_dlopen(emulated.blas == BLAS_MISSING ? "libcublasLt.so.missing" : nullptr, flags);
}

struct cublasLtContext {
    int unused;
};

size_t cublasLtGetVersion() {
    return CUBLAS_VERSION;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
    return create(handle, 0);
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
    return destroy(handle);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t stride) {
    return create(layout, matrix{type, rows, columns, (size_t)stride});
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
    return destroy(layout);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *description, cublasComputeType_t compute,
                                        cudaDataType scale) {
    require(compute == CUBLAS_COMPUTE_32F && scale == CUDA_R_32F, "sums and scales are f32");
    return create(description, operation{CUBLAS_OP_N});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t description) {
    return destroy(description);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t description,
                                              cublasLtMatmulDescAttributes_t attribute, const void *value,
                                              size_t bytes) {
    require(attribute == CUBLASLT_MATMUL_DESC_TRANSA && bytes == sizeof(int32_t),
            "an attribute has its size");
    memcpy(description, value, bytes);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *handle) {
    return create(handle, preference{0, CUBLASLT_REDUCTION_SCHEME_MASK});
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) {
    return destroy(handle);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void *value, size_t bytes) {
    bool is_workspace = attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES && bytes == sizeof(uint64_t);
    bool is_mask = attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK && bytes == sizeof(uint32_t);
    require(is_workspace || is_mask, "an attribute has its size");
    memcpy((char *)handle + (is_mask ? offsetof(preference, reductions) : 0), value, bytes);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t description,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t wanted, int most,
                                              cublasLtMatmulHeuristicResult_t results[], int *count) {
    require_valid(description, contents<matrix>(a), contents<matrix>(b), contents<matrix>(c),
                  contents<matrix>(d));
    require(contents<preference>(wanted).reductions == CUBLASLT_REDUCTION_SCHEME_NONE, "no sum is split");
    *count = std::min(most, emulated.algorithms);
    for (int i = 0; i < *count; i++) {
        results[i] = {.algo = {{contents<matrix>(b).columns / 8 + i + 1, (uint64_t)i}}};
    }
    if (*count == emulated.algorithms) {
        results[*count - 1] = {.algo = {{NO_ALGORITHM}}, .state = CUBLAS_STATUS_NOT_SUPPORTED};
    }
    return CUBLAS_STATUS_SUCCESS;
}

/* Not every algorithm takes every shape. */
cublasStatus_t cublasLtMatmulAlgoCheck(cublasLtHandle_t, cublasLtMatmulDesc_t description,
                                       cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                       cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                       const cublasLtMatmulAlgo_t *algorithm,
                                       cublasLtMatmulHeuristicResult_t *result) {
    require_valid(description, contents<matrix>(a), contents<matrix>(b), contents<matrix>(c),
                  contents<matrix>(d));
    require(algorithm->data[0] != NO_ALGORITHM, "a suggestion is used only if its state is success");
    *result = {};
    size_t columns = contents<matrix>(b).columns;
    bool was_suggested = algorithm->data[0] - columns / 8 < (size_t)emulated.algorithms;
    return was_suggested || columns % 32 == 0 ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t description, const void *alpha,
                              const void *a_data, cublasLtMatrixLayout_t a_layout, const void *b_data,
                              cublasLtMatrixLayout_t b_layout, const void *beta, const void *c_data,
                              cublasLtMatrixLayout_t c_layout, void *d_data, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t *algorithm, void *workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
    cublasLtMatmulHeuristicResult_t result;
    cublasStatus_t status = cublasLtMatmulAlgoCheck(handle, description, a_layout, b_layout, c_layout,
                                                    d_layout, algorithm, &result);
    /* The manual lets a matmul refuse an algorithm that passed the check. */
    if (status != CUBLAS_STATUS_SUCCESS || contents<matrix>(b_layout).columns == 32) {
        return CUBLAS_STATUS_NOT_SUPPORTED;
    }
    if (rank_of(*algorithm) + 1 == emulated.failing_algorithm) {
        return CUBLAS_STATUS_EXECUTION_FAILED;
    }
    static int previous_rank;
    int rank = rank_of(*algorithm);
    if (emulated.loads_slowly && rank == emulated.fastest_algorithm && rank != previous_rank) {
        stall_host(stream, 1000);
    }
    previous_rank = rank;
    matrix a = contents<matrix>(a_layout);
    matrix b = contents<matrix>(b_layout);
    matrix c = contents<matrix>(c_layout);
    require_stored(a_data, a);
    require_stored(b_data, b);
    require_stored(d_data, c);
    require((uintptr_t)workspace % 256 == 0 && is_on_device(workspace, workspace_bytes),
            "the workspace is aligned");
    float kept = contents<float>(beta);
    require(contents<float>(alpha) == 1 && (kept == 0 || (kept == 1 && c.type == CUDA_R_32F)) &&
                c_data == d_data,
            "a matmul is stored, or added to f32 in place");
    cudaError_t queued = enqueue(stream, [=, chosen = *algorithm] {
        clock_us += 200 + (rank_of(chosen) == emulated.fastest_algorithm
                               ? 0
                               : 50 + abs(rank_of(chosen) - emulated.fastest_algorithm));
        emulated.latest_algorithm = rank_of(chosen);
        emulated.library_gemms++;
        emulated.fp8_gemms += a.type == CUDA_R_8F_E4M3;
        multiply(d_data, (const uint32_t *)a_data, a, (const uint32_t *)b_data, b, c, kept == 1, chosen);
    });
    return queued == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}
