/* Files that are built into the programs. The Makefile must list each as a prerequisite. */
#ifndef LIBGGUF_SUPPORT_EMBED_H
#define LIBGGUF_SUPPORT_EMBED_H

#ifdef __APPLE__
#define GGUF_READ_ONLY_DATA ".pushsection __TEXT,__const\n"
#else
#define GGUF_READ_ONLY_DATA ".pushsection .rodata\n"
#endif

/* The assembler includes the file, since C promises only short string literals. A NUL follows it. */
#define GGUF_EMBED_TEXT(name, path)                                                                          \
    __asm__(GGUF_READ_ONLY_DATA #name ":\n.incbin \"" path "\"\n.byte 0\n.popsection\n");                    \
    extern const char(name)[] __asm__(#name) __attribute__((visibility("hidden")))

#endif
