/* The state of the machine's GPUs, as KAITO's JSON, from the management library of NVIDIA's driver. */
#pragma once

#include <jansson.h>

#include "base/error.h"

struct nvml;

struct nvml *nvml_open(const char *library, struct error *error);

/* A list. A figure that a GPU does not give is null. */
json_t *nvml_read_gpus(const struct nvml *nvml);

/* Takes NULL. */
void nvml_close(struct nvml *nvml);
