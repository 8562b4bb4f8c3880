# Quantized weights.

# Every weight passes through these loops at start-up. The flags let them be vectorised, and change no result.
$(BUILD)/objects/worker/model/quantized/%.o: COMPILE += $(if $(SANITIZE),,-O3 -fno-trapping-math)
