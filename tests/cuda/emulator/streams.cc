/* The runtime's devices, streams, events and graphs. */
#include <cstdio>
#include <deque>
#include <map>
#include <set>
#include <thread>
#include <vector>

#include "tests/cuda/emulator/machine_state.h"

emulated_machine emulated = {.devices = 2,
                             .driver_version = CUDART_VERSION,
                             .capability = 9,
                             .processors = 6,
                             .memory_bytes = 128 << 20,
                             .algorithms = 3};

struct CUgraph_st {
    std::vector<std::function<void()>> nodes;
};

struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
    int device;
    std::deque<std::function<void()>> queue;
    long done;
    CUgraph_st *capture;
};

struct CUevent_st {
    CUstream_st *stream;
    long position;
    bool is_timed;
    double time_us;
};

namespace emulator {

double clock_us;

namespace {

thread_local int device;
thread_local bool in_host_function;
std::set<CUstream_st *> streams;
std::map<void (*)(const void *), size_t> allowed_shared_bytes;

template <class Resource> cudaError_t create(Resource **resource, Resource value) {
    *resource = new Resource(std::move(value));
    emulated.allocations++;
    emulated.live_resources++;
    return cudaSuccess;
}

template <class Resource> cudaError_t destroy(Resource *resource) {
    require(resource, "what is destroyed exists");
    delete resource;
    emulated.live_resources--;
    return cudaSuccess;
}

cudaError_t run_until(CUstream_st *stream, long position) {
    for (; stream->done < position; stream->done++) {
        if (device_status() == cudaSuccess) {
            stream->queue.front()();
        }
        stream->queue.pop_front();
    }
    return device_status();
}

void require_no_host_function() {
    require(!in_host_function, "a host function makes no CUDA call");
}

long end_of(const CUstream_st *stream) {
    return stream->done + stream->queue.size();
}

} // namespace

void reject(const char *rule) {
    fprintf(stderr, "emulator: broken rule: %s\n", rule);
    abort();
}

cudaError_t device_status() {
    require_no_host_function();
    bool failed = (emulated.failing_launch != 0 && emulated.launches >= emulated.failing_launch) ||
                  (emulated.failing_graph != 0 && emulated.graph_launches >= emulated.failing_graph);
    return failed ? cudaErrorIllegalAddress : cudaSuccess;
}

void require_no_capture() {
    require_no_host_function();
    for (const CUstream_st *stream : streams) {
        require(!stream->capture, "a capture neither waits nor allocates");
    }
}

void stall_host(cudaStream_t stream, double us) {
    run_until(stream, end_of(stream));
    clock_us += us;
}

void require_idle_streams() {
    for (const CUstream_st *stream : streams) {
        require(stream->queue.empty(), "memory is freed only when no work can use it");
    }
}

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work) {
    require(streams.contains(stream) && stream->device == device,
            "a stream is of the thread's current device");
    if (stream->capture) {
        stream->capture->nodes.push_back(std::move(work));
    } else {
        stream->queue.push_back(std::move(work));
    }
    return device_status();
}

cudaError_t allow_shared(void (*run)(const void *), size_t bytes) {
    require(bytes <= most_shared_bytes(), "a block's shared memory fits the GPU");
    allowed_shared_bytes[run] = bytes;
    return cudaSuccess;
}

cudaError_t launch(const kernel &kernel, dim3 grid, size_t shared_bytes, cudaStream_t stream) {
    require(kernel.threads % twin::LANES == 0 && kernel.threads <= MOST_THREADS, "a block is whole warps");
    require(grid.x >= 1 && grid.x <= INT32_MAX && grid.y >= 1 && grid.y <= 65535 && grid.z == 1,
            "a grid is within its limits");
    require(shared_bytes <= std::max<size_t>(48 << 10, allowed_shared_bytes[kernel.run]),
            "more than 48 KB of shared memory is asked for first");
    require(kernel.argument_bytes <= 4096, "a kernel's arguments fit in 4 KB");
    const char *bytes = (const char *)kernel.arguments;
    std::vector<char> frozen(bytes, bytes + kernel.argument_bytes);
    return enqueue(stream, [=] {
        emulated.launches++;
        /* So the tiled matmul beats the library while it has one tile of rows. */
        clock_us += shared_bytes > 0 ? 150.0 * grid.x : 1;
        run_grid({kernel.run, frozen.data(), frozen.size(), kernel.threads, kernel.must_wait}, grid,
                 shared_bytes);
    });
}

} // namespace emulator

