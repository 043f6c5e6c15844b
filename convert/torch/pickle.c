/* A pickle is a program for a stack machine. These are the instructions that protocols 2 to 5 use for
 * dictionaries of tensors. */
#include "convert/torch/pickle.h"

#include "convert/torch/archive.h"

/* clang-format off */
enum {
    MARK = '(', EMPTY_TUPLE = ')', STOP = '.', BINFLOAT = 'G', BININT = 'J', BININT1 = 'K', BININT2 = 'M',
    NONE = 'N', BINPERSID = 'Q', REDUCE = 'R', BINSTRING = 'T', SHORT_BINSTRING = 'U', BINUNICODE = 'X',
    EMPTY_LIST = ']', APPEND = 'a', BUILD = 'b', GLOBAL = 'c', APPENDS = 'e', BINGET = 'h', LONG_BINGET = 'j',
    BINPUT = 'q', LONG_BINPUT = 'r', SETITEM = 's', TUPLE = 't', SETITEMS = 'u', EMPTY_DICT = '}',
    PROTO = 0x80, TUPLE1 = 0x85, TUPLE2 = 0x86, TUPLE3 = 0x87, NEWTRUE = 0x88, NEWFALSE = 0x89, LONG1 = 0x8A,
    SHORT_BINUNICODE = 0x8C, STACK_GLOBAL = 0x93, MEMOIZE = 0x94, FRAME = 0x95,
};
/* clang-format on */

/* Room for over 50,000 tensors. */
enum { MAX_ARENA_MIB = 128, MAX_SLOTS = 1 << 22 };

typedef struct {
    pickle_value **values;
    size_t count, capacity;
} slots;

typedef struct {
    pickle_stream *stream;
    slots stack; /* A mark is NULL. */
    slots memo;
    gguf_error *err;
} machine;

static bool refuse(const machine *m, const char *fault) {
    return gguf_fail(m->err, GGUF_ERR_FORMAT, "its pickle %s" ARCHIVE_DAMAGED, fault);
}

static bool refuse_size(const machine *m, int limit, const char *unit) {
    return gguf_fail(m->err, GGUF_ERR_FORMAT, "its pickle passes the limit of %d %s" ARCHIVE_DAMAGED, limit,
                     unit);
}

static const char *take(const machine *m, uint64_t size) {
    pickle_stream *stream = m->stream;
    if (size > stream->left) {
        stream->ran_out = true;
        refuse(m, "is cut short");
        return NULL;
    }
    stream->at += size;
    stream->left -= (size_t)size;
    return stream->at - size;
}

static bool take_number(const machine *m, size_t size, uint64_t *number) {
    const char *bytes = take(m, size);
    if (bytes) *number = archive_number(bytes, size);
    return bytes != NULL;
}

static bool put(const machine *m, slots *list, uint64_t index, pickle_value *value) {
    if (index >= MAX_SLOTS) return refuse_size(m, MAX_SLOTS, "values");
    pickle_value **values =
        gguf_grow((void *)list->values, &list->capacity, (size_t)index + 1, sizeof(pickle_value *), m->err);
    if (!values) return false;
    list->values = values;
    while (list->count <= index) values[list->count++] = NULL;
    values[index] = value;
    return true;
}

static bool push(machine *m, pickle_value *value) { return put(m, &m->stack, m->stack.count, value); }

static bool push_new(machine *m, pickle_value value) {
    pickle_value *kept = gguf_arena_alloc(m->stream->arena, 1, sizeof value, m->err);
    if (!kept) return false;
    *kept = value;
    return push(m, kept);
}

/* The top `count` values, which must not be marks. */
static pickle_value **top(const machine *m, size_t count) {
    size_t found = 0;
    while (found < count && found < m->stack.count && m->stack.values[m->stack.count - 1 - found]) found++;
    if (found == count) return m->stack.values + (m->stack.count - count);
    refuse(m, "uses values that it has not made");
    return NULL;
}

