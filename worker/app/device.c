#include "app/device.h"

#include "base/log.h"
#include "kernels/cpu/cpu.h"

static struct backend *open_cpu(const struct settings *settings, const char *reason, struct error *error) {
    if (settings->dtype == DTYPE_CHOICE_FLOAT16) {
        error_set(error, ERROR_SETUP, "the CPU computes in bfloat16: leave --dtype out");
        return NULL;
    }
    struct backend *backend = cpu_backend_new(
        &(struct cpu_settings){.threads = settings->threads, .path = settings->cpu_path}, error);
    if (backend) {
        log_info("running on the CPU (%s), %s", backend->description, reason);
    }
    return backend;
}

struct backend *device_open(const struct settings *settings, const struct model_config *config,
                            struct error *error) {
    (void)config;
    if (settings->device == DEVICE_CHOICE_CUDA) {
        error_set(error, ERROR_SETUP, "this build has no CUDA back end: use --device cpu");
        return NULL;
    }
    bool asked = settings->device == DEVICE_CHOICE_CPU;
    return open_cpu(settings, asked ? "as --device asks" : "because this build has no CUDA back end", error);
}
