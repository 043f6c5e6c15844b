#include "convert/hf/tokenizer/protobuf.h"

enum { WIRE_VARINT = 0, WIRE_8_BYTES = 1, WIRE_SIZED = 2, WIRE_4_BYTES = 5 };

static gguf_str take(protobuf_message *message, uint64_t size) {
    message->broken |= size > message->rest.size;
    if (message->broken) return (gguf_str){ "", 0 };
    gguf_str taken = { message->rest.data, (size_t)size };
    message->rest = (gguf_str){ taken.data + size, message->rest.size - taken.size };
    return taken;
}

/* Seven bits in each byte, the lowest first. The top bit says that more follow. */
static uint64_t take_varint(protobuf_message *message) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint8_t byte = (uint8_t)take(message, 1).data[0];
        value |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80) return value;
    }
    message->broken = true;
    return 0;
}

bool protobuf_next(protobuf_message *message, protobuf_field *field) {
    if (message->broken || !message->rest.size) return false;
    uint64_t tag = take_varint(message);
    *field = (protobuf_field){ tag >> 3, 0, { "", 0 } };
    switch (tag & 7) {
    case WIRE_VARINT: field->integer = take_varint(message); break;
    case WIRE_8_BYTES: field->bytes = take(message, 8); break;
    case WIRE_SIZED: field->bytes = take(message, take_varint(message)); break;
    case WIRE_4_BYTES: field->bytes = take(message, 4); break;
    default: message->broken = true;
    }
    message->broken |= !field->number;
    return !message->broken;
}
