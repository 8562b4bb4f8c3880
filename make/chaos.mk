# Crashes on purpose. The faulty worker is the real one with the functions of tests/chaos/faults.c in between.

FAULTY_WORKER = $(BUILD)/tests/chaos/faulty-worker
WRAPPED = $(shell sed -n 's/^WRAPPED(\(.*\));/\1/p' tests/chaos/faults.c)

$(FAULTY_WORKER): $(BUILD)/objects/tests/chaos/faults.o $(call objects_of,worker/app) $(LIBRARY)
	@mkdir -p $(@D)
	@$(LINK) $(WRAPPED:%=-Wl,--wrap=%) -o $@ $^ $(LIBRARIES)

.PHONY: chaos
chaos: ## 2,000 jobs through 54 faults, checked against an undisturbed run; CHAOS=--help lists the options
	@$(SETUP) build client kafka redis model
	@$(PARALLEL_MAKE) all $(FAULTY_WORKER)
	@PYTHONPATH=tests $(PYTHON) -m chaos --build $(BUILD) --model $(MODEL) $(CHAOS)