using namespace emulator;

const char *cudaGetErrorString(cudaError_t status) {
    switch (status) {
    case cudaErrorNoDevice:
        return "no CUDA-capable device is detected";
    case cudaErrorIllegalAddress:
        return "an illegal memory access was encountered";
    default:
        return "an emulated error";
    }
}

cudaError_t cudaDriverGetVersion(int *version) {
    *version = emulated.driver_version;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    if (emulated.driver_version / 1000 < CUDART_VERSION / 1000) {
        return cudaErrorInsufficientDriver;
    }
    *count = emulated.devices;
    return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaSetDevice(int index) {
    require_no_host_function();
    if (index < 0 || index >= emulated.devices) {
        return cudaErrorInvalidDevice;
    }
    device = index;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int index) {
    require(attribute == cudaDevAttrComputeCapabilityMajor, "the attribute is one that is emulated");
    *value = emulated.capability;
    return index >= 0 && index < emulated.devices ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int) {
    *properties = {};
    strcpy(properties->name, "Emulated GPU");
    properties->major = emulated.capability;
    properties->minor = emulated.minor_capability;
    properties->totalGlobalMem = emulated.memory_bytes;
    properties->sharedMemPerBlockOptin = most_shared_bytes();
    properties->l2CacheSize = 1024;
    properties->multiProcessorCount = emulated.processors;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned) {
    create(stream, {.device = device});
    streams.insert(*stream);
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    streams.erase(stream);
    return destroy(stream);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    require_no_capture();
    emulated.stream_waits++;
    return run_until(stream, end_of(stream));
}

/* The function runs on a thread of its own, while its stream waits. */
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *data) {
    return enqueue(stream, [=] {
        std::thread([=] {
            in_host_function = true;
            function(data);
        }).join();
    });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    return create(event, {.is_timed = !(flags & cudaEventDisableTiming)});
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    return destroy(event);
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    require(!stream->capture && stream->device == device,
            "an event is recorded on its device, and in no graph");
    if (event->is_timed) {
        enqueue(stream, [=] { event->time_us = clock_us; });
    }
    event->stream = stream;
    event->position = end_of(stream);
    return device_status();
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    return event->stream && event->stream->done < event->position ? cudaErrorNotReady : device_status();
}

cudaError_t cudaGetLastError() {
    return device_status();
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
    for (cudaEvent_t event : {start, end}) {
        require(event->is_timed && event->stream && event->stream->done >= event->position,
                "an event's time is asked for once it has happened");
    }
    *ms = (float)((end->time_us - start->time_us) / 1000);
    return device_status();
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    require_no_capture();
    return event->stream ? run_until(event->stream, event->position) : device_status();
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
    require_no_capture();
    return create(&stream->capture, {});
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    require(stream->capture, "a capture that ends has begun");
    *graph = stream->capture;
    stream->capture = nullptr;
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long) {
    return emulated.no_room_for_graphs ? cudaErrorMemoryAllocation : create(executable, {*graph});
}

cudaError_t cudaGraphUpload(cudaGraphExec_t, cudaStream_t stream) {
    return enqueue(stream, [] {});
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
    require_no_capture();
    emulated.graph_launches++;
    for (const auto &node : executable->nodes) {
        enqueue(stream, node);
    }
    return device_status();
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    return destroy(graph);
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
    return destroy(executable);
}
