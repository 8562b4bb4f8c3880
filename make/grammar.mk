# The benchmark of constrained decoding.

.PHONY: bench-grammar
bench-grammar: ## Measure what a grammar's masks cost; BENCH=--help lists the options
	@$(SETUP) build unit python
	@$(PARALLEL_MAKE) $(BUILD)/tests/tools/grammar
	@PYTHONPATH=tests $(PYTHON) -m bench.grammar --build $(BUILD) $(BENCH)
