# Tests that need more than CI has: three brokers, or another librdkafka.

LIBRDKAFKA_BUILD = $(BUILD)/librdkafka
LIBRDKAFKA_PREFIX = $(realpath $(patsubst ~/%,$(HOME)/%,$(LIBRDKAFKA)))
KAFKA_TESTS = $(patsubst %,tests/integration/test_%.py,streams takeover failures secured)

.PHONY: test-cluster test-librdkafka
test-cluster: ## Kill a leader and a coordinator of three brokers under load
	@$(SETUP) build python kafka model
	@$(PARALLEL_MAKE) all
	@BUILD=$(BUILD) $(PYTHON) -m pytest -s tests/cluster/failover.py

test-librdkafka: ## The Kafka tests, built with the librdkafka under LIBRDKAFKA=PREFIX
	@test -f "$(LIBRDKAFKA_PREFIX)/lib/pkgconfig/rdkafka.pc" || \
		{ echo "LIBRDKAFKA must be a folder that has lib/pkgconfig/rdkafka.pc" >&2; exit 1; }
	@$(SETUP) build python kafka redis model
	@PKG_CONFIG_PATH=$(LIBRDKAFKA_PREFIX)/lib/pkgconfig $(PARALLEL_MAKE) BUILD=$(LIBRDKAFKA_BUILD) \
		LDFLAGS=-Wl,-rpath,$(LIBRDKAFKA_PREFIX)/lib all $(FAULTY_WORKER:$(BUILD)/%=$(LIBRDKAFKA_BUILD)/%)
	@BUILD=$(LIBRDKAFKA_BUILD) $(PYTHON) -m pytest $(or $(PYTEST),$(KAFKA_TESTS))