static bool push_integer(machine *m, uint64_t size, bool is_signed) {
    const char *bytes = take(m, size);
    if (!bytes) return false;
    if (size > sizeof(int64_t)) return push_new(m, (pickle_value){ PICKLE_OTHER });
    int64_t integer = is_signed && size && bytes[size - 1] & 0x80 ? -1 : 0;
    memcpy(&integer, bytes, (size_t)size);
    return push_new(m, (pickle_value){ PICKLE_INTEGER, integer });
}

static bool push_text(machine *m, uint64_t size) {
    const char *bytes = take(m, size);
    const char *copy = bytes ? gguf_arena_copy(m->stream->arena, bytes, (size_t)size, m->err) : NULL;
    return copy && push_new(m, (pickle_value){ PICKLE_TEXT, .text = { copy, (size_t)size } });
}

static bool push_line(machine *m) {
    const char *end = memchr(m->stream->at, '\n', m->stream->left);
    return push_text(m, end ? (uint64_t)(end - m->stream->at) : UINT64_MAX) && take(m, 1);
}

/* From the module and the name on the stack. */
static bool make_global(machine *m) {
    pickle_value **operands = top(m, 2);
    if (!operands) return false;
    if (operands[0]->kind != PICKLE_TEXT || operands[1]->kind != PICKLE_TEXT)
        return refuse(m, "has a name that is no text");
    gguf_str module = operands[0]->text, name = operands[1]->text;
    char *text = gguf_arena_alloc(m->stream->arena, module.size + name.size + 2, 1, m->err);
    if (!text) return false;
    memcpy(text, module.data, module.size);
    text[module.size] = '.';
    memcpy(text + module.size + 1, name.data, name.size);
    if (!m->stream->allows(text))
        return gguf_fail(
            m->err, GGUF_ERR_UNSUPPORTED,
            "its pickle asks for %.200s, which is no part of a dictionary of plain tensors. Nothing "
            "was run; use a checkpoint in safetensors, or save the model's state_dict()",
            text);
    m->stack.count -= 2;
    return push_new(m, (pickle_value){ PICKLE_GLOBAL, .text = gguf_str_of(text) });
}

static bool extend(const machine *m, pickle_value *target, pickle_value *const *items, size_t count) {
    if (target->count + count > target->capacity) {
        size_t capacity = GGUF_MAX(target->count + count, 2 * target->capacity);
        pickle_value **moved = gguf_arena_alloc(m->stream->arena, capacity, sizeof(pickle_value *), m->err);
        if (!moved) return false;
        for (size_t i = 0; i < target->count; i++) moved[i] = target->items[i];
        target->items = moved;
        target->capacity = capacity;
    }
    for (size_t i = 0; i < count; i++) target->items[target->count++] = items[i];
    return true;
}

/* Takes away the last mark, and counts the values after it. */
static bool remove_mark(machine *m, size_t *count) {
    size_t first = m->stack.count;
    while (first && m->stack.values[first - 1]) first--;
    if (!first) return refuse(m, "uses a mark that it has not made");
    *count = m->stack.count - first;
    for (m->stack.count--; first <= m->stack.count; first++)
        m->stack.values[first - 1] = m->stack.values[first];
    return true;
}

static bool make_tuple(machine *m, size_t count) {
    pickle_value tuple = { PICKLE_LIST }, **items = count ? top(m, count) : NULL;
    if (count && (!items || !extend(m, &tuple, items, count))) return false;
    m->stack.count -= count;
    return push_new(m, tuple);
}

/* Moves `count` values into the list or dictionary below them. */
static bool add_items(machine *m, size_t count, bool in_pairs) {
    pickle_value **values = top(m, count + 1);
    if (!values) return false;
    pickle_kind kind = values[0]->kind;
    if (in_pairs ? (kind != PICKLE_DICT && kind != PICKLE_CALL) || count % 2 : kind != PICKLE_LIST)
        return refuse(m, "adds items to something that holds none");
    m->stack.count -= count;
    return extend(m, values[0], values + 1, count);
}

static bool make_call(machine *m) {
    pickle_value **operands = top(m, 2);
    if (!operands) return false;
    if (operands[0]->kind != PICKLE_GLOBAL || operands[1]->kind != PICKLE_LIST)
        return refuse(m, "calls something that is no function");
    m->stack.count -= 2;
    return push_new(m, (pickle_value){ PICKLE_CALL, .text = operands[0]->text, .argument = operands[1] });
}

