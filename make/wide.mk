# The benchmark of every feature, at large sizes.

.PHONY: bench-wide
bench-wide: ## Measure what each feature costs, and how that grows; BENCH=--help lists the options
	@$(SETUP) build client kafka redis model python
	@$(PARALLEL_MAKE) all
	@PYTHONPATH=tests HF_HUB_DISABLE_PROGRESS_BARS=1 \
		$(PYTHON) -m bench.wide --build $(BUILD) --cache $(CACHE)/wide $(BENCH)
