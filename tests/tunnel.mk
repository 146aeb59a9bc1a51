test-programs: $(BUILD)/tests/route_probe

$(BUILD)/tests/route_probe: $(call objects,tests/lab/route_probe.c sdp_core/verbs/tunnel.c sdp_core/address.c sdp_core/reason.c)
	@mkdir -p $(@D)
	$(COMPILE) $(LDFLAGS) $^ -o $@
