test-programs: $(BUILD)/tests/route_probe

$(BUILD)/tests/route_probe: $(call objects,tests/lab/route_probe.c) $(CORE_ARCHIVE)
	$(COMPILE) $(LDFLAGS) $^ -o $@
