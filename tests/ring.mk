test-programs: $(BUILD)/tests/ring

$(BUILD)/tests/ring: $(call objects,tests/ring/ring.c $(CORE_SOURCES) $(CONF_SOURCES))
	@mkdir -p $(@D)
	$(COMPILE) $(LDFLAGS) $^ -ldl -o $@
