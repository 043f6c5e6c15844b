# make            the programs, in build/bin, and the public library, in build/public
# make install    into PREFIX, under DESTDIR; also make uninstall, make dist and make deb (docs/install.md)
# make sanitize   the same under AddressSanitizer and UBSan, in build/sanitize/bin
# make unit       the C tests, in build/tests
#
# BUILD names another folder for the results, SANITIZE lists sanitizers, WERROR=1 stops at a warning.

BUILD ?= build
CFLAGS ?= -O3 -g
ifeq ($(filter -j%,$(MAKEFLAGS)),)
MAKEFLAGS += -j$(shell getconf _NPROCESSORS_ONLN 2>/dev/null || echo 2)
endif

PACKAGES := libcjson libpcre2-8 libutf8proc libxxhash nettle yaml-0.1 zlib
# Only gguf-serve links this.
HTTP_CFLAGS ?= $(shell pkg-config --cflags libmicrohttpd)
HTTP_LIBS ?= $(shell pkg-config --libs libmicrohttpd)
PACKAGE_CFLAGS := $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(PACKAGES) libcurl) $(HTTP_CFLAGS))
PACKAGE_LIBS := $(shell pkg-config --libs $(PACKAGES))
PUBLIC_LIBS := $(shell pkg-config --libs libxxhash) -lm -pthread

WARNINGS := -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wformat=2 -Wvla -Wundef -Wstrict-prototypes \
            -Wmissing-prototypes -Wno-missing-field-initializers $(if $(WERROR),-Werror)
SANITIZERS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
# Relocating the sanitizers' tables would take a quarter of a short run.
FIXED_ADDRESS := $(if $(SANITIZE),-no-pie)
# Products and sums round separately unless the code says otherwise, so compilers agree on every bit.
LANGUAGE := -std=c11 -D_POSIX_C_SOURCE=200809L -D_FILE_OFFSET_BITS=64 -ffp-contract=off -fno-math-errno -pthread \
            -I. $(PACKAGE_CFLAGS)

# Only the file of an instruction set is compiled for it; the CPU is asked before its kernels are used.
MACHINE := $(shell $(CC) -dumpmachine)
ifneq ($(filter x86_64% amd64%,$(MACHINE)),)
ISA_avx2 := -mavx2 -mfma -mf16c
# A compiler that lacks this extension builds the AVX2 kernels in its place.
ISA_avx2_vnni := $(ISA_avx2) $(shell $(CC) -mavxvnni -E -x c /dev/null >/dev/null 2>&1 && echo -mavxvnni)
ISA_avx512 := $(ISA_avx2) -mavx512f -mavx512bw -mavx512dq -mavx512vl
ISA_avx512_vnni := $(ISA_avx512) -mavx512vnni
ISA_avx512_vnni_superblocks := $(ISA_avx512_vnni)
else ifneq ($(filter aarch64% arm64%,$(MACHINE)),)
ISA_neon_dotprod := -march=armv8.2-a+dotprod
endif
# Elsewhere iconv() is a part of the C library.
PACKAGE_LIBS += $(if $(findstring darwin,$(MACHINE)),-liconv)
flags_for = $(LANGUAGE) $(ISA_$(basename $(notdir $(1)))) $(CPPFLAGS)

