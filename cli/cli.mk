NETSTAT_SOURCES := $(call sources,cli/netstat)
MULTIARCH := $(shell $(CC) -print-multiarch)

$(BUILD)/obj/cli/%.o: DIALECT += -DMULTIARCH='"$(MULTIARCH)"'

$(BUILD)/sdp: $(call objects,$(filter-out $(NETSTAT_SOURCES),$(call sources,cli))) $(CORE_ARCHIVE)
	$(COMPILE) $(LDFLAGS) $^ -Wl,--as-needed -ldl -o $@

$(BUILD)/sdpnetstat: $(call objects,$(NETSTAT_SOURCES) $(call sources,cli/inspect) cli/inspect.c cli/message.c cli/proc.c cli/socket_row.c cli/words.c) $(CORE_ARCHIVE)
	$(COMPILE) $(LDFLAGS) $^ -o $@

.PHONY: reasons
test-programs: $(BUILD)/reasons_page
$(BUILD)/reasons_page: $(call objects,scripts/reasons_page.c cli/remedy.c) $(CORE_ARCHIVE)
	$(COMPILE) $(LDFLAGS) $^ -o $@

reasons: $(BUILD)/reasons_page
	$< <docs/reasons.md >$(BUILD)/reasons.md && cp $(BUILD)/reasons.md docs/reasons.md
