# The library again under each sanitizer, in a build folder of its own. gcc's runtimes are made to be preloaded.
SANITIZE_address := -fsanitize=address,undefined -fno-sanitize-recover=all
# The ring's two fences order memory that another process writes, which ThreadSanitizer does not see anyway.
SANITIZE_thread := -fsanitize=thread -Wno-tsan

.PHONY: sanitized-address sanitized-thread
test-programs: sanitized-address sanitized-thread
sanitized-address sanitized-thread: sanitized-%:
	@$(MAKE) CC=gcc BUILD=$(BUILD)/$* CFLAGS='-O1 -g -fno-omit-frame-pointer $(SANITIZE_$*)' $(BUILD)/$*/libsdp.so

test-programs: $(BUILD)/tests/sanitizers.so
$(BUILD)/tests/sanitizers.so: tests/sanitizers.c
	$(COMPILE) $(LDFLAGS) -shared -fPIC $< -o $@
