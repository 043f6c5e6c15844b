#include "run/text/tokenizer/splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "run/text/tokenizer/stand_ins.h"

struct splitter {
    const gguf_split *steps;
    pcre2_code *codes[GGUF_MAX_SPLITS + 1]; /* Ends with NULL. */
    pcre2_match_context *limits;
};

/* The library's Digits step knows Unicode 17, though its patterns know 16. */
#define DIGIT "[\\p{N}\\x{11DE0}-\\x{11DE9}\\x{16FF4}-\\x{16FF6}]"
/* After ByteLevel, the bytes that Latin-1 shows as superscripts and fractions count too. */
#define DIGIT_BYTE "[0-9\\xB2\\xB3\\xB9\\xBC-\\xBE]"

/* Its Punctuation step knows Unicode 8, and adds the symbols of ASCII. */
#define PUNCTUATION                                                                                          \
    "(?:[$+<=>^`|~\\x{166D}\\x{111C9}]|[^\\P{P}\\x{61D}\\x{9FD}\\x{A76}\\x{C77}\\x{C84}\\x{1B7D}\\x{1B7E}"   \
    "\\x{2E43}-\\x{2E5D}\\x{10EAD}-\\x{10F89}\\x{1144B}-\\x{1145D}\\x{11660}-\\x{116B9}"                     \
    "\\x{1183B}-\\x{11FFF}\\x{12FF1}\\x{12FF2}\\x{16E97}-\\x{16FE2}\\x{1E95E}\\x{1E95F}])"

static const char *pattern_of(const gguf_split *step, bool as_llama_cpp) {
    if (as_llama_cpp && step->in_llama_cpp) return step->in_llama_cpp;
    switch (step->kind) {
    case GGUF_SPLIT_EACH_DIGIT: return step->on_bytes ? DIGIT_BYTE : DIGIT;
    case GGUF_SPLIT_DIGIT_RUNS: return step->on_bytes ? DIGIT_BYTE "+" : DIGIT "+";
    case GGUF_SPLIT_EACH_PUNCTUATION: return PUNCTUATION;
    case GGUF_SPLIT_PUNCTUATION_RUNS: return PUNCTUATION "++";
    default: return step->pcre ? step->pcre : step->pattern;
    }
}

static bool fail_pcre(int code, const char *action, const char *remedy, gguf_error *err) {
    PCRE2_UCHAR reason[160] = "";
    if (code == PCRE2_ERROR_NOMEMORY || code == PCRE2_ERROR_HEAP_FAILED) return gguf_fail_memory(err);
    pcre2_get_error_message(code, reason, sizeof reason);
    return gguf_fail(err, GGUF_ERR_UNSUPPORTED, "cannot %s: %s; %s", action, (const char *)reason, remedy);
}

static bool compile(splitter *split, bool as_llama_cpp, gguf_error *err) {
    if (!(split->limits = pcre2_match_context_create(NULL))) return gguf_fail_memory(err);
    /* The patterns are ours and take linear time, but a run of ten million spaces passes the default. */
    pcre2_set_match_limit(split->limits, UINT32_MAX);
    for (size_t i = 0; split->steps[i].kind != GGUF_SPLIT_END; i++) {
        int code;
        PCRE2_SIZE offset;
        uint32_t options = split->steps[i].on_bytes ? 0 : PCRE2_UTF | PCRE2_UCP;
        split->codes[i] = pcre2_compile((PCRE2_SPTR)pattern_of(&split->steps[i], as_llama_cpp),
                                        PCRE2_ZERO_TERMINATED, options, &code, &offset, NULL);
        if (!split->codes[i])
            return fail_pcre(code, "compile the pre-tokenizer", "install a PCRE2 with Unicode support", err);
        /* Where the system forbids generated code, the interpreter gives the same matches. */
        (void)pcre2_jit_compile(split->codes[i], PCRE2_JIT_COMPLETE);
    }
    return true;
}

splitter *splitter_create(const gguf_pre_tokenizer *pre, bool as_llama_cpp, gguf_error *err) {
    splitter *split = gguf_alloc(1, sizeof *split, err);
    if (!split) return NULL;
    split->steps = pre->splits;
    if (compile(split, as_llama_cpp, err)) return split;
    splitter_free(split);
    return NULL;
}

void splitter_free(splitter *split) {
    if (!split) return;
    for (size_t i = 0; split->codes[i]; i++) pcre2_code_free(split->codes[i]);
    pcre2_match_context_free(split->limits);
    free(split);
}

typedef struct {
    const splitter *split;
    const char *text, *classed; /* The text, and the same with stand-ins. */
    pcre2_match_data *match;
    splitter_visit *visit;
    void *context;
    gguf_error *err;
} split_job;

/* Takes the bytes from `start` to `end` through the steps from `step` on. */
static bool cut(const split_job *job, size_t step, size_t start, size_t end) {
    const splitter *split = job->split;
    if (start == end) return true;
    if (!split->codes[step])
        return job->visit(job->context, (gguf_str){ job->text + start, end - start }, job->err);
    const char *subject = split->steps[step].on_bytes ? job->text : job->classed;
    while (start < end) {
        /* No pattern looks behind or matches nothing. PCRE2's own check of the UTF-8 would be quadratic. */
        int result = pcre2_match(split->codes[step], (PCRE2_SPTR)subject + start, end - start, 0,
                                 PCRE2_NO_UTF_CHECK, job->match, split->limits);
        if (result == PCRE2_ERROR_NOMATCH) break;
        if (result < 0)
            return fail_pcre(result, "split the text", "shorten its longest run of like characters",
                             job->err);
        const PCRE2_SIZE *range = pcre2_get_ovector_pointer(job->match);
        size_t first = start + range[0], last = start + range[1];
        if (!cut(job, step + 1, start, first) || !cut(job, step + 1, first, last)) return false;
        start = last;
    }
    return cut(job, step + 1, start, end);
}

bool splitter_run(const splitter *split, gguf_str text, splitter_visit *visit, void *context,
                  gguf_error *err) {
    char *copy;
    if (!stand_ins_apply(text, &copy, err)) return false;
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    split_job job = { .split = split,
                      .text = text.data,
                      .classed = copy ? copy : text.data,
                      .match = match,
                      .visit = visit,
                      .context = context,
                      .err = err };
    bool ok = match ? cut(&job, 0, 0, text.size) : gguf_fail_memory(err);
    pcre2_match_data_free(match);
    free(copy);
    return ok;
}
