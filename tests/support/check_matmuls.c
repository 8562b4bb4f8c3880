#include "base/memory.h"
#include "tests/support/matmul_case.h"

uint64_t check_matmuls(const struct subject *subject) {
    static const struct matmul_shape SHAPES[] = {
        {1, 8, 1, EPILOGUE_STORE, false},        {26, 72, 267, EPILOGUE_STORE, true},
        {13, 576, 64, EPILOGUE_ADD, false},      {9, 136, 33, EPILOGUE_ADD, true},
        {17, 64, 88, EPILOGUE_SILU_GATE, false}, {5, 200, 8, EPILOGUE_SILU_GATE, false},
        {70, 2824, 40, EPILOGUE_STORE, false},
    };
    return matmul_cases_check(subject, SHAPES, COUNT_OF(SHAPES));
}

uint64_t check_epilogues(const struct subject *subject) {
    static const struct matmul_shape SHAPES[] = {
        {35, 64, 88, EPILOGUE_GELU_GATE},
        {35, 40, 72, EPILOGUE_GELU, true},
        {3, 8, 40, EPILOGUE_GELU},
        {35, 48, 56, EPILOGUE_RELU, true},
        {35, 72, 24, EPILOGUE_STORE, true, .stores_operands = true},
        {35, 128, 1, EPILOGUE_STORE, true},
        {35, 56, 6, EPILOGUE_STORE},
        {35, 32, 48, EPILOGUE_STORE, .heads = 3},
        {35, 80, 16, EPILOGUE_STORE, .heads = 5, .stores_operands = true},
        {2, 16, 64, EPILOGUE_STORE, .heads = 1},
    };
    return matmul_cases_check(subject, SHAPES, COUNT_OF(SHAPES));
}

uint64_t check_adapters(const struct subject *subject) {
    static const struct matmul_shape SHAPES[] = {
        {35, 72, 104, EPILOGUE_STORE, true,
         .terms =
             {{1, 0, 56, 16}, {1, 80, 24, 8}, {1, 56, 24, 24}, {2, 56, 24, 8}, {MAX_ADAPTERS, 0, 104, 40}}},
        {35, 64, 40, EPILOGUE_SILU_GATE, .terms = {{1, 0, 40, 8}, {1, 40, 40, 16}, {2, 40, 40, 8}}},
        {14, 40, 24, EPILOGUE_GELU_GATE, .terms = {{2, 0, 48, 8}}},
        {14, 48, 32, EPILOGUE_RELU, true, .terms = {{1, 8, 16, MAX_LORA_RANK}}},
        {14, 56, 48, EPILOGUE_STORE, .extent = EXTENT_OUTPUTS, .terms = {{1, 0, 48, 8}, {2, 0, 48, 16}}},
        {150, 96, 40, EPILOGUE_ADD, false, {DTYPE_I8, INT8_GROUP}, .terms = {{1, 0, 40, 16}, {2, 0, 40, 8}}},
        {14, 128, 24, EPILOGUE_SILU_GATE, false, {DTYPE_U4, 64, true}, .terms = {{1, 0, 48, 8}}},
        {14, 80, 48, EPILOGUE_STORE, false, {DTYPE_FP8, 80}, .terms = {{2, 16, 32, 8}}},
    };
    return matmul_cases_check(subject, SHAPES, COUNT_OF(SHAPES));
}
