# Mixed load for ENDURANCE_SECONDS on each path. `make test` runs a few seconds of it.
ENDURANCE_SECONDS ?= 1800
ENDURANCE_FILES ?= tests/endurance.bats tests/lab/endurance.bats
test-programs: $(BUILD)/tests/endurance

$(BUILD)/tests/endurance: $(call objects,$(wildcard tests/endurance/*.c) $(HARNESS_SOURCES))
	$(COMPILE) $(LDFLAGS) $^ -lrt -o $@

.PHONY: endurance
endurance: test-deps
	@$(MAKE) all $(BUILD)/tests/endurance
	@BUILD=$(BUILD) ENDURANCE_SECONDS=$(ENDURANCE_SECONDS) BATS_TEST_TIMEOUT=$$(($(ENDURANCE_SECONDS) + 900)) \
		LAB_LIFETIME=$$(($(ENDURANCE_SECONDS) + 1800)) tests/run --full $(ENDURANCE_FILES)
