# A long run under mixed load, to find leaks.

.PHONY: soak
soak: ## 20 minutes of mixed load: memory and descriptors must stay flat; SOAK=--help lists the options
	@$(SETUP) build python kafka redis model
	@$(PARALLEL_MAKE) all $(FAULTY_WORKER)
	@PYTHONPATH=tests $(PYTHON) -m soak --build $(BUILD) --model $(MODEL) $(SOAK)
