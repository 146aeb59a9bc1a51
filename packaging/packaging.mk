PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
DATADIR ?= $(PREFIX)/share
SLURM_CONFDIR ?= $(DATADIR)/doc/libsdp

.PHONY: install uninstall install-slurm slurm deb rpm

FILL_IN = sed 's|@VERSION@|$(VERSION)|g; s|@BINDIR@|$(BINDIR)|g; s|@LIBDIR@|$(LIBDIR)|g'
MAN_PAGES := $(patsubst packaging/%,$(BUILD)/%,$(wildcard packaging/man/*.[1-8]))

# The line @FIELDS@ becomes the tables of conf/, as `sdp settings` prints them.
$(BUILD)/man/%: packaging/man/% $(BUILD)/sdp
	$(call step,MAN) fields=$$($(BUILD)/sdp settings --roff) && printf '%s\n' "$$fields" | \
		sed -e 's|@VERSION@|$(VERSION)|' -e '/^@FIELDS@$$/{r /dev/stdin' -e 'd}' $< >$@

# The library reads only /etc/libsdp.conf, so another prefix gets just the example. One that exists is kept.
install: all $(MAN_PAGES)
	install -D -m 755 -t '$(DESTDIR)$(BINDIR)' $(PROGRAMS)
	install -D -m 755 -t '$(DESTDIR)$(LIBDIR)' $(BUILD)/$(SONAME)
	ln -sf $(SONAME) '$(DESTDIR)$(LIBDIR)/libsdp.so'
	install -D -m 644 -t '$(DESTDIR)$(PREFIX)/include' packaging/sdp_inet.h
	install -D -m 644 -t '$(DESTDIR)$(DATADIR)/doc/libsdp' conf/libsdp.conf README.md CHANGELOG.md LICENSE
	install -D -m 644 -t '$(DESTDIR)$(DATADIR)/doc/libsdp/docs' $(wildcard docs/*.*)
	install -D -m 644 packaging/completion.bash '$(DESTDIR)$(DATADIR)/bash-completion/completions/sdp'
	for page in $(MAN_PAGES); do install -D -m 644 -t '$(DESTDIR)$(DATADIR)'"/man/man$${page##*.}" "$$page" || exit; done
	$(FILL_IN) packaging/modulefile.in | \
		install -D -m 644 /dev/stdin '$(DESTDIR)$(DATADIR)/modules/modulefiles/libsdp/$(VERSION)'
ifneq ($(filter /usr /usr/local,$(PREFIX)),)
	test -e '$(DESTDIR)/etc/libsdp.conf' || install -D -m 644 -t '$(DESTDIR)/etc' conf/libsdp.conf
	test -n '$(DESTDIR)' || /sbin/ldconfig
endif

# Takes the variables that install and install-slurm took. A rules file that was edited stays, as do keys.
uninstall:
	rm -f $(foreach program,$(notdir $(PROGRAMS)),'$(DESTDIR)$(BINDIR)/$(program)')
	rm -f '$(DESTDIR)$(LIBDIR)/$(SONAME)' '$(DESTDIR)$(LIBDIR)/libsdp.so' '$(DESTDIR)$(PREFIX)/include/sdp_inet.h'
	rm -f '$(DESTDIR)$(DATADIR)/bash-completion/completions/sdp' '$(DESTDIR)$(DATADIR)/modules/modulefiles/libsdp/$(VERSION)'
	for page in $(notdir $(MAN_PAGES)); do rm -f '$(DESTDIR)$(DATADIR)'"/man/man$${page##*.}/$$page" || exit; done
	rm -f '$(DESTDIR)$(LIBDIR)/libsdp/spank_sdp.so' '$(DESTDIR)$(SLURM_CONFDIR)/sdp.conf'
ifneq ($(filter /usr /usr/local,$(PREFIX)),)
	! cmp -s '$(DESTDIR)$(DATADIR)/doc/libsdp/libsdp.conf' '$(DESTDIR)/etc/libsdp.conf' || rm '$(DESTDIR)/etc/libsdp.conf'
	test -n '$(DESTDIR)' || /sbin/ldconfig
endif
	rm -rf '$(DESTDIR)$(DATADIR)/doc/libsdp'
	for folder in '$(DESTDIR)$(LIBDIR)/libsdp' '$(DESTDIR)$(DATADIR)/modules/modulefiles/libsdp'; do \
		test ! -d "$$folder" || rmdir --ignore-fail-on-non-empty "$$folder" || exit; \
	done

slurm: $(BUILD)/spank_sdp.so

$(BUILD)/spank_sdp.so: $(call objects,packaging/slurm/spank_sdp.c cli/job.c cli/key_file.c cli/message.c) $(CORE_ARCHIVE)
	$(COMPILE) $(LDFLAGS) -shared $^ -Wl,--as-needed -ldl -o $@

install-slurm: slurm
	install -D -m 755 -t '$(DESTDIR)$(LIBDIR)/libsdp' $(BUILD)/spank_sdp.so
	$(FILL_IN) packaging/slurm/plugstack.conf.in | install -D -m 644 /dev/stdin '$(DESTDIR)$(SLURM_CONFDIR)/sdp.conf'

deb rpm:
	@scripts/deps build package
	packaging/build-package $@ $(VERSION) $(BUILD)
