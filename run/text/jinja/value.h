/* The values of a template, which behave as Python's do. Only a namespace can change. */
#ifndef RUN_TEXT_JINJA_VALUE_H
#define RUN_TEXT_JINJA_VALUE_H

#include "run/text/jinja/text.h"

typedef enum {
    JINJA_UNDEFINED,
    JINJA_NONE,
    JINJA_BOOL,
    JINJA_INT,
    JINJA_FLOAT,
    JINJA_STRING,
    JINJA_LIST,
    JINJA_TUPLE,
    JINJA_DICT,
    JINJA_GENERATOR, /* What map and select give: always true, of no length, and empty once it is read. */
    JINJA_NAMESPACE,
    JINJA_LOOP,
    JINJA_MACRO,
    JINJA_FUNCTION,
} jinja_kind;

typedef struct jinja_value jinja_value;

/* Start from { 0 }. A dictionary is a list of keys and values by turns. */
typedef struct {
    jinja_value *items;
    size_t count, capacity;
} jinja_list;

struct jinja_value {
    jinja_kind kind;
    bool is_markup; /* A string that went through `safe`, and so escapes what is added to it. */
    union {
        jinja_text text; /* Of an undefined value, the name that was missing, if any. */
        int64_t integer; /* Also of a bool. */
        double real;
        jinja_list list;
        jinja_list *shared; /* Of a generator or a namespace. */
        struct jinja_loop *loop;
        struct {
            const struct jinja_node *definition;
            struct jinja_scope *scope;
        } macro;
        struct {
            const struct jinja_builtin *builtin;
            const jinja_value *subject; /* Of a method. */
        } function;
    };
};

#define JINJA_NOTHING ((jinja_value){ JINJA_UNDEFINED })
#define jinja_fail(...) (jinja_fault(__VA_ARGS__), JINJA_NOTHING)

static inline jinja_value jinja_undefined(jinja_text name) { return (jinja_value){ .text = name }; }
static inline jinja_value jinja_none(void) { return (jinja_value){ JINJA_NONE }; }
static inline jinja_value jinja_bool(bool b) { return (jinja_value){ JINJA_BOOL, .integer = b }; }
static inline jinja_value jinja_int(int64_t i) { return (jinja_value){ JINJA_INT, .integer = i }; }
static inline jinja_value jinja_float(double x) { return (jinja_value){ JINJA_FLOAT, .real = x }; }
static inline jinja_value jinja_string(jinja_text t) { return (jinja_value){ JINJA_STRING, .text = t }; }
static inline jinja_value jinja_string_of(const char *t) { return jinja_string(jinja_text_of(t)); }
/* A list, a tuple or a dictionary. */
static inline jinja_value jinja_collection(jinja_kind kind, jinja_list list) {
    return (jinja_value){ kind, .list = list };
}
/* A generator or a namespace. */
jinja_value jinja_share(jinja *j, jinja_kind kind, jinja_list list);

static inline bool jinja_is_whole(jinja_value v) { return v.kind == JINJA_INT || v.kind == JINJA_BOOL; }
static inline bool jinja_is_number(jinja_value v) { return jinja_is_whole(v) || v.kind == JINJA_FLOAT; }
static inline bool jinja_is_array(jinja_value v) { return v.kind == JINJA_LIST || v.kind == JINJA_TUPLE; }
/* Whether an optional argument has a value. */
static inline bool jinja_is_given(jinja_value v) { return v.kind != JINJA_UNDEFINED && v.kind != JINJA_NONE; }
static inline double jinja_real(jinja_value v) { return v.kind == JINJA_FLOAT ? v.real : (double)v.integer; }

/* Only on a list that the caller is building. */
void jinja_push(jinja *j, jinja_list *list, jinja_value item);
void jinja_set(jinja *j, jinja_list *dict, jinja_value key, jinja_value value);
/* NULL if the key is absent. */
jinja_value *jinja_lookup(jinja *j, jinja_list dict, jinja_value key);
/* The (key, value) tuples of a dictionary. */
jinja_list jinja_pairs(jinja *j, jinja_list dict);

/* "a string", "none", ... */
const char *jinja_kind_name(jinja_value value);
/* Fails because `value` is not `wanted` ("a string"). */
jinja_value jinja_mismatch(jinja *j, jinja_value value, const char *wanted);

/* These fail on a value of another kind. */
jinja_text jinja_as_text(jinja *j, jinja_value value);
int64_t jinja_as_int(jinja *j, jinja_value value);
jinja_list jinja_as_dict(jinja *j, jinja_value value);
/* What a loop over the value would meet. */
jinja_list jinja_items(jinja *j, jinja_value value);

static inline int64_t jinja_int_or(jinja *j, jinja_value value, int64_t fallback) {
    return jinja_is_given(value) ? jinja_as_int(j, value) : fallback;
}

bool jinja_truth(jinja_value value);
bool jinja_equal(jinja *j, jinja_value a, jinja_value b);
/* Below, at or above 0. Fails on values that have no order. */
int jinja_order(jinja *j, jinja_value a, jinja_value b);

#endif
