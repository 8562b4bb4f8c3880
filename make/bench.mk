# The benchmarks, which docs/performance.md describes.

.PHONY: bench
bench: ## Measure MODEL beside this machine's ceilings
	@$(SETUP) build unit client kafka redis model
	@$(PARALLEL_MAKE) all $(BUILD)/tests/tools/ceilings
	@PYTHONPATH=tests $(PYTHON) -m bench --build $(BUILD) --model $(MODEL) $(BENCH)

.PHONY: bench-peers
bench-peers: ## Measure MODEL beside llama.cpp and vLLM, which it installs
	@$(SETUP) build unit python peers
	@scripts/peers.sh
	@$(PARALLEL_MAKE) all $(BUILD)/tests/tools/ceilings
	@PYTHONPATH=tests $(PYTHON) -m bench.peers --build $(BUILD) --installed $(CACHE)/peers --model $(MODEL) $(BENCH)

.PHONY: bench-fleet
bench-fleet: ## Measure routing beside the same workers taking turns
	@$(SETUP) build unit client kafka redis model
	@$(PARALLEL_MAKE) all $(BUILD)/tests/tools/simulate_fleet
	@PYTHONPATH=tests $(PYTHON) -m bench.fleet --build $(BUILD) --model $(MODEL) $(BENCH)

ENGINE_ALONE = $(BUILD)/tests/bench/engine_alone

$(ENGINE_ALONE): $(BUILD)/objects/tests/bench/engine_alone.o \
		$(patsubst %,$(BUILD)/objects/worker/app/%.o,checkpoint device settings) $(OUR_LIBRARIES)
	@mkdir -p $(@D)
	@$(LINK) -o $@ $^ $(LIBRARIES)

.PHONY: bench-transports bench-doors
bench-doors: bench-transports # its name in released docs
bench-transports: ## Measure each transport beside the engine alone
	@$(SETUP) build unit client kafka redis model
	@$(PARALLEL_MAKE) all $(ENGINE_ALONE)
	@PYTHONPATH=tests $(PYTHON) -m bench.transports --build $(BUILD) --model $(MODEL) $(BENCH)

.PHONY: bench-builds
bench-builds: ## Measure jobs through Kafka beside another build; BENCH="--other FOLDER" names it
	@$(SETUP) build client kafka redis model
	@$(PARALLEL_MAKE) all
	@PYTHONPATH=tests $(PYTHON) -m bench.builds --build $(BUILD) --model $(MODEL) $(BENCH)

.PHONY: bench-batch
bench-batch: ## Measure the memory and speed of sluice batch itself
	@$(SETUP) build client kafka
	@$(PARALLEL_MAKE) all
	@PYTHONPATH=tests $(PYTHON) -m bench.batch --build $(BUILD) $(BENCH)

.PHONY: bench-wide
bench-wide: ## Measure what each feature costs, and how that grows
	@$(SETUP) build python kafka redis model
	@$(PARALLEL_MAKE) all
	@PYTHONPATH=tests HF_HUB_DISABLE_PROGRESS_BARS=1 \
		$(PYTHON) -m bench.wide --build $(BUILD) --cache $(CACHE)/wide $(BENCH)

.PHONY: bench-quantization
bench-quantization: ## Measure each quantization of MODEL, and adapters in a batch
	@$(SETUP) build unit python model
	@$(PARALLEL_MAKE) $(BUILD)/tests/tools/logits $(BUILD)/tests/tools/time_steps
	@PYTHONPATH=tests $(PYTHON) -m bench.quantization --build $(BUILD) --model $(MODEL) $(BENCH)

.PHONY: bench-grammar
bench-grammar: ## Measure what a grammar's masks cost
	@$(SETUP) build unit python
	@$(PARALLEL_MAKE) $(BUILD)/tests/tools/grammar
	@PYTHONPATH=tests $(PYTHON) -m bench.grammar --build $(BUILD) $(BENCH)

.PHONY: bench-schemas
bench-schemas: ## Count the MaskBench schemas that pass; BENCH=FOLDER names its maskbench/data
	@$(SETUP) build unit python model
	@$(PARALLEL_MAKE) $(BUILD)/tests/tools/grammar
	@PYTHONPATH=tests $(PYTHON) -m bench.maskbench --build $(BUILD) --model $(MODEL) $(BENCH)

.PHONY: bench-takeover
bench-takeover: ## Measure how long streams stall when a worker dies, stops or joins
	@$(SETUP) build client kafka model
	@$(PARALLEL_MAKE) all
	@PYTHONPATH=tests $(PYTHON) -m chaos.stalls --build $(BUILD) --model $(MODEL) $(BENCH)
