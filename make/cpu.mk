# The CPU back end. Only an ISA's own file is compiled for its instruction set; isa.c picks one at run time.

CPU_OBJECTS = $(BUILD)/objects/kernels/cpu

# The kernels run with traps off. Saying so changes no result, and lets loops with comparisons be vectorised.
VECTORISE = $(if $(SANITIZE),,-O3 -fno-trapping-math)
$(CPU_OBJECTS)/isa_avx%.o $(CPU_OBJECTS)/matrix.o: COMPILE += $(VECTORISE)
# Every weight passes through these loops at start-up.
$(BUILD)/objects/worker/model/quantized/%.o $(BUILD)/objects/kernels/tensor.o: COMPILE += $(VECTORISE)
# Its wide vectors pass only between static functions, so no calling convention is at stake.
$(CPU_OBJECTS)/isa_portable.o: COMPILE += -Wno-psabi

CPU_TARGET := $(shell $(CC) -dumpmachine 2>/dev/null)

ifneq ($(filter x86_64-%,$(CPU_TARGET)),)
# Processors with AVX2 that lack PREFETCHW skip it.
$(CPU_OBJECTS)/isa_avx%.o: COMPILE += -mprfchw
$(CPU_OBJECTS)/isa_avx2.o: COMPILE += -mavx2 -mfma -mf16c
$(CPU_OBJECTS)/isa_avx512.o: COMPILE += -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512bf16 \
	-mavx512vnni -mfma
endif

ifneq ($(filter aarch64-%,$(CPU_TARGET)),)
# As on x86, so that text is handled alike.
COMPILE += -fsigned-char
$(CPU_OBJECTS)/isa_neon.o: COMPILE += -march=armv8.2-a+dotprod
# Scheduling before it allocates registers, gcc moves loads so early that a tile's sums spill.
$(CPU_OBJECTS)/isa_neon.o: COMPILE += $(if $(findstring clang,$(CC)),,-fno-schedule-insns)
endif

# Sanitizers get the kernels neither unrolled nor vectorised, so the code that ships has its bits checked too.
.PHONY: test-kernels
test-unit: test-kernels
test-kernels:
	@$(SETUP) build unit
	@$(PARALLEL_MAKE) run/tests/unit/kernels/test_cpu_isas
