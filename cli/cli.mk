CLI_SOURCES := $(wildcard cli/*.c)
MULTIARCH := $(shell $(CC) -print-multiarch)

all: $(BUILD)/sdp

$(BUILD)/obj/cli/run.o: DIALECT += -DMULTIARCH='"$(MULTIARCH)"'

$(BUILD)/sdp: $(call objects,$(CLI_SOURCES) $(CONF_SOURCES))
	$(COMPILE) $(LDFLAGS) $^ -Wl,--as-needed -ldl -o $@
