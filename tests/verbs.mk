VERBS_TESTS := $(addprefix $(BUILD)/tests/verbs_,pure fuzz traffic misuse strict.so strict_hook.so copies.so)
test-programs: $(VERBS_TESTS)

VERBS_PURE_SOURCES := sdp_core/cm/message.c sdp_core/cm/pairing.c sdp_core/verbs/notice.c sdp_core/verbs/reuse.c

$(BUILD)/tests/verbs_pure: $(call objects,tests/verbs/pure.c) $(CORE_ARCHIVE)
	$(COMPILE) $(LDFLAGS) $^ -ldl -o $@

$(BUILD)/tests/verbs_fuzz: tests/verbs/fuzz.c $(VERBS_PURE_SOURCES) $(VERBS_PURE_SOURCES:.c=.h)
	$(COMPILE_FUZZER) $(filter %.c,$^) -o $@

$(BUILD)/tests/verbs_traffic: tests/verbs/traffic.c
	$(COMPILE) $(LDFLAGS) $< -o $@

$(BUILD)/tests/verbs_misuse: tests/verbs/misuse.c $(BUILD)/tests/verbs_strict.so
	$(COMPILE) $(LDFLAGS) $< -L$(@D) -l:verbs_strict.so -libverbs -Wl,-rpath,'$$ORIGIN' -o $@

$(BUILD)/tests/verbs_strict.so: SHIM_LIBRARIES := -Wl,--no-as-needed -libverbs
$(BUILD)/tests/verbs_%.so: tests/verbs/%.c
	$(COMPILE) $(LDFLAGS) -shared -fPIC -fno-builtin $< -ldl $(SHIM_LIBRARIES) -o $@
