/* A fuzz target feeds any bytes to a parser, and uses the result as a program would. It aborts if a promise
 * is broken; the sanitizers see to the rest. */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

#include <stdio.h>

#include "libgguf/source.h"
#include "libgguf/support/env.h"
#include "run/text/chat/template.h"

/* Returns whether the parser took the input. If not, `err` must say why. */
typedef bool fuzz_target(gguf_str input, gguf_env *env, gguf_error *err);

fuzz_target fuzz_answer, fuzz_checkpoint, fuzz_data, fuzz_gguf, fuzz_image, fuzz_imatrix, fuzz_model,
    fuzz_request, fuzz_safetensors, fuzz_sentencepiece, fuzz_template, fuzz_tokenizer, fuzz_torch,
    fuzz_unigram;

/* Runs the target of that name, which is also that of its folder in corpus/. */
bool fuzz_run(const char *name, gguf_str input, gguf_error *err);

_Noreturn void fuzz_abort(const char *file, int line, const char *promise);
#define FUZZ_REQUIRE(promise) ((promise) ? (void)0 : fuzz_abort(__FILE__, __LINE__, #promise))

/* A folder in TMPDIR, emptied after each run. */
const char *fuzz_folder(void);
/* Writes a file there, and returns its path, which lasts until the next call. */
const char *fuzz_file(const char *name, gguf_str content);
/* Divides an input that has several parts. */
#define FUZZ_MARK "\n@@"
/* Writes each part to the file that its first line names. Names that no checkpoint has are passed over. */
void fuzz_files(gguf_str input);
/* Takes what comes before `mark` off `rest`, with the mark; or all of it. */
gguf_str fuzz_cut(gguf_str *rest, const char *mark);
/* Requires what the tokenizer relies on. */
void fuzz_check_prompt(const chat_prompt *prompt);
/* Discards what is written to it. */
FILE *fuzz_sink(void);

#endif
