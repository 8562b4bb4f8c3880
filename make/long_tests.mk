# Tests that need more than CI has: twenty minutes, three brokers, another librdkafka, llama.cpp, or Go.

LIBRDKAFKA_BUILD = $(BUILD)/librdkafka
LIBRDKAFKA_PREFIX = $(realpath $(patsubst ~/%,$(HOME)/%,$(LIBRDKAFKA)))
KAFKA_TESTS = $(patsubst %,tests/integration/test_%.py,streams takeover failures secured)

.PHONY: test-cluster test-librdkafka
test-cluster: ## Kill a leader and a coordinator of three brokers under load
	@$(SETUP) build python kafka model
	@$(PARALLEL_MAKE) all $(FAULTY_WORKER)
	@BUILD=$(BUILD) $(PYTHON) -m pytest -s tests/cluster/failover.py

test-librdkafka: ## The Kafka tests, built with the librdkafka under LIBRDKAFKA=PREFIX
	@test -f "$(LIBRDKAFKA_PREFIX)/lib/pkgconfig/rdkafka.pc" || \
		{ echo "LIBRDKAFKA must be a folder that has lib/pkgconfig/rdkafka.pc" >&2; exit 1; }
	@$(SETUP) build python kafka redis model
	@PKG_CONFIG_PATH=$(LIBRDKAFKA_PREFIX)/lib/pkgconfig $(PARALLEL_MAKE) BUILD=$(LIBRDKAFKA_BUILD) \
		LDFLAGS=-Wl,-rpath,$(LIBRDKAFKA_PREFIX)/lib all $(FAULTY_WORKER:$(BUILD)/%=$(LIBRDKAFKA_BUILD)/%)
	@BUILD=$(LIBRDKAFKA_BUILD) $(PYTHON) -m pytest $(or $(PYTEST),$(KAFKA_TESTS))

.PHONY: test-gguf
test-gguf: ## Every architecture, tokenizer and type of GGUF against llama.cpp, which it builds
	@$(SETUP) build unit python model peers
	@scripts/llama_cpp.sh
	@$(PARALLEL_MAKE) $(BUILD)/tests/tools/logits $(BUILD)/tests/tools/tokenize
	@BUILD=$(BUILD) $(PYTHON) -m pytest -s tests/llama_cpp/*.py $(PYTEST)

.PHONY: test-families
test-families: ## kill -9 a worker of every family, and go on exactly
	@$(SETUP) build python kafka model
	@$(PARALLEL_MAKE) all $(FAULTY_WORKER)
	@BUILD=$(BUILD) $(PYTHON) -m pytest tests/integration/every_family.py $(PYTEST)

.PHONY: soak
soak: ## 20 minutes of mixed load: memory and descriptors must stay flat; SOAK=--help lists the options
	@$(SETUP) build python kafka redis model
	@$(PARALLEL_MAKE) all $(FAULTY_WORKER)
	@PYTHONPATH=tests $(PYTHON) -m soak --build $(BUILD) --model $(MODEL) $(SOAK)

# `make test` runs the examples in Python and Java. Go's client takes too long to compile.
.PHONY: test-go-example
test-go-example: ## Build the Go example, and run it against a real broker; needs Go
	@$(SETUP) build python kafka redis model
	@$(PARALLEL_MAKE) all
	@go build -C docs/examples/go -o $(abspath $(BUILD))/go-example
	@BUILD=$(BUILD) EXAMPLES=go $(PYTHON) -m pytest tests/integration/test_examples.py
