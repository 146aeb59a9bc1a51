CLI_SOURCES := $(wildcard cli/*.c)
MULTIARCH := $(shell $(CC) -print-multiarch)

# What `make install` puts into bin.
PROGRAMS += $(BUILD)/sdp $(BUILD)/sdpnetstat
all: $(BUILD)/sdp $(BUILD)/sdpnetstat

$(BUILD)/obj/cli/run.o: DIALECT += -DMULTIARCH='"$(MULTIARCH)"'
$(BUILD)/obj/cli/remedy.o: docs/reasons.md

$(BUILD)/sdp: $(call objects,$(CLI_SOURCES) $(CONF_SOURCES) sdp_core/address.c sdp_core/reason.c sdp_core/shm/proof.c \
		sdp_core/verbs/transcript.c sdp_core/base/text_file.c)
	$(COMPILE) $(LDFLAGS) $^ -Wl,--as-needed -ldl -o $@

$(BUILD)/sdpnetstat: $(call objects,$(wildcard cli/netstat/*.c) cli/inspect.c cli/message.c cli/proc.c cli/words.c \
		conf/report.c sdp_core/address.c sdp_core/base/text_file.c)
	$(COMPILE) $(LDFLAGS) $^ -o $@
