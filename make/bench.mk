# The CPU benchmark, through Kafka.

.PHONY: bench
bench: ## Measure MODEL beside this machine's ceilings; BENCH=--help lists the options
	@$(SETUP) build unit client kafka redis model
	@$(PARALLEL_MAKE) all $(BUILD)/tests/tools/ceilings
	@PYTHONPATH=tests $(PYTHON) -m bench --build $(BUILD) --model $(MODEL) $(BENCH)

.PHONY: bench-fleet
bench-fleet: ## Measure routing beside the same workers taking turns; BENCH=--help lists the options
	@$(SETUP) build unit client kafka redis model
	@$(PARALLEL_MAKE) all $(BUILD)/tests/tools/simulate_fleet
	@PYTHONPATH=tests $(PYTHON) -m bench.fleet --build $(BUILD) --model $(MODEL) $(BENCH)
