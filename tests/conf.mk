CONF_OBJECTS := $(call objects,$(CONF_SOURCES))
CONF_TESTS := $(addprefix $(BUILD)/tests/conf_,probe probe_awkward random_rules fuzz static)
test-programs: $(CONF_TESTS)
$(CONF_TESTS): | $(BUILD)/tests/

$(BUILD)/tests/:
	mkdir -p $@

$(BUILD)/tests/conf_probe $(BUILD)/tests/conf_random_rules: $(BUILD)/tests/conf_%: tests/conf/%.c $(CONF_OBJECTS)
	$(COMPILE) $(LDFLAGS) $^ -ldl -o $@

$(BUILD)/tests/conf_probe_awkward: tests/conf/probe.c tests/conf/awkward.c $(CONF_OBJECTS)
	$(COMPILE) $(LDFLAGS) -fno-builtin -rdynamic $^ -ldl -o $@

$(BUILD)/tests/conf_fuzz: tests/conf/fuzz.c $(CONF_SOURCES) $(wildcard conf/*.h)
	clang -O1 -g $(DIALECT) $(WARNINGS) -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
		$(filter %.c,$^) -o $@

$(BUILD)/tests/conf_static: tests/conf/static.c
	$(CC) -static $< -o $@

MPI_HEADERS = $(addprefix -isystem ,$(shell mpicc --showme:incdirs))
lint: DIALECT += $(MPI_HEADERS)

.PHONY: package-test-deps
test-full: package-test-deps
package-test-deps: test-deps
	scripts/deps package cluster cross
