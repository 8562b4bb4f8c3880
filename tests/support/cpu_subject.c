#include "tests/support/cpu_subject.h"

static struct backend *make(const void *settings, struct error *error) {
    return cpu_backend_new(settings, error);
}

struct subject cpu_subject(const struct cpu_settings *settings) {
    return (struct subject){make, settings};
}
