test-programs: $(BUILD)/tests/countdown

$(BUILD)/tests/countdown: $(call objects,tests/countdown/countdown.c) $(CORE_ARCHIVE)
	$(COMPILE) $(LDFLAGS) $^ -ldl -o $@
