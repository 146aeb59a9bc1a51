VERSION := 1.0.0
SONAME := libsdp.so.1
BUILD ?= build

CFLAGS ?= -O2 -g
# Fortified and 64-bit-offset headers rename the very calls that the library defines.
DIALECT := -std=gnu11 -D_GNU_SOURCE -U_FORTIFY_SOURCE -I. -DSDP_VERSION='"$(VERSION)"'
WARNINGS := -Wall -Wextra -Wconversion -Werror
COMPILE = $(CC) $(CPPFLAGS) $(CFLAGS) $(DIALECT) $(WARNINGS) -pthread

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))
CONF_SOURCES := $(wildcard conf/*.c)
CORE_SOURCES := $(wildcard sdp_core/*.c sdp_core/*/*.c)
PRELOAD_SOURCES := $(wildcard preload/*.c)

.PHONY: all clean lint format
all: $(BUILD)/libsdp.so

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) -fPIC -fvisibility=hidden -fno-delete-null-pointer-checks -ftls-model=initial-exec -MMD -MP -c $< -o $@

$(BUILD)/$(SONAME): $(call objects,$(PRELOAD_SOURCES) $(CORE_SOURCES) $(CONF_SOURCES)) preload/exports.map
	$(COMPILE) $(LDFLAGS) -shared -Wl,-soname,$(SONAME) -Wl,-z,nodelete,-Bsymbolic-functions -Wl,--version-script=preload/exports.map \
		$(filter %.o,$^) -Wl,--as-needed -ldl -o $@

$(BUILD)/libsdp.so: $(BUILD)/$(SONAME)
	ln -sf $(SONAME) $@

include $(wildcard cli/*.mk tests/*.mk bench/*.mk packaging/*.mk)
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)

CODE_FOLDERS := $(wildcard preload sdp_core conf cli tests bench packaging scripts .ci)
C_FILES = $(shell find $(CODE_FOLDERS) -name '*.[ch]')
SHELL_FILES = $(sort $(shell grep -rlE '^.!.*(sh|bats)$$' $(CODE_FOLDERS); find $(CODE_FOLDERS) -name '*.bash'))

# At its default depth the analyzer alone would take a quarter of CI's time.
ANALYZER_DEPTH := -Xclang -analyzer-config -Xclang max-nodes=10000

lint:
	@clang-format --dry-run --Werror $(C_FILES)
	@printf '%s\n' $(filter %.c,$(C_FILES)) | \
		xargs -P "$$(nproc)" -I{} clang-tidy --quiet {} -- $(DIALECT) $(WARNINGS) $(ANALYZER_DEPTH)
	@shellcheck -x $(SHELL_FILES)

format:
	clang-format -i $(C_FILES)

clean:
	rm -rf $(BUILD)
