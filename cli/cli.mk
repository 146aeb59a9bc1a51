NETSTAT_SOURCES := $(call sources,cli/netstat)
MULTIARCH := $(shell $(CC) -print-multiarch)

$(BUILD)/obj/cli/%.o: DIALECT += -DMULTIARCH='"$(MULTIARCH)"'
$(BUILD)/obj/cli/remedy.o: docs/reasons.md

$(BUILD)/sdp: $(call objects,$(filter-out $(NETSTAT_SOURCES),$(call sources,cli))) $(CORE_ARCHIVE)
	$(COMPILE) $(LDFLAGS) $^ -Wl,--as-needed -ldl -o $@

$(BUILD)/sdpnetstat: $(call objects,$(NETSTAT_SOURCES) cli/inspect.c cli/message.c cli/proc.c cli/words.c) $(CORE_ARCHIVE)
	$(COMPILE) $(LDFLAGS) $^ -o $@
