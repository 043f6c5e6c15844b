#ifndef LIBGGUF_VERSION_H
#define LIBGGUF_VERSION_H

/* A constant, so that a clone and a tarball write the same files. */
#define GGUFKIT_VERSION "0.2.0"

#endif
