# Compiling. Everything but the programs' own folders goes into one library, which the tests link too.

PACKAGES = rdkafka hiredis jansson libevent libevent_openssl libssl libpcre2-8 libutf8proc libcurl libcrypto libxxhash \
	libnghttp2 libprotobuf-c libzmq zlib libzstd
FOLDERS = kernels kernels/cpu $(filter-out worker/app,$(shell find common worker -mindepth 1 -type d))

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

objects_of = $(patsubst %.c,$(BUILD)/objects/%.o,$(wildcard $(addsuffix /*.c,$(1:/=))))
LIBRARY = $(BUILD)/libsluice.a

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

$(LIBRARY): $(call objects_of,$(FOLDERS))
	@rm -f $@
	@$(AR) qcs $@ $^

BUILD_FACTS = $(GENERATED)/build_facts.h
VERSION_SOURCES = common/base/version.c worker/app/version_worker.c

$(BUILD_FACTS): always
	@scripts/build_facts.sh $@ $(if $(NVCC),$(NVCC) $(CUDA_TARGETS:%='%'))
$(VERSION_SOURCES:%.c=$(BUILD)/objects/%.o) $(VERSION_SOURCES:%=tidy/%): $(BUILD_FACTS)

WORKER_PARTS = $(call objects_of,worker/app) $(LIBRARY)
COMMAND_PARTS = $(call objects_of,$(shell find producer-tools -type d)) $(LIBRARY)

$(BUILD)/sluice-worker: $(WORKER_PARTS)
$(BUILD)/sluice: $(COMMAND_PARTS)
$(BUILD)/sluice-worker $(BUILD)/sluice:
	@echo "  link  $@"
	@$(LINK) -o $@ $^ $(LIBRARIES)

# tests/unit/FOLDER/test_NAME.c and tests/tools/NAME.c are each a program, with tests/support/ to draw on.
TEST_SUPPORT = $(wildcard tests/support/*.c)

$(BUILD)/libsupport.a: $(TEST_SUPPORT:%.c=$(BUILD)/objects/%.o)
	@rm -f $@
	@$(AR) qcs $@ $^

$(BUILD)/tests/%: $(BUILD)/objects/tests/%.o $(BUILD)/libsupport.a $(LIBRARY)
	@mkdir -p $(@D)
	@$(LINK) -o $@ $^ $(LIBRARIES) -lcmocka

.SECONDARY:
-include $(shell find $(BUILD)/objects -name '*.d' 2>/dev/null)
