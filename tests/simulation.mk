test-programs: $(BUILD)/tests/simulation

$(BUILD)/tests/simulation: $(call objects,$(wildcard tests/simulation/*.c) sdp_core/protocol/machine.c sdp_core/protocol/flow_clock.c)
	$(COMPILE) $(LDFLAGS) $^ -o $@
