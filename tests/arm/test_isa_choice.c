/* Without this, the other tests would pass on the portable ISA alone. The argument names the ISA that the
 * emulated processor must take. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/isa.h"

int main(int argc, char **argv) {
    struct error error;
    const struct isa *isa = isa_find(NULL, &error);
    if (argc != 2 || strcmp(isa->name, argv[1]) != 0) {
        fprintf(stderr, "[  FAILED  ] this processor takes the %s path\n", isa->name);
        return EXIT_FAILURE;
    }
    return isa->peak_flops(1) > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
