/* What the emulator's files share. One host thread calls at a time. */
#pragma once

#include <functional>

#include "tests/cuda/emulator/primitives.h"

#include "tests/cuda/emulator/fragments.h"

namespace emulator {

constexpr int MOST_THREADS = 1024;
constexpr size_t HOPPER_SHARED_BYTES = 227 << 10;
constexpr size_t LEAST_SHARED_BYTES = 99 << 10; /* of any supported GPU */
constexpr int NAN_BYTE = 0xFF;

[[noreturn]] void reject(const char *rule);

inline void require(bool kept, const char *rule) {
    if (!kept) {
        reject(rule);
    }
}

inline size_t most_shared_bytes() {
    return emulated.capability == 9 ? HOPPER_SHARED_BYTES : LEAST_SHARED_BYTES;
}

/* blocks.cc */
void run_grid(const kernel &kernel, dim3 grid, size_t shared_bytes);

/* wgmma.cc */
bool has_unfinished_wgmma();

/* memory.cc */
bool is_on_device(const void *pointer, size_t bytes);

/* streams.cc */
extern double clock_us; /* made up: each kernel and matmul adds to it */
cudaError_t device_status();
cudaError_t enqueue(cudaStream_t stream, std::function<void()> work);
void stall_host(cudaStream_t stream, double us); /* the stream runs dry meanwhile */
void require_no_capture();
void require_idle_streams();

} // namespace emulator
