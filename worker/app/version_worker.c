/* Apart from version.c, so that the sluice command does not load these libraries. */
#include <build_facts.h>
#include <nghttp2/nghttp2.h>
#include <protobuf-c/protobuf-c.h>
#include <stdio.h>
#include <zmq.h>

#include "base/version.h"
#include "kernels/cpu/cpu.h"

#ifdef __x86_64__
#define CPU_PATHS "avx512, avx2, portable"
#else
#define CPU_PATHS "neon, portable"
#endif

void version_print_worker(void) {
    int major, minor, patch;
    zmq_version(&major, &minor, &patch);

    version_print("sluice-worker");
    version_print_part("nghttp2", "%s", nghttp2_version(0)->version_str);
    version_print_part("protobuf-c", "%s", protobuf_c_version());
    version_print_part("ZeroMQ", "%d.%d.%d", major, minor, patch);
    puts("\nBack ends:");
    version_print_part("CPU", "%s (this processor takes %s)", CPU_PATHS, cpu_isa_name(0));
    version_print_part("CUDA", "%s", BUILD_CUDA);
}
