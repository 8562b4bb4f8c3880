# Quantized weights and adapters.

# Every weight passes through these loops at start-up. The flags let them be vectorised, and change no result.
$(BUILD)/objects/worker/model/quantized/%.o: COMPILE += $(if $(SANITIZE),,-O3 -fno-trapping-math)

.PHONY: bench-quantization
bench-quantization: ## Measure each quantization of MODEL, and adapters in a batch; BENCH=--help lists the options
	@$(SETUP) build unit python model
	@$(PARALLEL_MAKE) $(BUILD)/tests/tools/logits $(BUILD)/tests/tools/time_steps
	@PYTHONPATH=tests $(PYTHON) -m bench.quantization --build $(BUILD) --model $(MODEL) $(BENCH)
