#include "metrics/nvml.h"

#include <dlfcn.h>
#include <string.h>

#include "base/memory.h"
#include "metrics/host_meter.h"

enum {
    NAME_SIZE = 96,
    DIE_SENSOR = 0
};

struct gpu_memory {
    unsigned long long total;
    unsigned long long free;
    unsigned long long used;
};

struct gpu_load {
    unsigned compute_percentage;
    unsigned memory_percentage;
};

/* Each returns 0 on success. */
struct nvml {
    void *library;
    int (*start)(void);
    int (*stop)(void);
    int (*get_count)(unsigned *count);
    int (*get_gpu)(unsigned index, void **gpu);
    int (*get_name)(void *gpu, char *name, unsigned size);
    int (*get_load)(void *gpu, struct gpu_load *load);
    int (*get_temperature)(void *gpu, int sensor, unsigned *celsius);
    int (*get_memory)(void *gpu, struct gpu_memory *memory);
};

static const struct {
    const char *name;
    size_t offset;
} FUNCTIONS[] = {
    {"nvmlInit_v2", offsetof(struct nvml, start)},
    {"nvmlShutdown", offsetof(struct nvml, stop)},
    {"nvmlDeviceGetCount_v2", offsetof(struct nvml, get_count)},
    {"nvmlDeviceGetHandleByIndex_v2", offsetof(struct nvml, get_gpu)},
    {"nvmlDeviceGetName", offsetof(struct nvml, get_name)},
    {"nvmlDeviceGetUtilizationRates", offsetof(struct nvml, get_load)},
    {"nvmlDeviceGetTemperature", offsetof(struct nvml, get_temperature)},
    {"nvmlDeviceGetMemoryInfo", offsetof(struct nvml, get_memory)},
};

static bool start(struct nvml *nvml, struct error *error) {
    for (size_t i = 0; i < COUNT_OF(FUNCTIONS); i++) {
        void *function = dlsym(nvml->library, FUNCTIONS[i].name);
        if (!function) {
            return error_set(error, ERROR_SETUP, "%s", dlerror());
        }
        memcpy((char *)nvml + FUNCTIONS[i].offset, &function, sizeof function);
    }
    int status = nvml->start();
    return status == 0 || error_set(error, ERROR_SETUP, "NVML did not start: error %d", status);
}

struct nvml *nvml_open(const char *library, struct error *error) {
    struct nvml nvml = {dlopen(library, RTLD_NOW | RTLD_LOCAL)};
    if (!nvml.library) {
        error_set(error, ERROR_SETUP, "%s", dlerror());
        return NULL;
    }
    if (!start(&nvml, error)) {
        dlclose(nvml.library);
        return NULL;
    }
    return memory_copy(&nvml, sizeof nvml);
}

static json_t *read_gpu(const struct nvml *nvml, unsigned index, void *gpu) {
    char name[NAME_SIZE];
    struct gpu_load load;
    unsigned celsius;
    struct gpu_memory memory;
    return json_pack(
        "{s:i, s:s?, s:o?, s:o?, s:o?}", "id", (int)index, "name",
        nvml->get_name(gpu, name, sizeof name) == 0 ? name : NULL, "load",
        nvml->get_load(gpu, &load) == 0 ? json_sprintf("%u.00%%", load.compute_percentage) : NULL,
        "temperature",
        nvml->get_temperature(gpu, DIE_SENSOR, &celsius) == 0 ? json_sprintf("%u C", celsius) : NULL,
        "memory", nvml->get_memory(gpu, &memory) == 0 ? host_memory_json(memory.used, memory.total) : NULL);
}

json_t *nvml_read_gpus(const struct nvml *nvml) {
    json_t *list = json_array();
    unsigned count = 0;
    nvml->get_count(&count);
    for (unsigned index = 0; index < count; index++) {
        void *gpu;
        if (nvml->get_gpu(index, &gpu) == 0) {
            json_array_append_new(list, read_gpu(nvml, index, gpu));
        }
    }
    return list;
}

void nvml_close(struct nvml *nvml) {
    if (nvml) {
        nvml->stop();
        dlclose(nvml->library);
        free(nvml);
    }
}
