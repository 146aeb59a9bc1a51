.PHONY: deps demo test test-full test-programs test-deps

# The packages come first, so these build in a second make.
test test-full: test-deps
	@$(MAKE) all test-programs
	@BUILD=$(BUILD) tests/run $(if $(filter test-full,$@),--full)

demo:
	@scripts/deps build lab demo
	@echo 'Building into $(BUILD)/'
	@$(MAKE) -s all
	@BUILD=$(BUILD) scripts/demo

test-deps:
	@scripts/deps build lab demo test

deps:
	@scripts/deps

LIBNL_HEADERS := -isystem /usr/include/libnl3
lint: DIALECT += $(LIBNL_HEADERS)
test-programs: $(BUILD)/tests/smc_setup

$(BUILD)/tests/smc_setup: tests/lab/smc_setup.c
	$(COMPILE) $(LIBNL_HEADERS) $(LDFLAGS) $< -lnl-genl-3 -lnl-3 -o $@
