test-programs: $(BUILD)/tests/simulation

$(BUILD)/tests/simulation: $(call objects,$(wildcard tests/simulation/*.c) sdp_core/machine.c)
	$(COMPILE) $(LDFLAGS) $^ -o $@
