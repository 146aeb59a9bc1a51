# The tests of peers and of the descriptor budget, on the harness of the behaviour suite.
test-programs: $(BUILD)/tests/peers

$(BUILD)/tests/peers: $(call objects,$(sort $(wildcard tests/peers/*.c)) tests/guards/mock.c $(HARNESS_SOURCES))
	$(COMPILE) $(LDFLAGS) $^ -lrt -o $@
