RACE_PROGRAMS := $(addprefix $(BUILD)/tests/,countdown forked_work)
test-programs: $(RACE_PROGRAMS)

$(RACE_PROGRAMS): $(BUILD)/tests/%: $(call objects,tests/races/%.c) $(CORE_ARCHIVE)
	$(COMPILE) $(LDFLAGS) $^ -ldl -o $@
