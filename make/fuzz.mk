# Fuzzing. Each tests/fuzz/fuzz_NAME.c is a libFuzzer program, which clang builds in $(BUILD)/fuzz.

FUZZ ?= $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_SECONDS ?= 60

FUZZ_SANITIZER = -fsanitize=fuzzer $(ADDRESS_SANITIZER)
RUN_FUZZERS = $(FIXED_ADDRESSES) python3 tests/fuzz/run.py --build $(BUILD)/fuzz --jobs $(JOBS)

# Instrumented code is slow to compile, so this is no more than the targets call.
FUZZED_SOURCES = $(wildcard $(addprefix */, \
	answer/*.c grammar/*.c job/*.c template/*.c tokenizer/*.c model/families/*.c model/files/*.c \
	$(patsubst %,base/%.c,bearer buffer clock digest error file log loop map memory parse_json text tokens wide_json) \
	$(patsubst %,model/%.c,config* rotary* setting adapters/lora_config quantized/scheme) \
	$(patsubst %,fleet/%.c,prefill/frame prefill/handshake prefill/order) \
	$(patsubst %,transport/grpc/%.c,call connection json_mode translate wire) \
	$(patsubst %,http/%.c,*_input api_fields chat_writer dialect inquiry* prompt_answers rendering response_tools) \
	$(patsubst %,kafka/%.c,forward kafka_record stored_commit ledger) transport/kafka/intake/forward_plan.c \
	$(patsubst %,service/%.c,defaults generation_keys prepare prompt* scoring shaping token_rules) \
	protocol/*.c registry/registry.c cache/block_hash.c \
	engine/named_adapters.c hub/model_files.c))

.PHONY: fuzz test-fuzz fuzzers
fuzz: fuzzers ## Fuzz each parser for FUZZ_SECONDS; FUZZ="NAME..." picks some
	@$(RUN_FUZZERS) --seconds $(FUZZ_SECONDS) $(FUZZ)

test-fuzz: fuzzers ## A short run of each fuzzer, from a fixed seed
	@$(RUN_FUZZERS) $(FUZZ)

fuzzers:
	@$(SETUP) build fuzz
	@$(PARALLEL_MAKE) BUILD=$(BUILD)/fuzz CC=clang CFLAGS="-O1 -gline-tables-only -Wno-unknown-warning-option" \
		SANITIZE="$(FUZZ_SANITIZER)" $(FUZZ:%=$(BUILD)/fuzz/fuzz_%)

$(BUILD)/libfuzzed.a: $(FUZZED_SOURCES:%.c=$(BUILD)/objects/%.o) $(GENERATED)/schemas/backend.pb-c.o
	@rm -f $@
	@$(AR) qcs $@ $^

$(BUILD)/fuzz_%: $(addprefix $(BUILD)/objects/tests/fuzz/,fuzz_%.o harness.o mutator.o) $(BUILD)/libfuzzed.a
	@$(LINK) -o $@ $^ $(LIBRARIES)

# Reading a forward header needs no producer.
$(BUILD)/fuzz_stored: LDFLAGS += -Wl,--defsym=outbox_send=0
$(BUILD)/fuzz_template: LDFLAGS += -Wl,--wrap=sandbox_allocate,--wrap=sandbox_copy
# Nor does preparing a job need a model.
$(BUILD)/fuzz_jobs $(BUILD)/fuzz_http: LDFLAGS += -Wl,--defsym=model_info=0
$(BUILD)/objects/tests/fuzz/fuzz_grpc.o tidy/tests/fuzz/fuzz_grpc.c: $(GENERATED)/schemas/backend.pb-c.h
