# The tests of the library's own guards, on the harness of the behaviour suite.
GUARD_SOURCES := $(filter-out %/fuzz.c,$(sort $(wildcard tests/guards/*.c)))
FUZZED_SOURCES := sdp_core/shm/message.c sdp_core/shm/ring.c sdp_core/shm/tiny.c sdp_core/path/quick.c sdp_core/protocol/machine.c
test-programs: $(BUILD)/tests/guards $(BUILD)/tests/guards_fuzz

$(BUILD)/tests/guards: $(call objects,$(GUARD_SOURCES) $(HARNESS_SOURCES))
	$(COMPILE) $(LDFLAGS) $^ -lrt -o $@

# The fuzzed files are compiled anew; their ordinary objects stand here for the headers that they use.
$(BUILD)/tests/guards_fuzz: tests/guards/fuzz.c $(call objects,$(CORE_SOURCES) $(CONF_SOURCES))
	$(COMPILE_FUZZER) $(FUZZED_SOURCES) $(filter-out $(call objects,$(FUZZED_SOURCES)),$^) -ldl -o $@
