PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
DATADIR ?= $(PREFIX)/share
SLURM_CONFDIR ?= $(DATADIR)/doc/libsdp

.PHONY: install install-slurm slurm deb rpm

FILL_IN = sed 's|@VERSION@|$(VERSION)|g; s|@BINDIR@|$(BINDIR)|g; s|@LIBDIR@|$(LIBDIR)|g'
MAN_PAGES := $(patsubst packaging/%,$(BUILD)/%,$(wildcard packaging/man/*.[1-8]))

# The line @FIELDS@ becomes the tables of conf/, as `sdp settings` prints them.
$(BUILD)/man/%: packaging/man/% $(BUILD)/sdp
	@mkdir -p $(@D)
	$(BUILD)/sdp settings --roff >$@.fields
	sed -e 's|@VERSION@|$(VERSION)|' -e '/^@FIELDS@$$/{r $@.fields' -e 'd}' $< >$@
	rm $@.fields

# The library reads only /etc/libsdp.conf, so another prefix gets just the example. One that exists is kept.
install: all $(MAN_PAGES)
	install -D -m 755 -t '$(DESTDIR)$(BINDIR)' $(PROGRAMS)
	install -D -m 755 -t '$(DESTDIR)$(LIBDIR)' $(BUILD)/$(SONAME)
	ln -sf $(SONAME) '$(DESTDIR)$(LIBDIR)/libsdp.so'
	install -D -m 644 -t '$(DESTDIR)$(PREFIX)/include' packaging/sdp_inet.h
	install -D -m 644 -t '$(DESTDIR)$(DATADIR)/doc/libsdp' conf/libsdp.conf $(wildcard README.md docs/*.*)
	install -D -m 644 packaging/completion.bash '$(DESTDIR)$(DATADIR)/bash-completion/completions/sdp'
	for page in $(MAN_PAGES); do install -D -m 644 -t '$(DESTDIR)$(DATADIR)'"/man/man$${page##*.}" "$$page" || exit; done
	$(FILL_IN) packaging/modulefile.in | \
		install -D -m 644 /dev/stdin '$(DESTDIR)$(DATADIR)/modules/modulefiles/libsdp/$(VERSION)'
ifneq ($(filter /usr /usr/local,$(PREFIX)),)
	test -e '$(DESTDIR)/etc/libsdp.conf' || install -D -m 644 -t '$(DESTDIR)/etc' conf/libsdp.conf
	test -n '$(DESTDIR)' || /sbin/ldconfig
endif

slurm: $(BUILD)/spank_sdp.so

$(BUILD)/spank_sdp.so: $(call objects,packaging/slurm/spank_sdp.c cli/job.c cli/key_file.c cli/message.c $(CONF_SOURCES))
	$(COMPILE) $(LDFLAGS) -shared $^ -Wl,--as-needed -ldl -o $@

install-slurm: slurm
	install -D -m 755 -t '$(DESTDIR)$(LIBDIR)/libsdp' $(BUILD)/spank_sdp.so
	$(FILL_IN) packaging/slurm/plugstack.conf.in | install -D -m 644 /dev/stdin '$(DESTDIR)$(SLURM_CONFDIR)/sdp.conf'

deb rpm:
	scripts/deps build package
	packaging/build-package $@ $(VERSION) $(BUILD)
