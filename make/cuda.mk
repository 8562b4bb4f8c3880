# The CUDA back end. The library has it when nvcc is in CUDA_HOME or on the path, and a stand-in that finds no
# GPU otherwise. The checks link it, or its emulated build, ahead of the library.

# Only the outermost make says that an nvcc is too old.
NVCC := $(shell CUDA_HOME=$(CUDA_HOME) scripts/find_nvcc.sh $(if $(filter-out 0,$(MAKELEVEL)),2>/dev/null))
TOOLKIT := $(if $(NVCC),$(NVCC:%/bin/nvcc=%),$(CACHE)/cuda-13.0/nvidia/cu13)
TOOLKIT_LIBRARIES = $(firstword $(wildcard $(TOOLKIT)/lib64) $(TOOLKIT)/lib)

CUDA_SOURCES = $(wildcard kernels/cuda/*.cu)
CUDA_OBJECTS = $(CUDA_SOURCES:%=$(BUILD)/objects/%.o)
# Any 8.x runs sm_80's code, and drivers compile the PTX for GPUs after Hopper.
CUDA_TARGETS = -gencode=arch=compute_80,code=[sm_80,compute_80] -gencode=arch=compute_90a,code=sm_90a
# The run path is where the worker looks for cuBLASLt, after LD_LIBRARY_PATH.
CUDA_LIBRARIES = -L$(TOOLKIT_LIBRARIES) -Wl,-rpath,$(TOOLKIT_LIBRARIES) -lcudart_static -lstdc++ -ldl -lrt
CXX_WARNINGS = -Wall -Wextra -Wno-missing-field-initializers

# Changes when the toolkit does, so that nothing stale is linked.
TOOLKIT_NOTE = $(BUILD)/objects/toolkit.txt
$(TOOLKIT_NOTE): always
	@mkdir -p $(@D)
	@echo '$(NVCC)' | cmp -s - $@ || echo '$(NVCC)' >$@

# With the toolkit that the checks fetch, any warning is an error, a kernel's spilled registers included.
NVCC_WARNINGS = -Xptxas=--warn-on-spills $(addprefix -Xcompiler=,$(CXX_WARNINGS)) \
	$(if $(NVCC),,--Werror=all-warnings -Xptxas=--warning-as-error -Xcompiler=-Werror)
CUDA_COMPILE = $(TOOLKIT)/bin/nvcc -std=c++20 -O2 -lineinfo --fmad=false $(CUDA_TARGETS) $(INCLUDES) \
	-Xcompiler=-ffp-contract=off $(NVCC_WARNINGS) -MMD -MP
$(BUILD)/objects/%.cu.o: %.cu $(TOOLKIT_NOTE) $$(call if_changed,CUDA_COMPILE)
	$(call compile,CUDA_COMPILE)

ifdef NVCC
$(WORKER_LIBRARY): $(CUDA_OBJECTS)
LIBRARIES += $(CUDA_LIBRARIES)
else
$(WORKER_LIBRARY): $(BUILD)/objects/kernels/cuda/absent.o
$(BUILD)/objects/kernels/cuda/absent.o: $(TOOLKIT_NOTE)
endif

# Each program of tests/cuda/ can be linked for a GPU, in $(ON_GPU), or with the emulator, in $(EMULATED).

ON_GPU = $(BUILD)/cuda/gpu
EMULATED = $(BUILD)/cuda/emulated
EMULATED_OBJECTS = $(patsubst %,$(BUILD)/objects/%.emulated.o,$(CUDA_SOURCES) $(wildcard tests/cuda/emulator/*.cc))
EMULATED_COMPILE = $(CXX) -std=c++20 -O2 -ffp-contract=off -fno-strict-aliasing $(INCLUDES) \
	-isystem $(TOOLKIT)/include $(CXX_WARNINGS) -Werror -MMD -MP
CHECK_LIBRARIES = $(BUILD)/libsupport.a $(OUR_LIBRARIES)
# In the GPU kit, their libraries are beside them. Unlike a RUNPATH, an RPATH serves those libraries' own needs
# too, so no other program need meet them in LD_LIBRARY_PATH. cuBLASLt is left to that variable.
KIT_RUN_PATH = -Wl,--disable-new-dtags,-rpath,'$$ORIGIN/../lib'

# A GPU faults on a misaligned access.
EMULATED_KERNEL_COMPILE = $(EMULATED_COMPILE) -fsanitize=alignment,bounds,shift-exponent,signed-integer-overflow \
	-fsanitize-undefined-trap-on-error -include tests/cuda/emulator/primitives.h -x c++
$(BUILD)/objects/%.cu.emulated.o: %.cu $$(call if_changed,EMULATED_KERNEL_COMPILE)
	$(call compile,EMULATED_KERNEL_COMPILE)

EMULATOR_COMPILE = $(EMULATED_COMPILE) -O3
$(BUILD)/objects/%.cc.emulated.o: %.cc $$(call if_changed,EMULATOR_COMPILE)
	$(call compile,EMULATOR_COMPILE)

define link_for_gpu
@mkdir -p $(@D)
@$(LINK) $(KIT_RUN_PATH) -o $@ $^ $(filter-out $(RUN_PATHS),$(LIBRARIES) $(CUDA_LIBRARIES)) -lcmocka
endef

define link_emulated
@mkdir -p $(@D)
@$(LINK) $(KIT_RUN_PATH) -rdynamic -Wl,--wrap=dlopen -o $@ $^ \
	$(filter-out -lcudart_static $(RUN_PATHS),$(LIBRARIES)) -lstdc++ -lcmocka
endef

$(ON_GPU)/%: $(BUILD)/objects/tests/cuda/%.o $(CUDA_OBJECTS) $(CHECK_LIBRARIES)
	$(link_for_gpu)
$(ON_GPU)/%: $(BUILD)/objects/tests/cuda/%.cu.o $(CUDA_OBJECTS) $(CHECK_LIBRARIES)
	$(link_for_gpu)
$(ON_GPU)/sluice-worker: $(call objects_of,worker/app) $(CUDA_OBJECTS) $(OUR_LIBRARIES)
	$(link_for_gpu)

$(EMULATED)/%: $(BUILD)/objects/tests/cuda/%.o $(EMULATED_OBJECTS) $(CHECK_LIBRARIES)
	$(link_emulated)
$(EMULATED)/%: $(BUILD)/objects/tests/cuda/%.cu.emulated.o $(EMULATED_OBJECTS) $(CHECK_LIBRARIES)
	$(link_emulated)
$(EMULATED)/sluice-worker: $(call objects_of,worker/app) $(BUILD)/objects/tests/cuda/machine_from_environment.o \
		$(EMULATED_OBJECTS) $(OUR_LIBRARIES)
	$(link_emulated)
$(EMULATED)/logits: $(BUILD)/objects/tests/tools/logits.o $(EMULATED_OBJECTS) $(CHECK_LIBRARIES)
	$(link_emulated)

CUDA_TESTS = $(notdir $(basename $(wildcard tests/cuda/test_*.c tests/cuda/test_*.cu)))
# A test runs on a GPU unless it steers the emulator, or launches nothing.
EMULATOR_TESTS = $(notdir $(basename $(shell grep -l emulator/emulator.h tests/cuda/test_*.c*))) test_attention_plan
GPU_PROGRAMS = $(addprefix $(ON_GPU)/,sluice-worker workload $(filter-out $(EMULATOR_TESTS),$(CUDA_TESTS)))
# For the kit's --toy. The other tests take minutes under the emulator.
TOY_PROGRAMS = $(addprefix $(EMULATED)/,sluice-worker workload test_primitives test_grammar)
# For the Python tests.
CUDA_TEST_TOOLS = $(GPU_PROGRAMS) $(TOY_PROGRAMS) $(EMULATED)/logits

.PHONY: cuda-check cuda-mutations gpu-kit gpu-check
cuda-check: ## Compile the CUDA back end, fetching the toolkit if need be, and test it under the emulator
	@$(SETUP) build unit cuda
	@$(PARALLEL_MAKE) $(CUDA_TESTS:%=run/cuda/emulated/%) $(GPU_PROGRAMS)

cuda-mutations: ## Take out each barrier and wait of the CUDA back end in turn: a test must fail each time
	@$(SETUP) build unit cuda
	@python3 tests/cuda/mutations.py $(BUILD)/cuda/mutations

GPU_KIT = .gpu-kit
gpu-kit: ## Write .gpu-kit/, whose `run` checks and measures a GPU on a machine with nothing else of ours
	@$(SETUP) build unit $(if $(NVCC),,cuda)
	@$(PARALLEL_MAKE) $(GPU_PROGRAMS) $(TOY_PROGRAMS)
	@scripts/gpu_kit.sh $(GPU_KIT) $(GPU_PROGRAMS) $(TOY_PROGRAMS)

gpu-check: gpu-kit ## Run the kit on this machine's GPU; GPU_CHECK=--help lists its options
	@CUDA_HOME=$(TOOLKIT) OUT=$${OUT:-$(BUILD)/gpu-check} $(firstword $(wildcard $(PYTHON)) python3) \
		$(GPU_KIT)/run $(GPU_CHECK)
