/* The wire format of protocol buffers, as far as tokenizer.model needs it. */
#ifndef CONVERT_HF_TOKENIZER_PROTOBUF_H
#define CONVERT_HF_TOKENIZER_PROTOBUF_H

#include "libgguf/support/str.h"

/* After one fault, there are no more fields. */
typedef struct {
    gguf_str rest;
    bool broken;
} protobuf_message;

typedef struct {
    uint64_t number;
    uint64_t integer; /* A varint; otherwise 0. */
    gguf_str bytes;   /* A string, a message, or a number of fixed size; otherwise empty. */
} protobuf_field;

/* False at the end, or at a fault. */
bool protobuf_next(protobuf_message *message, protobuf_field *field);

#endif
