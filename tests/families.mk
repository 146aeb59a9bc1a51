FAMILY_PROGRAMS := $(addprefix $(BUILD)/tests/,families module_dealer module_double.so)
test-programs: $(FAMILY_PROGRAMS)

$(BUILD)/tests/families: $(call objects,$(addprefix tests/families/,main.c asking.c rewriting.c module.c)) $(CORE_ARCHIVE)
$(BUILD)/tests/module_dealer: $(call objects,tests/families/dealer.c tests/families/module.c)
$(BUILD)/tests/module_double.so: $(call objects,tests/families/double.c tests/families/module.c)
$(FAMILY_PROGRAMS):
	$(COMPILE) $(LDFLAGS) $(if $(filter %.so,$@),-shared) $^ -lrt -o $@
