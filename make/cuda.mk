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
.PHONY: always
$(TOOLKIT_NOTE): always
	@mkdir -p $(@D)
	@echo '$(NVCC)' | cmp -s - $@ || echo '$(NVCC)' >$@

# With the toolkit that the checks fetch, any warning is an error, a kernel's spilled registers included.
NVCC_WARNINGS = -Xptxas=--warn-on-spills $(addprefix -Xcompiler=,$(CXX_WARNINGS)) \
	$(if $(NVCC),,--Werror=all-warnings -Xptxas=--warning-as-error -Xcompiler=-Werror)
$(BUILD)/objects/%.cu.o: %.cu $(TOOLKIT_NOTE)
	@mkdir -p $(@D)
	@echo "  nvcc  $<"
	@$(TOOLKIT)/bin/nvcc -std=c++20 -O2 -lineinfo --fmad=false $(CUDA_TARGETS) -I. -Iworker \
		-Xcompiler=-ffp-contract=off $(NVCC_WARNINGS) -MMD -MP -c -o $@ $<

ifdef NVCC
$(LIBRARY): $(CUDA_OBJECTS)
LIBRARIES += $(CUDA_LIBRARIES)
else
$(LIBRARY): $(BUILD)/objects/kernels/cuda/absent.o
$(BUILD)/objects/kernels/cuda/absent.o: $(TOOLKIT_NOTE)
endif

# Each program of tests/cuda/ can be linked for a GPU, in $(ON_GPU), or with the emulator, in $(EMULATED).

ON_GPU = $(BUILD)/cuda/gpu
EMULATED = $(BUILD)/cuda/emulated
EMULATED_OBJECTS = $(patsubst %,$(BUILD)/objects/%.emulated.o,$(CUDA_SOURCES) $(wildcard tests/cuda/emulator/*.cc))
EMULATED_COMPILE = $(CXX) -std=c++20 -O2 -ffp-contract=off -fno-strict-aliasing -I. -Iworker \
	-isystem $(TOOLKIT)/include $(CXX_WARNINGS) -Werror -MMD -MP -c -o $@
# The model needs this one file of the hub, which gpu-check otherwise leaves out.
CHECK_LIBRARIES = $(BUILD)/objects/worker/hub/layout.o $(BUILD)/libsupport.a $(LIBRARY)

# A GPU faults on a misaligned access.
$(BUILD)/objects/%.cu.emulated.o: %.cu
	@mkdir -p $(@D)
	@$(EMULATED_COMPILE) -fsanitize=alignment,bounds,shift-exponent,signed-integer-overflow \
		-fsanitize-undefined-trap-on-error -include tests/cuda/emulator/primitives.h -x c++ $<

$(BUILD)/objects/%.cc.emulated.o: %.cc
	@mkdir -p $(@D)
	@$(EMULATED_COMPILE) -O3 $<

define link_for_gpu
@mkdir -p $(@D)
@$(LINK) -o $@ $^ $(LIBRARIES) $(CUDA_LIBRARIES) -lcmocka
endef

define link_emulated
@mkdir -p $(@D)
@$(LINK) -rdynamic -Wl,--wrap=dlopen -o $@ $^ $(filter-out -lcudart_static,$(LIBRARIES)) -lstdc++ -lcmocka
endef

$(ON_GPU)/%: $(BUILD)/objects/tests/cuda/%.o $(CUDA_OBJECTS) $(CHECK_LIBRARIES)
	$(link_for_gpu)
$(ON_GPU)/%: $(BUILD)/objects/tests/cuda/%.cu.o $(CUDA_OBJECTS) $(CHECK_LIBRARIES)
	$(link_for_gpu)
$(ON_GPU)/sluice-worker: $(call objects_of,worker/app) $(CUDA_OBJECTS) $(LIBRARY)
	$(link_for_gpu)

$(EMULATED)/%: $(BUILD)/objects/tests/cuda/%.o $(EMULATED_OBJECTS) $(CHECK_LIBRARIES)
	$(link_emulated)
$(EMULATED)/%: $(BUILD)/objects/tests/cuda/%.cu.emulated.o $(EMULATED_OBJECTS) $(CHECK_LIBRARIES)
	$(link_emulated)
$(EMULATED)/sluice-worker: $(call objects_of,worker/app) $(BUILD)/objects/tests/cuda/machine_from_environment.o \
		$(EMULATED_OBJECTS) $(LIBRARY)
	$(link_emulated)
$(EMULATED)/logits: $(BUILD)/objects/tests/tools/logits.o $(EMULATED_OBJECTS) $(CHECK_LIBRARIES)
	$(link_emulated)

CUDA_TESTS = $(notdir $(basename $(wildcard tests/cuda/test_*.c tests/cuda/test_*.cu)))
GPU_PROGRAMS = $(addprefix $(ON_GPU)/,test_primitives test_operations test_products test_attention \
	test_engine workload)
# For the Python tests.
CUDA_TEST_TOOLS = $(ON_GPU)/sluice-worker $(addprefix $(EMULATED)/,sluice-worker test_primitives workload logits)

.PHONY: cuda-check cuda-mutations gpu-check gpu-programs
cuda-check: ## Compile the CUDA back end, fetching the toolkit if need be, and test it under the emulator
	@$(SETUP) build unit cuda
	@$(PARALLEL_MAKE) $(CUDA_TESTS:%=run/cuda/emulated/%) $(GPU_PROGRAMS)

cuda-mutations: ## Take out each barrier and wait of the CUDA back end in turn: a test must fail each time
	@$(SETUP) build unit cuda
	@python3 tests/cuda/mutations.py $(BUILD)/cuda/mutations

# Without the folders that need Kafka, Redis or libcurl.
GPU_TEST_SUPPORT = $(wildcard $(patsubst %,tests/support/%.c,check_* trial* product_case sorting_sampler \
	folder job_text tiny_model tensor_file model_runner engine_rig cache_mirror))
GPU_FOLDERS = kernels/cpu $(shell find $(wildcard $(addprefix worker/,base job model cache scheduler engine \
	tokenizer grammar answer)) -type d)
gpu-programs: ## Build what gpu-check runs
	@test -x $(TOOLKIT)/bin/nvcc || { echo "No nvcc: set CUDA_HOME, or run $(SETUP) cuda" >&2; exit 1; }
	@$(PARALLEL_MAKE) BUILD=$(BUILD)/gpu-check FOLDERS="$(GPU_FOLDERS)" TEST_SUPPORT="$(GPU_TEST_SUPPORT)" \
		PACKAGES="jansson libpcre2-8 libutf8proc libcrypto libxxhash" \
		$(GPU_PROGRAMS:$(BUILD)/%=$(BUILD)/gpu-check/%)

gpu-check: gpu-programs ## On a GPU, offline: every check, then the workloads beside ceilings and PyTorch
	@PYTHONPATH=tests $(firstword $(wildcard $(PYTHON)) python3) -m gpu_check \
		--programs $(BUILD)/gpu-check/cuda/gpu --toolkit $(TOOLKIT) $(GPU_CHECK)