MAINS := $(wildcard */cli/*.c)
# A program that outgrows its main file has the rest in a folder of the same name. Those of one cli/ share common/.
PROGRAM_PARTS := $(wildcard */cli/*/*.c */cli/*/*/*.c)
# Each archive depends only on those after it.
ARCHIVES := program inspect pipeline imatrix convert run gpu quant gguf
LIBRARY_SOURCES := $(filter-out $(MAINS) $(PROGRAM_PARTS),$(sort $(shell find libgguf quant gpu run convert imatrix inspect -name '*.c')))
sources_in = $(filter $(1)/%,$(LIBRARY_SOURCES))
SOURCES_program := $(call sources_in,libgguf/program)
SOURCES_pipeline := $(call sources_in,quant/pipeline)
SOURCES_gguf := $(filter-out $(SOURCES_program),$(call sources_in,libgguf))
SOURCES_quant := $(filter-out $(SOURCES_pipeline),$(call sources_in,quant))
SOURCES_gpu := $(call sources_in,gpu)
SOURCES_run := $(call sources_in,run)
SOURCES_convert := $(call sources_in,convert)
SOURCES_imatrix := $(call sources_in,imatrix)
SOURCES_inspect := $(call sources_in,inspect)
UNIT_MAINS := $(wildcard tests/unit/*.c)
SOURCES := $(foreach archive,$(ARCHIVES),$(SOURCES_$(archive))) $(MAINS) $(PROGRAM_PARTS) $(UNIT_MAINS)

# The public library takes what it needs from these. They are compiled once, in a way that also suits it.
PUBLIC_ROOTS := $(wildcard libgguf/public/*.c) quant/public.c
PUBLIC_SOURCES := $(SOURCES_gguf) $(call sources_in,quant/formats) quant/public.c
SONAME := libgguf.so.1
OBJCOPY ?= $(shell $(CC) -print-prog-name=objcopy)

objects_of = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))
LIBRARIES := $(ARCHIVES:%=$(BUILD)/lib/lib%.a)
PROGRAMS := $(patsubst %.c,$(BUILD)/bin/%,$(notdir $(MAINS)))
# Hiding the private symbols needs the tools of ELF.
PUBLIC_LIBRARIES := $(if $(findstring darwin,$(MACHINE)),,$(BUILD)/public/libgguf.a $(BUILD)/public/$(SONAME))
UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/tests/%,$(UNIT_MAINS))

.PHONY: all unit sanitize tidy clean
.DELETE_ON_ERROR:
.SECONDARY:
.SECONDEXPANSION:

all: $(PROGRAMS) $(PUBLIC_LIBRARIES)

unit: $(UNIT_TESTS)

sanitize:
	$(MAKE) BUILD=$(BUILD)/sanitize SANITIZE=address,undefined CFLAGS='-O1 -g1' all unit

tidy: $(SOURCES:%.c=$(BUILD)/tidy/%.ok)

clean:
	rm -rf $(BUILD)

$(BUILD)/obj/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) $(call flags_for,$<) $(WARNINGS) $(SANITIZERS) $(CFLAGS) $(FOR_LIBRARY) -MMD -MP -c $< -o $@

$(call objects_of,$(PUBLIC_SOURCES)): FOR_LIBRARY := -fPIC -fno-semantic-interposition -fno-lto

# The assembler includes the texts, so the compiler does not list them.
$(call objects_of,imatrix/texts.c imatrix/text_mix.c): $(wildcard imatrix/texts/*.txt) imatrix/texts/chats.jsonl
$(call objects_of,run/text/pairs/rankings.c): run/text/pairs/queries.txt
$(call objects_of,imatrix/text_kinds.c): imatrix/texts/verification_kinds.tsv
$(call objects_of,$(wildcard gpu/*.c gpu/ops/*.c)): $(wildcard gpu/*.cl gpu/ops/*.cl quant/compute/*.h) quant/kernels/gelu.h
$(call objects_of,gpu/ops/rounding.c): $(wildcard quant/kernels/*_tmpl.h)
$(call objects_of,inspect/html/page.c): $(wildcard inspect/html/*.css inspect/html/*.js)
$(call objects_of,run/cli/gguf-serve/routes.c): $(wildcard run/cli/gguf-serve/page.*)

$(BUILD)/lib/lib%.a: $$(call objects_of,$$(SOURCES_$$*))
	@mkdir -p $(@D)
	@rm -f $@
	$(AR) rcs $@ $^

define link
@mkdir -p $(@D)
$(CC) -pthread $(SANITIZERS) $(FIXED_ADDRESS) $(CFLAGS) $(LDFLAGS) $^ $(PACKAGE_LIBS) -ldl -lm $(LDLIBS) -o $@
endef

sources_of_program = $(foreach main,$(wildcard */cli/$(1).c),$(main) $(filter $(main:.c=)/% $(dir $(main))common/%,$(PROGRAM_PARTS)))
$(BUILD)/bin/%: $$(call objects_of,$$(call sources_of_program,$$*)) $(LIBRARIES)
	$(link)

%/gguf-serve: PACKAGE_LIBS += $(HTTP_LIBS)

$(BUILD)/tests/%: $(BUILD)/obj/tests/unit/%.o $(LIBRARIES)
	$(link)

# One object, in which only the public names are global, makes both the static and the shared library.
$(BUILD)/obj/libgguf.o: $(call objects_of,$(PUBLIC_ROOTS)) $(BUILD)/lib/libquant.a $(BUILD)/lib/libgguf.a
	$(CC) -r -nostdlib $^ -o $@
	$(OBJCOPY) --wildcard --keep-global-symbol='ggufkit_*' $@

$(BUILD)/public/libgguf.a: $(BUILD)/obj/libgguf.o
	@mkdir -p $(@D)
	@rm -f $@
	$(AR) rcs $@ $^

$(BUILD)/public/$(SONAME): $(BUILD)/obj/libgguf.o
	@mkdir -p $(@D)
	$(CC) -shared -Wl,-soname,$(SONAME) $(SANITIZERS) $(LDFLAGS) $^ $(PUBLIC_LIBS) -o $@

$(BUILD)/tidy/%.ok: %.c $(BUILD)/obj/%.o .clang-tidy
	@mkdir -p $(@D)
	clang-tidy --quiet $< -- $(call flags_for,$<)
	@touch $@

include tests/tools.mk
include scripts/install.mk

-include $(SOURCES:%.c=$(BUILD)/obj/%.d)
