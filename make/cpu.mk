# The CPU back end. Only a path's own file is compiled for its instruction set; paths.c picks one at run time.

CPU_OBJECTS = $(BUILD)/objects/kernels/cpu

$(CPU_OBJECTS)/path_%.o $(CPU_OBJECTS)/weights.o: COMPILE += -O3 -fno-math-errno

ifneq ($(filter x86_64-%,$(shell $(CC) -dumpmachine)),)
$(CPU_OBJECTS)/path_avx2.o: COMPILE += -mavx2 -mfma
$(CPU_OBJECTS)/path_avx512.o: COMPILE += -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512bf16 -mfma
endif
