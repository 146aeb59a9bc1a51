test-programs: $(BUILD)/tests/ring

$(BUILD)/tests/ring: $(call objects,tests/ring/ring.c $(CORE_SOURCES) $(CONF_SOURCES))
	$(COMPILE) $(LDFLAGS) $^ -ldl -o $@
