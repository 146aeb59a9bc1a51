test-programs: $(BUILD)/tests/raw_call.so
$(BUILD)/tests/raw_call.so: $(call objects,tests/fixtures/raw_call.c)
	$(COMPILE) $(LDFLAGS) -shared $^ -o $@
