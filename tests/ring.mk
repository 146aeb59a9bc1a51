test-programs: $(BUILD)/tests/ring

$(BUILD)/tests/ring: $(call objects,tests/ring/ring.c sdp_core/shm/ring.c sdp_core/shm/memory.c)
	@mkdir -p $(@D)
	$(COMPILE) $(LDFLAGS) $^ -o $@
