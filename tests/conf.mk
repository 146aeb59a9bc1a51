CONF_TESTS := $(addprefix $(BUILD)/tests/conf_,probe probe_awkward random_rules fuzz static logging_daemon watch_top)
test-programs: $(CONF_TESTS)

$(BUILD)/tests/conf_probe $(BUILD)/tests/conf_random_rules: $(BUILD)/tests/conf_%: tests/conf/%.c $(CORE_ARCHIVE)
	$(COMPILE) $(LDFLAGS) $^ -ldl -o $@

$(BUILD)/tests/conf_probe_awkward: tests/conf/probe.c tests/conf/awkward.c $(CORE_ARCHIVE)
	$(COMPILE) $(LDFLAGS) -fno-builtin -rdynamic $^ -ldl -o $@

$(BUILD)/tests/conf_fuzz: tests/conf/fuzz.c $(CONF_SOURCES) $(CORE_ARCHIVE)
	$(COMPILE_FUZZER) $^ -o $@

$(BUILD)/tests/conf_logging_daemon: tests/conf/logging_daemon.c
	$(COMPILE) $(LDFLAGS) $< -o $@

$(BUILD)/tests/conf_watch_top: tests/conf/watch_top.c
	$(COMPILE) $(LDFLAGS) $< -lutil -o $@

$(BUILD)/tests/conf_static: tests/conf/static.c
	$(call step,LINK) $(CC) -static $< -o $@

MPI_HEADERS = $(addprefix -isystem ,$(shell mpicc --showme:incdirs))
lint: DIALECT += $(MPI_HEADERS)

.PHONY: package-test-deps
test-full: package-test-deps
package-test-deps: test-deps
	@scripts/deps package cluster cross
