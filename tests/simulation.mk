test-programs: $(BUILD)/tests/simulation

$(BUILD)/tests/simulation: $(call objects,$(wildcard tests/simulation/*.c) sdp_core/machine.c sdp_core/flow.c)
	$(COMPILE) $(LDFLAGS) $^ -o $@
