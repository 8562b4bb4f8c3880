/* Runs a grid, one block at a time. */
#include <memory>
#include <numeric>
#include <random>
#include <ucontext.h>
#include <vector>

#include "tests/cuda/emulator/machine_state.h"

uint3 threadIdx;
uint3 blockIdx;
dim3 gridDim;

namespace emulator {
namespace {

using twin::LANES;

constexpr size_t STACK_BYTES = 64 << 10;

/* Why a fiber stopped. A barrier is its line number, so that two barriers do not pass for one. */
enum stop {
    FINISHED = -1,
    EXCHANGE = -2,
    MULTIPLY_BF16 = -3,
    MULTIPLY_F16 = -4,
    LOAD = -5,
    LOAD_TRANSPOSED = -6,
};

struct pending_copy {
    uint4 *to;
    uint4 bytes;
    int group;
};

struct fiber {
    void *context[5];
    std::unique_ptr<char[]> stack;
    int stop;
    std::vector<pending_copy> copies;
    int committed_groups;
    bool has_waited;
};

/* The arguments and results of the running warp's collective. */
struct collective {
    uint64_t given[LANES];
    uint64_t exchanged[LANES];
    twin::mma_fragments fragments[LANES];
    const void *rows[LANES];
    uint32_t loaded[LANES][4];
};

fiber fibers[MOST_THREADS];
void *scheduler_context[5];
collective warp;
const kernel *running;
alignas(1024) unsigned char shared[HOPPER_SHARED_BYTES];
size_t shared_size;
std::minstd_rand order;

/* These switch stacks with no system call, which swapcontext would make. */
[[gnu::noipa]] void jump(void **to) {
    __builtin_longjmp(to, 1);
}

[[gnu::noipa]] void switch_to(void **to, void **from) {
    if (__builtin_setjmp(from) == 0) {
        jump(to);
    }
}

int lane() {
    return threadIdx.x % LANES;
}

void yield(int stop) {
    fiber &self = fibers[threadIdx.x];
    self.stop = stop;
    switch_to(scheduler_context, self.context);
}

void fiber_main() {
    for (;;) {
        yield(FINISHED);
        fibers[threadIdx.x].has_waited = !running->must_wait;
        running->run(running->arguments);
        require(fibers[threadIdx.x].has_waited, "a thread waits for the kernels ahead before it ends");
        require(fibers[threadIdx.x].copies.empty(), "a thread waits for its copies before it ends");
        require(!has_unfinished_wgmma(), "a thread waits for its wgmma before it ends");
    }
}

[[gnu::noipa]] void start_fiber(int thread) {
    static ucontext_t context;
    fibers[thread].stack.reset(new char[STACK_BYTES]);
    getcontext(&context);
    /* Uneven tops spread the stacks over the cache's sets. */
    context.uc_stack = {fibers[thread].stack.get(), 0, STACK_BYTES - thread % 16 * 1024};
    makecontext(&context, fiber_main, 0);
    threadIdx.x = thread;
    if (__builtin_setjmp(scheduler_context) == 0) {
        setcontext(&context);
    }
}

void complete(int stop) {
    if (stop == EXCHANGE) {
        std::copy_n(warp.given, LANES, warp.exchanged);
    } else if (stop == MULTIPLY_BF16) {
        twin::mma_sync(emulated.capability, DTYPE_BF16, warp.fragments);
    } else if (stop == MULTIPLY_F16) {
        twin::mma_sync(emulated.capability, DTYPE_F16, warp.fragments);
    } else {
        twin::ldmatrix(warp.loaded, warp.rows, stop == LOAD_TRANSPOSED);
    }
}

/* Until it finishes or reaches a barrier, which it returns. */
int run_warp(int first_thread) {
    int shuffle = order() % LANES;
    for (;;) {
        for (int i = 0; i < LANES; i++) {
            threadIdx.x = first_thread + (i ^ shuffle);
            switch_to(fibers[threadIdx.x].context, scheduler_context);
            require(fibers[threadIdx.x].stop == fibers[first_thread + shuffle].stop,
                    "a warp's lanes all reach the same barrier or collective");
        }
        int stop = fibers[first_thread].stop;
        if (stop >= FINISHED) {
            return stop;
        }
        complete(stop);
    }
}

void run_block(std::vector<int> &warps) {
    memset(shared, NAN_BYTE, shared_size);
    for (int stop = 0; stop != FINISHED;) {
        std::shuffle(warps.begin(), warps.end(), order);
        stop = run_warp(warps[0] * LANES);
        for (size_t i = 1; i < warps.size(); i++) {
            require(run_warp(warps[i] * LANES) == stop, "a block's warps all reach the same barrier");
        }
    }
}

void require_shared(const uint4 *chunk) {
    size_t offset = (uintptr_t)chunk - (uintptr_t)shared;
    require(offset < shared_size && offset % sizeof *chunk == 0, "a chunk is aligned, and in shared memory");
}

} // namespace

void run_grid(const kernel &kernel, dim3 grid, size_t shared_bytes) {
    for (int thread = 0; thread < kernel.threads; thread++) {
        if (!fibers[thread].stack) {
            start_fiber(thread);
        }
    }
    running = &kernel;
    gridDim = grid;
    shared_size = shared_bytes;
    std::vector<int> warps(kernel.threads / LANES);
    std::iota(warps.begin(), warps.end(), 0);
    std::vector<unsigned> blocks(grid.x * grid.y);
    std::iota(blocks.begin(), blocks.end(), 0);
    std::shuffle(blocks.begin(), blocks.end(), order);
    for (unsigned block : blocks) {
        blockIdx = {block % grid.x, block / grid.x, 0};
        run_block(warps);
    }
}

void *shared_memory(size_t bytes) {
    require(bytes <= shared_size, "a kernel is launched with the shared memory that it uses");
    return shared;
}

void cp_async_wait(int newest) {
    fiber &self = fibers[threadIdx.x];
    auto copy = self.copies.begin();
    for (; copy != self.copies.end() && copy->group < self.committed_groups - newest; ++copy) {
        *copy->to = copy->bytes;
    }
    self.copies.erase(self.copies.begin(), copy);
}

void ldmatrix(uint32_t *out, int count, const uint4 *row, bool transposed) {
    require_shared(row);
    warp.rows[lane()] = row;
    yield(transposed ? LOAD_TRANSPOSED : LOAD);
    std::copy_n(warp.loaded[lane()], count, out);
}

uint64_t exchange(uint64_t bits, int mask) {
    warp.given[lane()] = bits;
    yield(EXCHANGE);
    return warp.exchanged[lane() ^ mask];
}

void mma_sync(dtype operand, float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    warp.fragments[lane()] = {{a[0], a[1], a[2], a[3]}, {b0, b1}, {sums[0], sums[1], sums[2], sums[3]}};
    yield(operand == DTYPE_BF16 ? MULTIPLY_BF16 : MULTIPLY_F16);
    memcpy(sums, warp.fragments[lane()].sums, sizeof sums);
}

uint32_t fma_pairs(dtype operand, uint32_t a, uint32_t b, uint32_t c) {
    return twin::fma_pairs(operand, a, b, c);
}

} // namespace emulator

using namespace emulator;

void __syncthreads(int line) {
    yield(line);
}

void cp_async(uint4 *to, const void *from, bool present) {
    require_shared(to);
    require((uintptr_t)from % sizeof *to == 0 && is_on_device(from, sizeof *to),
            "a copy's source is aligned, and in device memory");
    fiber &self = fibers[threadIdx.x];
    self.copies.push_back({to, present ? *(const uint4 *)from : uint4{}, self.committed_groups});
    memset(to, NAN_BYTE, sizeof *to);
}

void prefetch(const void *from) {
    require(is_on_device(from, 1), "what is prefetched is in device memory");
}

void pdl_wait() {
    fibers[threadIdx.x].has_waited = true;
}

void cp_async_commit() {
    fibers[threadIdx.x].committed_groups++;
}

uint32_t round_pair(dtype operand, float low, float high) {
    return twin::round_pair(operand, low, high);
}

float fast_exp2(float power) {
    return twin::fast_exp2(power);
}
