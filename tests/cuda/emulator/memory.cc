/* The runtime's memory calls. An allocation ends at a page that nothing may touch. */
#include <map>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "tests/cuda/emulator/machine_state.h"

namespace emulator {
namespace {

constexpr size_t ALIGNMENT = 256;
/* Filling all of cuBLASLt's workspace would take most of a test's time. */
constexpr size_t MOST_POISONED_BYTES = 2 << 20;

enum place {
    PAGEABLE,
    PINNED,
    DEVICE
};

struct allocation {
    size_t bytes;
    enum place place;
    char *mapping;
    size_t mapped_bytes;
};

std::map<const char *, allocation> allocations;
size_t device_bytes;

place place_of(const void *pointer, size_t bytes) {
    auto found = allocations.upper_bound((const char *)pointer);
    if (found == allocations.begin()) {
        return PAGEABLE;
    }
    --found;
    return (const char *)pointer + bytes <= found->first + found->second.bytes ? found->second.place
                                                                               : PAGEABLE;
}

cudaError_t allocate(void **memory, size_t bytes, place place) {
    require_no_capture();
    require(bytes > 0, "an allocation is not empty");
    if (bytes > emulated.memory_bytes - (place == DEVICE ? device_bytes : 0)) {
        return cudaErrorMemoryAllocation;
    }
    size_t page = getpagesize();
    size_t usable = roundup(bytes, page);
    char *mapping = (char *)mmap(nullptr, usable + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(mapping != MAP_FAILED && mprotect(mapping, usable, PROT_READ | PROT_WRITE) == 0,
            "the host has memory for the emulator");
    char *start = mapping + usable - roundup(bytes, ALIGNMENT);
    memset(start, NAN_BYTE, MIN(bytes, MOST_POISONED_BYTES));
    allocations[start] = {bytes, place, mapping, usable + page};
    device_bytes += place == DEVICE ? bytes : 0;
    emulated.allocations++;
    emulated.live_resources++;
    *memory = start;
    return cudaSuccess;
}

cudaError_t release(void *memory, place place) {
    require_no_capture();
    require_idle_streams();
    auto found = allocations.find((const char *)memory);
    require(found != allocations.end() && found->second.place == place, "what is freed was allocated so");
    munmap(found->second.mapping, found->second.mapped_bytes);
    device_bytes -= place == DEVICE ? found->second.bytes : 0;
    allocations.erase(found);
    emulated.live_resources--;
    return device_status();
}

} // namespace

bool is_on_device(const void *pointer, size_t bytes) {
    return place_of(pointer, bytes) == DEVICE;
}

} // namespace emulator

using namespace emulator;

cudaError_t cudaMalloc(void **memory, size_t bytes) {
    return allocate(memory, bytes, DEVICE);
}

cudaError_t cudaMallocHost(void **memory, size_t bytes) {
    return allocate(memory, bytes, PINNED);
}

cudaError_t cudaFree(void *memory) {
    return release(memory, DEVICE);
}

cudaError_t cudaFreeHost(void *memory) {
    return release(memory, PINNED);
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    *free_bytes = emulated.memory_bytes - device_bytes;
    *total_bytes = emulated.memory_bytes;
    return device_status();
}

/* It is on the default stream, so it waits for none of ours. */
cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, cudaMemcpyKind kind) {
    require_no_capture();
    require(kind == cudaMemcpyDeviceToHost && is_on_device(from, bytes) && !is_on_device(to, bytes),
            "a blocking copy is from the device to the host");
    memcpy(to, from, bytes);
    return device_status();
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
    require(place_of(to, bytes) == (kind == cudaMemcpyDeviceToHost ? PINNED : DEVICE) &&
                place_of(from, bytes) == (kind == cudaMemcpyHostToDevice ? PINNED : DEVICE),
            "an asynchronous copy is within pinned or device memory, as its kind says");
    return enqueue(stream, [=] { memcpy(to, from, bytes); });
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t stream) {
    require(is_on_device(to, bytes), "what is set is in device memory");
    return enqueue(stream, [=] { memset(to, value, bytes); });
}
