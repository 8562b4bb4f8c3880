#include "metrics/host_meter.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/map.h"
#include "base/memory.h"

/* The first columns of /proc/stat. Those after them repeat parts of these. */
enum {
    IDLE_COLUMN = 3,
    WAITING_COLUMN = 4,
    COLUMN_COUNT = 8
};

/* A file that cannot be read is empty, so that its figures are 0. */
static struct buffer read_kernel_file(const char *path) {
    struct buffer text = {0};
    struct error error;
    file_read_text(&text, path, &error);
    return text;
}

static double read_load(struct host_meter *meter) {
    struct buffer text = read_kernel_file("/proc/stat");
    const char *at = buffer_text(&text) + strcspn(buffer_text(&text), " ");
    uint64_t all = 0;
    uint64_t busy = 0;
    for (int column = 0; column < COLUMN_COUNT; column++) {
        char *end;
        uint64_t ticks = strtoull(at, &end, 10);
        at = end;
        all += ticks;
        busy += column == IDLE_COLUMN || column == WAITING_COLUMN ? 0 : ticks;
    }
    buffer_free(&text);
    if (all > meter->all_ticks) {
        double share = (double)(busy - meter->busy_ticks) / (double)(all - meter->all_ticks);
        *meter = (struct host_meter){busy, all, round(MIN(share, 1) * 100)};
    }
    return meter->load_percentage;
}

/* The hardware threads of one core have the same list of siblings. */
static int count_cores(void) {
    struct map cores = {0};
    for (long thread = sysconf(_SC_NPROCESSORS_CONF) - 1; thread >= 0; thread--) {
        char *path = memory_format("/sys/devices/system/cpu/cpu%ld/topology/thread_siblings_list", thread);
        struct buffer siblings = read_kernel_file(path);
        if (siblings.length > 0) {
            map_put(&cores, siblings.data, siblings.length, &cores);
        }
        buffer_free(&siblings);
        free(path);
    }
    int count = (int)cores.count;
    map_free(&cores, NULL);
    return count;
}

static uint64_t bytes_after(const struct buffer *meminfo, const char *label) {
    const char *found = strstr(buffer_text(meminfo), label);
    return found ? strtoull(found + strlen(label), NULL, 10) * 1024 : 0;
}

static json_t *gigabytes(uint64_t bytes) {
    return json_sprintf("%.2f GB", (double)bytes / (1 << 30));
}

json_t *host_memory_json(uint64_t used, uint64_t total) {
    return json_pack("{s:o, s:o}", "used", gigabytes(used), "total", gigabytes(total));
}

json_t *host_read_cpu(struct host_meter *meter) {
    struct buffer meminfo = read_kernel_file("/proc/meminfo");
    uint64_t total = bytes_after(&meminfo, "MemTotal:");
    json_t *memory = host_memory_json(total - bytes_after(&meminfo, "MemAvailable:"), total);
    buffer_free(&meminfo);
    return json_pack("{s:f, s:i, s:i, s:o}", "load_percentage", read_load(meter), "physical_cores",
                     count_cores(), "total_cores", (int)sysconf(_SC_NPROCESSORS_ONLN), "memory", memory);
}
