/* What the search's templates in quant/kernels/ need: quant/kernels/vector_scalar.h, which says what each
 * function means, and what common_tmpl.h leaves open. */

enum { LANES = 1, AT_ONCE = 1 };
typedef float vfloat;
typedef bool vmask;

/* A work-group has GROUP_ROWS rows, and SHARES threads for each. */
#define SHARE ((int)(THREAD / GROUP_ROWS))
#define FOR_EACH_OF(i, count) _Pragma("unroll") for (size_t i = 0; i < (count); i++)

/* With a codebook's tables as constants, this turns its search into minima of registers. OpenCL's
 * compilers take too long over it. */
#ifdef __OPENCL_VERSION__
#define UNROLL_ON_GPU
#else
#define UNROLL_ON_GPU _Pragma("unroll")
#endif

/* Through the pointer, NVRTC would learn their contents too late to unroll. */
#define TABLES_OF(book) (&book_tables)

#define GGUF_MAX(a, b) ((a) > (b) ? (a) : (b))
#define quant_bits_of bits_of
#define quant_float_of float_of

static inline vfloat v_set(float x) { return x; }
static inline vfloat v_load(const float *in) { return *in; }
static inline vfloat v_min(vfloat a, vfloat b) { return a < b ? a : b; }
static inline vfloat v_max(vfloat a, vfloat b) { return a > b ? a : b; }
static inline vfloat v_abs(vfloat x) { return fabsf(x); }
static inline vfloat v_and(vfloat a, vfloat b) { return float_of(bits_of(a) & bits_of(b)); }
static inline vfloat v_or(vfloat a, vfloat b) { return float_of(bits_of(a) | bits_of(b)); }
static inline vfloat v_muladd(vfloat a, vfloat b, vfloat c) { return fmaf(a, b, c); }
static inline vmask v_less(vfloat a, vfloat b) { return a < b; }
static inline vfloat v_select(vmask mask, vfloat yes, vfloat no) { return mask ? yes : no; }
static inline vfloat v_round(vfloat x) { return rintf(x); }
static inline vfloat v_round_to_f16(vfloat x) { return from_f16(to_f16(x)); }
static inline vfloat v_look_up(IN_CONSTANT const uint8_t *table, vfloat index) { return table[(int)index]; }
