# Compiling. common/ is the library of both programs. The rest of the worker but its main is a second one, so
# that tests can link it.

PACKAGES = rdkafka hiredis jansson libevent libevent_openssl libssl libpcre2-8 libutf8proc libcurl libcrypto libxxhash \
	libnghttp2 libprotobuf-c libzmq zlib libzstd

GENERATED = $(BUILD)/generated

CFLAGS ?= -O2 -g
WARNINGS = -Wall -Wextra -Wshadow -Wformat=2 -Wno-format-truncation -Wno-missing-field-initializers
INCLUDES = -I. -Icommon -Iworker
PREPROCESS := $(INCLUDES) -isystem $(GENERATED) -D_GNU_SOURCE -DSLUICE_VERSION='"$(VERSION)"' \
	$(shell pkg-config --silence-errors --cflags $(PACKAGES))
# A fused multiply-add that the compiler chose would give each instruction set its own bits.
COMPILE = $(CC) -std=c11 -pthread -ffp-contract=off $(PREPROCESS) $(WARNINGS) $(CFLAGS) $(SANITIZE) -MMD -MP
LINK = $(CC) -pthread $(CFLAGS) $(SANITIZE) $(LDFLAGS) -Wl,--as-needed
LIBRARIES = $(shell pkg-config --libs $(PACKAGES)) -lcsv -lm

objects_of = $(patsubst %.c,$(BUILD)/objects/%.o,$(sort $(shell find $(1) -name '*.c')))
COMMON_LIBRARY = $(BUILD)/libcommon.a
WORKER_LIBRARY = $(BUILD)/libworker.a
OUR_LIBRARIES = $(WORKER_LIBRARY) $(COMMON_LIBRARY)

.PHONY: all
all: $(BUILD)/sluice-worker $(BUILD)/sluice ## Build sluice-worker and sluice

# An object is rebuilt when its command changes, which is kept beside it. -Werror changes no object.
.SECONDEXPANSION:
.PHONY: always
command_of = $(filter-out -Werror,$($(1)))
differ = $(subst $(1),,$(2))$(subst $(2),,$(1))
if_changed = $(if $(call differ,$(call command_of,$(1)),$(strip $(file <$@.command))),always)
define compile
@mkdir -p $(@D)
@echo "  cc    $<"
@$($(1)) -c -o $@ $<
@echo '$(subst ','\'',$(call command_of,$(1)))' >$@.command
endef

$(BUILD)/objects/%.o: %.c $$(call if_changed,COMPILE)
	$(call compile,COMPILE)

$(BUILD)/%.a:
	@rm -f $@
	@$(AR) qcs $@ $^

$(COMMON_LIBRARY): $(call objects_of,common) | check-includes
$(WORKER_LIBRARY): $(filter-out $(call objects_of,worker/app kernels/cuda),$(call objects_of,worker kernels))

.PHONY: check-includes
check-includes:
	@awk -f scripts/check_includes.awk make/layers.txt \
		$$(find common kernels producer-tools worker -regex '.*\.\(c\|h\|cu\|cuh\)')

BUILD_FACTS = $(GENERATED)/build_facts.h
VERSION_SOURCES = common/base/version.c worker/app/version_worker.c

$(BUILD_FACTS): always
	@scripts/build_facts.sh $@ $(if $(NVCC),$(NVCC) $(CUDA_TARGETS:%='%'))
$(VERSION_SOURCES:%.c=$(BUILD)/objects/%.o) $(VERSION_SOURCES:%=tidy/%): $(BUILD_FACTS)

WORKER_PARTS = $(call objects_of,worker/app) $(OUR_LIBRARIES)
COMMAND_PARTS = $(call objects_of,producer-tools) $(COMMON_LIBRARY)

$(BUILD)/sluice-worker: $(WORKER_PARTS)
$(BUILD)/sluice: $(COMMAND_PARTS)
$(BUILD)/sluice-worker $(BUILD)/sluice:
	@echo "  link  $@"
	@$(LINK) -o $@ $^ $(LIBRARIES)

# tests/unit/FOLDER/test_NAME.c and tests/tools/NAME.c are each a program, with tests/support/ to draw on.
$(BUILD)/libsupport.a: $(call objects_of,tests/support)

$(BUILD)/tests/%: $(BUILD)/objects/tests/%.o $(BUILD)/libsupport.a $(OUR_LIBRARIES)
	@mkdir -p $(@D)
	@$(LINK) -o $@ $^ $(LIBRARIES) -lcmocka

.SECONDARY:
-include $(shell find $(BUILD)/objects -name '*.d' 2>/dev/null)
