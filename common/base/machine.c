#include "base/machine.h"

#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"

/* A file that cannot be read is empty. */
static struct buffer read_system_file(const char *folder, const char *name) {
    struct buffer text = {0};
    struct error ignored;
    char *path = memory_format("%s/%s", folder, name);
    file_read_text(&text, path, &ignored);
    free(path);
    return text;
}

/* Infinity if the file is missing, or says "max" or -1 there. */
static double read_limit(const char *folder, const char *name, int word) {
    struct buffer text = read_system_file(folder, name);
    const char *next = buffer_text(&text);
    double value = 0;
    for (int i = 0; i <= word; i++) {
        char *end;
        value = strtod(next, &end);
        next = end;
    }
    buffer_free(&text);
    return value > 0 ? value : INFINITY;
}

/* Each reads the files of both versions of control groups. fmin passes over the NaN of two missing files. */

static double core_limit(const char *group) {
    return fmin(read_limit(group, "cpu.max", 0) / read_limit(group, "cpu.max", 1),
                read_limit(group, "cpu.cfs_quota_us", 0) / read_limit(group, "cpu.cfs_period_us", 0));
}

static double memory_limit(const char *group) {
    return fmin(read_limit(group, "memory.max", 0), read_limit(group, "memory.limit_in_bytes", 0));
}

/* The least limit of this process's groups and of all their ancestors. */
static double least_limit(const char *root, double (*limit_of)(const char *group)) {
    double least = INFINITY;
    struct buffer groups = read_system_file(root, "proc/self/cgroup");
    char *rest = groups.data;
    for (char *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        for (char *end = line ? strchr(line, '\0') : NULL; end; end = strrchr(line, '/')) {
            *end = '\0';
            char *group = memory_format("%s/sys/fs/cgroup/%s%s", root, controllers, line);
            least = fmin(least, limit_of(group));
            free(group);
        }
    }
    buffer_free(&groups);
    return least;
}

int machine_cores(const char *root) {
    cpu_set_t allowed;
    bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    double cores = known ? CPU_COUNT(&allowed) : (double)sysconf(_SC_NPROCESSORS_ONLN);
    /* Rounded down: threads that spin past a quota are all stopped until its next period. */
    return (int)fmax(1, fmin(cores, least_limit(root, core_limit)));
}

size_t machine_memory_bytes(const char *root) {
    double physical = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    return (size_t)fmin(physical, least_limit(root, memory_limit));
}

void machine_processor_name(char *out, size_t size, const char *root) {
    static const char LABEL[] = "model name\t: ";
    struct buffer text = read_system_file(root, "proc/cpuinfo");
    const char *line = strstr(buffer_text(&text), LABEL);
    const char *name = line ? line + strlen(LABEL) : "CPU";
    snprintf(out, size, "%.*s", (int)strcspn(name, "\n"), name);
    buffer_free(&text);
}
