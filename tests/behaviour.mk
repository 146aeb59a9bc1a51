# The black-box suites: behaviour (small cases) and streams (long seeded ones), on one harness.
HARNESS_SOURCES := $(wildcard tests/support/*.c)

$(BUILD)/tests/behaviour: $(call objects,$(sort $(wildcard tests/behaviour/*.c)) $(HARNESS_SOURCES))
$(BUILD)/tests/behaviour:
	@mkdir -p $(@D)
	$(COMPILE) $(LDFLAGS) $^ -ldl -lrt -o $@

.PHONY: test-programs
test-programs: $(BUILD)/tests/behaviour
