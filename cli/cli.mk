CLI_SOURCES := $(wildcard cli/*.c)
MULTIARCH := $(shell $(CC) -print-multiarch)

# What `make install` puts into bin.
PROGRAMS += $(BUILD)/sdp
all: $(BUILD)/sdp

$(BUILD)/obj/cli/run.o: DIALECT += -DMULTIARCH='"$(MULTIARCH)"'

$(BUILD)/sdp: $(call objects,$(CLI_SOURCES) $(CONF_SOURCES))
	$(COMPILE) $(LDFLAGS) $^ -Wl,--as-needed -ldl -o $@
