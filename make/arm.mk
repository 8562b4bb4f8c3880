# The CPU back end for 64-bit Arm, cross-compiled in $(BUILD)/arm and run by qemu. No Arm library but libc
# is needed: tests/arm/ stands in for the few functions of others that these tests call.

ARM_SOURCES = $(wildcard kernels/*.c kernels/cpu/*.c tests/arm/cmocka.c tests/arm/utf8proc.c \
	$(patsubst %,common/base/%.c,buffer clock error file machine memory text thread) \
	$(patsubst %,tests/support/%.c,backend_rig check_* cpu_subject matmul_case random_matrix sorting_sampler))
EMULATE_ARM = timeout --foreground 300 qemu-aarch64 -cpu

.PHONY: test-arm arm-isa-choice
test-arm: ## The kernels' tests on an emulated Arm processor
	@$(SETUP) build unit arm
	@$(PARALLEL_MAKE) BUILD=$(BUILD)/arm CC=aarch64-linux-gnu-gcc CFLAGS="-O2 -Werror -ffunction-sections" \
		PACKAGES=cmocka arm-run/test_cpu_isas arm-run/test_scalar_math arm-isa-choice

$(BUILD)/static/%: $(BUILD)/objects/tests/%.o $(ARM_SOURCES:%.c=$(BUILD)/objects/%.o)
	@mkdir -p $(@D)
	@$(LINK) -static -Wl,--gc-sections -o $@ $^ -lm

arm-run/%: $(BUILD)/static/unit/kernels/%
	@$(EMULATE_ARM) neoverse-n1 $<

arm-isa-choice: $(BUILD)/static/arm/test_isa_choice
	@$(EMULATE_ARM) neoverse-n1 $< neon
	@$(EMULATE_ARM) cortex-a53 $< portable
