# Installing and packing. The Makefile includes this.

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
DATADIR ?= $(PREFIX)/share
MANDIR ?= $(DATADIR)/man
DOCDIR ?= $(DATADIR)/doc/ggufkit
SCRIPTDIR ?= $(DATADIR)/ggufkit
BASHDIR ?= $(DATADIR)/bash-completion/completions
ZSHDIR ?= $(DATADIR)/zsh/site-functions
DISTDIR ?= .
LDCONFIG ?= ldconfig
# The programs print their own man pages and completions. In a cross build, EMULATOR runs them.
EMULATOR ?=

VERSION := $(shell sed -n 's/.*define GGUFKIT_VERSION "\(.*\)"/\1/p' libgguf/version.h)
NAMES := $(notdir $(PROGRAMS))
DOCS := $(wildcard docs/*.md docs/*.png docs/*.svg) docs/example.c

# Some shells leave the ~ in PREFIX=~/.local. abspath would take a space for the end of a path.
expanded = $(if $(filter ~%,$(firstword $(1))),$(HOME)$(subst @@~,,@@$(1)),$(1))
absolute = $(subst @@, ,$(abspath $(subst $() ,@@,$(call expanded,$(1)))))
quoted = '$(subst ','\'',$(1))'
# $(call place,BINDIR) is that folder as a word for the shell.
place = $(call quoted,$(call expanded,$(DESTDIR))$(call absolute,$($(1))))
for_pkg_config = $(subst ',\',$(subst $() ,\ ,$(call absolute,$($(1)))))
# A folder inside PREFIX is spelled with ${prefix}, so that pkg-config can move it.
under_prefix = $(subst @@,,$(subst @@$(call for_pkg_config,PREFIX)/,$${prefix}/,@@$(call for_pkg_config,$(1))))
refresh_loader = $(if $(DESTDIR),,[ "$$(id -u)" != 0 ] || $(LDCONFIG) || true)

.PHONY: install install-programs install-library uninstall dist deb

install: install-programs $(if $(PUBLIC_LIBRARIES),install-library)

install-programs: $(PROGRAMS)
	install -d $(call place,BINDIR) $(call place,MANDIR)/man1 $(call place,BASHDIR) $(call place,ZSHDIR) \
	    $(call place,DOCDIR)/docs $(call place,SCRIPTDIR)
	install -m 755 $(PROGRAMS) $(call place,BINDIR)
	install -m 755 scripts/cluster/on-* $(call place,SCRIPTDIR)
	install -m 644 scripts/cluster/job.bash $(call place,SCRIPTDIR)
	install -m 644 README.md CHANGELOG.md CONTRIBUTING.md LICENSE $(call place,DOCDIR)
	install -m 644 $(DOCS) $(call place,DOCDIR)/docs
	set -e; umask 022; for name in $(NAMES); do \
	    $(EMULATOR) $(BUILD)/bin/$$name --help-as man >$(call place,MANDIR)/man1/$$name.1; \
	    $(EMULATOR) $(BUILD)/bin/$$name --help-as bash >$(call place,BASHDIR)/$$name; \
	    $(EMULATOR) $(BUILD)/bin/$$name --help-as zsh >$(call place,ZSHDIR)/_$$name; \
	done

install-library: $(PUBLIC_LIBRARIES)
	install -d $(call place,INCLUDEDIR) $(call place,LIBDIR)/pkgconfig
	install -m 644 libgguf/public/ggufkit.h $(call place,INCLUDEDIR)
	install -m 644 $(PUBLIC_LIBRARIES) $(call place,LIBDIR)
	ln -sf $(SONAME) $(call place,LIBDIR)/libgguf.so
	umask 022; printf '%s\n' \
	    $(call quoted,prefix=$(call for_pkg_config,PREFIX)) \
	    $(call quoted,libdir=$(call under_prefix,LIBDIR)) \
	    $(call quoted,includedir=$(call under_prefix,INCLUDEDIR)) '' \
	    'Name: libgguf' 'Description: Reads and writes GGUF files, and decodes their tensors' 'Version: $(VERSION)' \
	    'Cflags: -I$${includedir}' 'Libs: -L$${libdir} -lgguf' 'Libs.private: $(strip $(PUBLIC_LIBS))' \
	    >$(call place,LIBDIR)/pkgconfig/libgguf.pc
	$(refresh_loader)

uninstall:
	for name in $(NAMES); do \
	    rm -f $(call place,BINDIR)/$$name $(call place,MANDIR)/man1/$$name.1 $(call place,BASHDIR)/$$name \
	        $(call place,ZSHDIR)/_$$name || exit; \
	done
	rm -f $(call place,INCLUDEDIR)/ggufkit.h
	for name in libgguf.a libgguf.so $(SONAME) pkgconfig/libgguf.pc; do rm -f $(call place,LIBDIR)/$$name || exit; done
	for name in README.md CHANGELOG.md CONTRIBUTING.md LICENSE $(DOCS); do rm -f $(call place,DOCDIR)/$$name || exit; done
	for name in $(notdir $(wildcard scripts/cluster/*)); do rm -f $(call place,SCRIPTDIR)/$$name || exit; done
	rmdir $(call place,SCRIPTDIR) $(call place,DOCDIR)/docs $(call place,DOCDIR) 2>/dev/null || true
	$(refresh_loader)

dist:
	@scripts/dist ggufkit-$(VERSION) $(call quoted,$(DISTDIR))

deb: all
	@MAKE='$(MAKE)' scripts/deb $(VERSION) $(call quoted,$(DISTDIR))
