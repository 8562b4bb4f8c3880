/* wgmma, as the PTX manual defines it. An MMA is computed at its wait. Until then its sums hold NaN, and its
 * tile may not change. */
#include <vector>

#include "tests/cuda/emulator/machine_state.h"

namespace emulator {
namespace {

constexpr int MOST_GROUPS = 16;
constexpr int ROW_BYTES = 128;

struct pending_mma : wgmma_operands {
    int group;
    bool takes_before; /* rather than what an earlier MMA of this wait leaves */
    float before[MOST_GROUPS][4];
    uint32_t fragments[MOST_GROUPS][2];
};

struct thread_mmas {
    std::vector<pending_mma> pending;
    int committed_groups;
    bool has_begun;
};

thread_mmas threads[MOST_THREADS];

uint16_t element_of(const wgmma_operands &product, int term, int column) {
    auto field = [&](int shift) { return (product.b >> shift & 0x3FFF) * 16; };
    int row = product.transposed ? term : column;
    int place = product.transposed ? column : term;
    size_t address =
        field(0) + place / 64 * field(16) + row / 8 * field(32) + row % 8 * ROW_BYTES + place % 64 * 2;
    address ^= address / ROW_BYTES % 8 * 16;
    return ((const uint16_t *)shared_memory(address + 2))[address / 2];
}

/* As mma_sync takes it. */
uint32_t fragment_of(const wgmma_operands &product, int group, int half) {
    int term = 8 * half + threadIdx.x % 4 * 2;
    int column = 8 * group + threadIdx.x % twin::LANES / 4;
    return element_of(product, term, column) | (uint32_t)element_of(product, term + 1, column) << 16;
}

void finish(const pending_mma &product) {
    for (int group = 0; group < product.groups; group++) {
        const uint32_t *b = product.fragments[group];
        require(b[0] == fragment_of(product, group, 0) && b[1] == fragment_of(product, group, 1),
                "a tile stays as it is until the wgmma that reads it has been waited for");
        if (product.takes_before) {
            std::copy_n(product.before[group], 4, product.sums[group]);
        }
        mma_sync(product.operand, product.sums[group], product.a, b[0], b[1]);
    }
}

} // namespace

bool has_unfinished_wgmma() {
    return !threads[threadIdx.x].pending.empty();
}

void wgmma_start(const wgmma_operands &operands) {
    thread_mmas &self = threads[threadIdx.x];
    require(emulated.capability == 9, "only Hopper has wgmma");
    require(self.has_begun, "wgmma_begin comes before a group's products");
    require(operands.b >> 62 == 1, "a descriptor has the swizzle of 128 bytes, the only one with a twin");
    bool follows =
        std::ranges::any_of(self.pending, [&](auto &other) { return other.sums == operands.sums; });
    pending_mma &product =
        self.pending.emplace_back(operands, self.committed_groups, !follows || !operands.adds);
    for (int group = 0; group < operands.groups; group++) {
        for (int i = 0; i < 4; i++) {
            product.before[group][i] = operands.adds ? operands.sums[group][i] : 0;
            operands.sums[group][i] = NAN;
        }
        product.fragments[group][0] = fragment_of(operands, group, 0);
        product.fragments[group][1] = fragment_of(operands, group, 1);
    }
}

void wgmma_wait(int newest) {
    thread_mmas &self = threads[threadIdx.x];
    auto product = self.pending.begin();
    for (; product != self.pending.end() && product->group < self.committed_groups - newest; ++product) {
        finish(*product);
    }
    self.pending.erase(self.pending.begin(), product);
}

} // namespace emulator

using namespace emulator;

uint32_t shared_address(const void *pointer) {
    return (const char *)pointer - (const char *)emulator::shared_memory(0);
}

void wgmma_begin() {
    threads[threadIdx.x].has_begun = true;
}

void wgmma_commit() {
    threads[threadIdx.x].committed_groups++;
    threads[threadIdx.x].has_begun = false;
}