static bool make_persistent(machine *m) {
    pickle_value **id = top(m, 1);
    if (!id) return false;
    m->stack.count--;
    return push_new(m, (pickle_value){ PICKLE_PERSISTENT, .argument = *id });
}

/* The state of a state_dict is only its version. */
static bool drop_state(machine *m) {
    if (!top(m, 2)) return false;
    m->stack.count--;
    return true;
}

static bool memo_put(machine *m, uint64_t index) {
    pickle_value **value = top(m, 1);
    return value && put(m, &m->memo, index, *value);
}

static bool memo_get(machine *m, uint64_t index) {
    return index < m->memo.count && m->memo.values[index] ? push(m, m->memo.values[index])
                                                          : refuse(m, "recalls a value that it has not kept");
}

static bool step(machine *m, uint64_t code) {
    uint64_t n;
    size_t count;
    switch (code) {
    case PROTO: return take(m, 1);
    case FRAME: return take(m, 8);
    case MARK: return push(m, NULL);
    case NONE: return push_new(m, (pickle_value){ PICKLE_OTHER });
    case BINFLOAT: return take(m, 8) && push_new(m, (pickle_value){ PICKLE_OTHER });
    case NEWTRUE:
    case NEWFALSE: return push_new(m, (pickle_value){ PICKLE_INTEGER, code == NEWTRUE });
    case BININT: return push_integer(m, 4, true);
    case BININT1: return push_integer(m, 1, false);
    case BININT2: return push_integer(m, 2, false);
    case LONG1: return take_number(m, 1, &n) && push_integer(m, n, true);
    case BINSTRING:
    case BINUNICODE: return take_number(m, 4, &n) && push_text(m, n);
    case SHORT_BINSTRING:
    case SHORT_BINUNICODE: return take_number(m, 1, &n) && push_text(m, n);
    case EMPTY_LIST:
    case EMPTY_TUPLE: return make_tuple(m, 0);
    case TUPLE1:
    case TUPLE2:
    case TUPLE3: return make_tuple(m, (size_t)code - TUPLE1 + 1);
    case TUPLE: return remove_mark(m, &count) && make_tuple(m, count);
    case EMPTY_DICT: return push_new(m, (pickle_value){ PICKLE_DICT });
    case APPEND: return add_items(m, 1, false);
    case SETITEM: return add_items(m, 2, true);
    case APPENDS:
    case SETITEMS: return remove_mark(m, &count) && add_items(m, count, code == SETITEMS);
    case GLOBAL: return push_line(m) ? push_line(m) && make_global(m) : false;
    case STACK_GLOBAL: return make_global(m);
    case REDUCE: return make_call(m);
    case BUILD: return drop_state(m);
    case BINPERSID: return make_persistent(m);
    case MEMOIZE: return memo_put(m, m->memo.count);
    case BINPUT:
    case LONG_BINPUT: return take_number(m, code == BINPUT ? 1 : 4, &n) && memo_put(m, n);
    case BINGET:
    case LONG_BINGET: return take_number(m, code == BINGET ? 1 : 4, &n) && memo_get(m, n);
    default:
        return gguf_fail(m->err, GGUF_ERR_UNSUPPORTED,
                         "its pickle has the instruction 0x%02X, which no dictionary of plain tensors needs. "
                         "Nothing was run; use a checkpoint in safetensors, or save the model's state_dict()",
                         (unsigned)code);
    }
}

const pickle_value *pickle_read(pickle_stream *stream, gguf_error *err) {
    machine m = { .stream = stream, .err = err };
    uint64_t code;
    bool ok;
    while ((ok = take_number(&m, 1, &code)) && code != STOP)
        if (!(ok = stream->arena->size < MAX_ARENA_MIB * GGUF_MIB
                       ? step(&m, code)
                       : refuse_size(&m, MAX_ARENA_MIB, "MiB of memory")))
            break;
    const pickle_value *result = ok && top(&m, 1) ? m.stack.values[m.stack.count - 1] : NULL;
    free((void *)m.stack.values);
    free((void *)m.memo.values);
    return result;
}
