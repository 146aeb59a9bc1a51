# The black-box suites: behaviour (small cases) and streams (long seeded ones), on one harness.
SUITE_PROGRAMS := $(addprefix $(BUILD)/tests/,behaviour streams bystander early_bird old_kernel standard_echo)

$(BUILD)/tests/behaviour: $(call objects,$(sort $(wildcard tests/behaviour/*.c)) $(HARNESS_SOURCES))
$(BUILD)/tests/streams: $(call objects,$(sort $(wildcard tests/streams/*.c)) $(HARNESS_SOURCES))
$(BUILD)/tests/bystander: $(call objects,tests/behaviour/programs/bystander.c)
$(BUILD)/tests/early_bird: $(call objects,tests/behaviour/programs/early_bird.c)
$(BUILD)/tests/old_kernel: $(call objects,tests/behaviour/programs/old_kernel.c)
$(BUILD)/tests/standard_echo: $(call objects,tests/behaviour/programs/standard_echo.c)
$(BUILD)/tests/behaviour: | $(BUILD)/tests/standard_echo
$(SUITE_PROGRAMS):
	$(COMPILE) $(LDFLAGS) $^ -ldl -lrt -o $@

SUITE_LIBRARIES := $(addprefix $(BUILD)/tests/,plug_in.so interposer.so frozen_clock.so large_tls.so uring_plug_in.so \
	socket_plug_in.so calling_plug_in.so)
$(BUILD)/tests/uring_plug_in.so: PLUG_IN_LIBRARIES := -luring
$(BUILD)/tests/behaviour $(BUILD)/tests/bystander: | $(SUITE_LIBRARIES)
$(SUITE_LIBRARIES): $(BUILD)/tests/%.so: $(BUILD)/obj/tests/behaviour/programs/%.o
	$(COMPILE) $(LDFLAGS) -shared $^ -ldl $(PLUG_IN_LIBRARIES) -o $@

test-programs: $(SUITE_PROGRAMS)
