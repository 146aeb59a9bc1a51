VERSION := 1.1.0
SONAME := libsdp.so.1
BUILD ?= build

CFLAGS ?= -O2 -g
# Fortified and 64-bit-offset headers rename the very calls that the library defines.
DIALECT := -std=gnu11 -D_GNU_SOURCE -U_FORTIFY_SOURCE -I. -DSDP_VERSION='"$(VERSION)"'
# A checkout is ours, so a warning stops its build. A packager's newer compiler must not: WERROR= turns that off.
WERROR ?= $(if $(wildcard .git),-Werror)
WARNINGS := -Wall -Wextra -Wconversion $(WERROR)
ifeq ($(origin AR),default)
AR := $(shell $(CC) -print-prog-name=ar)
endif

# $(call step,WORD) begins a recipe: it makes the target's folder, and prints one short line, or with V=1 the command.
SILENT := $(findstring s,$(filter-out -%,$(firstword $(MAKEFLAGS) -)))
step = $(if $(filter 1,$(V)),,@$(if $(SILENT),,printf '  %-4s %s\n' $(1) '$@';)) mkdir -p $(@D);
COMPILE = $(call step,$(if $(filter %.o,$@),CC,LINK)) $(CC) $(CPPFLAGS) $(CFLAGS) $(DIALECT) $(WARNINGS) -pthread
COMPILE_FUZZER = $(call step,LINK) clang -O1 -g $(DIALECT) $(WARNINGS) -fsanitize=fuzzer,address,undefined \
	-fno-sanitize-recover=all
MAKEFLAGS += --no-print-directory

# All that several fragments (*.mk) use is defined here, so that they can be included in any order.
sources = $(sort $(shell find $(1) -name '*.c' 2>/dev/null))
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))
CONF_SOURCES := $(call sources,common conf)
CORE_SOURCES := $(call sources,sdp_core)
PRELOAD_SOURCES := $(call sources,preload)
LIBRARY_OBJECTS := $(call objects,$(PRELOAD_SOURCES) $(CORE_SOURCES) $(CONF_SOURCES))
HARNESS_SOURCES := $(call sources,tests/support)
PROGRAMS := $(BUILD)/sdp $(BUILD)/sdpnetstat
# A program that links this gets just the library's objects that it calls, wherever their sources lie.
CORE_ARCHIVE := $(BUILD)/obj/core.a

.PHONY: all clean layers lint format
all: $(BUILD)/libsdp.so $(PROGRAMS)

$(BUILD)/obj/%.o: %.c
	$(COMPILE) -fPIC -fvisibility=hidden -fno-delete-null-pointer-checks -ftls-model=initial-exec -MMD -MP -c $< -o $@

$(BUILD)/$(SONAME): $(LIBRARY_OBJECTS) preload/exports.map
	$(COMPILE) $(LDFLAGS) -shared -Wl,-soname,$(SONAME) -Wl,-z,nodelete,-Bsymbolic-functions -Wl,--version-script=preload/exports.map \
		$(filter %.o,$^) -Wl,--as-needed -ldl -o $@

$(BUILD)/libsdp.so: $(BUILD)/$(SONAME)
	$(call step,LN) ln -sf $(SONAME) $@

$(CORE_ARCHIVE): $(call objects,$(CORE_SOURCES) $(CONF_SOURCES))
	$(call step,AR) rm -f $@; $(AR) qcs $@ $^

FRAGMENTS := $(wildcard cli/*.mk tests/*.mk bench/*.mk packaging/*.mk)
include $(FRAGMENTS)
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)

CODE_FOLDERS := $(wildcard preload sdp_core conf common cli tests bench packaging scripts .ci)
C_FILES = $(shell find $(CODE_FOLDERS) -name '*.[ch]')
SHELL_FILES = $(sort $(shell grep -rlE '^.!.*(sh|bats)$$' $(CODE_FOLDERS); find $(CODE_FOLDERS) -name '*.bash'))

# At its default depth the analyzer alone would take a quarter of CI's time.
ANALYZER_DEPTH := -Xclang -analyzer-config -Xclang max-nodes=10000

layers: $(LIBRARY_OBJECTS)
	@scripts/check-layers $(BUILD)/obj $^

lint: layers
	@clang-format --dry-run --Werror $(C_FILES)
	@printf '%s\n' $(filter %.c,$(C_FILES)) | \
		xargs -P "$$(nproc)" -I{} clang-tidy --quiet {} -- $(DIALECT) $(WARNINGS) $(ANALYZER_DEPTH)
	@shellcheck -x $(SHELL_FILES)
	@pyflakes3 $(shell find $(CODE_FOLDERS) -name '*.py')

format:
	clang-format -i $(C_FILES)

clean:
	rm -rf $(BUILD)
