.PHONY: bench bench-programs

# For example: make bench BENCH='--quick latency redis'
bench:
	@scripts/deps build lab demo bench
	@$(MAKE) all bench-programs
	@BUILD=$(BUILD) bench/run $(BENCH)

bench-programs: $(BUILD)/bench/measure $(BUILD)/bench/ceiling.so $(BUILD)/bench/empty.so
bench-programs: $(addprefix $(BUILD)/tests/verbs_,traffic strict.so strict_hook.so copies.so)
test-programs: bench-programs

$(BUILD)/bench/measure: $(wildcard bench/measure/*)
	$(COMPILE) $(LDFLAGS) $(filter %.c,$^) -lrdmacm -libverbs -o $@

$(BUILD)/bench/ceiling.so: bench/ceiling.c
	$(COMPILE) $(LDFLAGS) -shared -fPIC $< -o $@

$(BUILD)/bench/empty.so:
	$(COMPILE) $(LDFLAGS) -shared -fPIC -x c /dev/null -o $@
