# Fuzzing. Each tests/fuzz/fuzz_NAME.c is a libFuzzer program, which clang builds in $(BUILD)/fuzz.

FUZZ ?= $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_SECONDS ?= 60

FUZZ_SANITIZER = -fsanitize=fuzzer $(ADDRESS_SANITIZER)
RUN_FUZZERS = $(FIXED_ADDRESSES) python3 tests/fuzz/run.py --build $(BUILD)/fuzz --jobs $(JOBS)

# Instrumented code is slow to compile, so only the parsers are. The rest comes from the ordinary build.
FUZZED = $(addprefix common/,base protocol registry http/endpoints) \
	$(patsubst %,common/kafka/%.c,forward_header kafka_record ledger stored_commit) \
	$(addprefix worker/,answer grammar hub/gguf job records request service template tokenizer transport/grpc) \
	$(addprefix worker/model/,families files layers config.c rope*.c setting.c adapters/lora_config.c quantized/scheme.c) \
	$(patsubst %,worker/fleet/prefill/%.c,frame handshake prefill_request) worker/transport/kafka/intake/forward_plan.c

.PHONY: fuzz test-fuzz fuzzers
fuzz: fuzzers ## Fuzz each parser for FUZZ_SECONDS; FUZZ="NAME..." picks some
	@$(RUN_FUZZERS) --seconds $(FUZZ_SECONDS) $(FUZZ)

test-fuzz: fuzzers ## A short run of each fuzzer, from a fixed seed
	@$(RUN_FUZZERS) $(FUZZ)

fuzzers:
	@$(SETUP) build fuzz
	@$(PARALLEL_MAKE) $(OUR_LIBRARIES)
	@$(PARALLEL_MAKE) BUILD=$(BUILD)/fuzz CC=clang CFLAGS="-Wno-unknown-warning-option" \
		SANITIZE="$(FUZZ_SANITIZER)" UNINSTRUMENTED="$(OUR_LIBRARIES)" $(FUZZ:%=$(BUILD)/fuzz/fuzz_%)

$(BUILD)/libfuzzed.a: $(call objects_of,$(FUZZED)) $(GENERATED)/schemas/backend.pb-c.o

$(BUILD)/fuzz_%: $(addprefix $(BUILD)/objects/tests/fuzz/,fuzz_%.o harness.o mutator.o) $(BUILD)/libfuzzed.a \
		$(UNINSTRUMENTED)
	@$(LINK) -o $@ -Wl,--start-group $^ -Wl,--end-group $(LIBRARIES)

$(BUILD)/fuzz_template: LDFLAGS += -Wl,--wrap=sandbox_allocate,--wrap=sandbox_copy
$(BUILD)/objects/tests/fuzz/fuzz_grpc.o tidy/tests/fuzz/fuzz_grpc.c: $(GENERATED)/schemas/backend.pb-c.h
