/* read_gpus LIBRARY: prints the GPUs' state as the JSON metrics have it. */
#include <stdio.h>

#include "metrics/nvml.h"

int main(int argc, char **argv) {
    struct error error;
    struct nvml *nvml = argc == 2 ? nvml_open(argv[1], &error) : NULL;
    if (!nvml) {
        fprintf(stderr, "%s\n", argc == 2 ? error.message : "usage: read_gpus LIBRARY");
        return 1;
    }
    json_t *gpus = nvml_read_gpus(nvml);
    json_dumpf(gpus, stdout, 0);
    json_decref(gpus);
    nvml_close(nvml);
    return 0;
}
