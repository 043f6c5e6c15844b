#include "run/cli/gguf-run/job.h"

enum { COUNT_UNSET = -2 };

#define CACHE_TYPES "f16|q8_0|f32"
#define FIELD(name) .offset = offsetof(options, name)
const cli_option option_table[] = {
    { "-p, --prompt", "PROMPT", "the text to continue, or with --chat the user's message; may be repeated",
      FIELD(prompts), CLI_LIST },
    { "-f, --file", "FILE", "take the prompt from a file", FIELD(file), CLI_TEXT },
    { "--lines", NULL, "take each line of that file as a prompt of its own", FIELD(lines) },
    { "--tokens", "1,2,3", "give the prompt as token ids; may be repeated", FIELD(tokens), CLI_LIST },
    { "--image", "FILE", "a PNG or JPEG picture that comes before the prompt; may be repeated", FIELD(images),
      CLI_LIST },
    { "--mmproj, -mm", "FILE", "the projector that a GGUF model needs for images", FIELD(projector),
      CLI_TEXT },
    { "-n, --n-predict", "N",
      "the most tokens to generate; -1 is until the model stops (default: 128, or in a chat -1)",
      FIELD(count), CLI_INTEGER, -1, INT32_MAX },
    { "-c, --ctx-size", "N", "the most tokens of prompt and reply together (default: the model's)",
      FIELD(context), CLI_INTEGER, 0, 1 << 24 },

    { "--chat, -cnv", NULL, "use the chat template; with no message given, read one from each line of input",
      FIELD(chat) },
    { "-i, --interactive", NULL, "go on chatting after the messages that were given", FIELD(interactive) },
    { "--system, -sys", "TEXT", "the system message", FIELD(system), CLI_TEXT },
    { "--messages", "FILE", "a conversation in JSON, as OpenAI's API takes it", FIELD(messages), CLI_TEXT },
    { "--chat-template-file", "FILE", "a Jinja template to use instead of the model's", FIELD(template_file),
      CLI_TEXT },
    { "--chat-template-kwargs", "JSON", "variables for the template, such as {\"enable_thinking\": false}",
      FIELD(template_variables), CLI_TEXT },
    { "--show-prompt", NULL, "print the text that the template makes, and stop", FIELD(show_prompt) },

    { "--temp, --temperature", "T", "temperature; 0 is greedy (default: the model's, or 0.8)",
      FIELD(sampling.temperature), CLI_REAL, 0, 1000 },
    { "--top-k", "N", "keep the N likeliest tokens (default: the model's, or 0 for all)",
      FIELD(sampling.top_k), CLI_INTEGER, -1, INT32_MAX },
    { "--top-p", "P", "keep the likeliest tokens that add up to P (default: the model's, or 1)",
      FIELD(sampling.top_p), CLI_REAL, 0, 1 },
    { "--min-p", "P", "keep tokens at least P times as likely as the first (default: the model's, or 0)",
      FIELD(sampling.min_p), CLI_REAL, 0, 1 },
    { "--repeat-penalty", "X",
      "make recent tokens less likely, by this factor on the logit (default: the model's, or 1)",
      FIELD(sampling.repeat_penalty), CLI_REAL, 0.001, 1000 },
    { "--presence-penalty", "X", "take X from the logit of each recent token",
      FIELD(sampling.presence_penalty), CLI_REAL, -1000, 1000 },
    { "--frequency-penalty", "X", "take X from it for each time that it came",
      FIELD(sampling.frequency_penalty), CLI_REAL, -1000, 1000 },
    { "--repeat-last-n", "N", "how many tokens count as recent; -1 is all (default: the model's, or 64)",
      FIELD(sampling.penalty_window), CLI_INTEGER, -1, INT32_MAX },
    { "-s, --seed", "S", "seed for sampling (default: 0)", FIELD(sampling.seed), CLI_INTEGER, 0, 0x1p63 },
    { "--beams", "N", "search with N beams instead of sampling", FIELD(beams), CLI_INTEGER, 1, 256 },
    { "-r, --stop, --reverse-prompt", "TEXT", "end the reply before this text; may be repeated",
      FIELD(stop_strings), CLI_LIST },
    { "--top-probs", "N", "show the N likeliest tokens at each step", FIELD(top_count), CLI_INTEGER, 0,
      1 << 20 },
    { "-sp, --special", NULL, "show control tokens in the reply", FIELD(special) },

    { "--tokenize", NULL, "print the prompt's token ids, and stop", FIELD(tokenize) },
    { "--embed", NULL, "print the embedding of the prompt, or of each line of a file", FIELD(embed) },
    { "--rerank", "QUERY", "print how well each -p, or each line of a file, answers this query", FIELD(query),
      CLI_TEXT },
    { "--whole", NULL, "with --embed or --rerank, take the whole file as one text", FIELD(whole) },
    { "--prompt-name", "NAME",
      "with --embed, put the model's prompt of that name before each text; \"\" is none", FIELD(prompt_name),
      CLI_TEXT },
    { "--truncate-dim", "N", "with --embed, keep only the first N values", FIELD(truncate_dim), CLI_INTEGER,
      1, 1 << 24 },
    { "--no-parse-special", NULL, "read chat markers in the prompt as plain text", FIELD(no_parse_special) },
    { "--no-bos", NULL, "add no start or end token, even if the model does", FIELD(no_bos) },
    { "--logits", "FILE", "write the prompt's logits: little-endian F32, a row for each token", FIELD(logits),
      CLI_TEXT },
    { "--exact", NULL, "compute in F32, where llama.cpp rounds inputs to 8 bits", FIELD(exact) },

    { "-np, --parallel", "N", "how many of several prompts run at once (default: 8)", FIELD(parallel),
      CLI_INTEGER, 1, RUN_BATCH },
    { "--cache-type", CACHE_TYPES, "the type of the KV cache (default: f16, or with --exact or --logits f32)",
      FIELD(cache_type), CLI_TEXT },
    { "-ctk, --cache-type-k", CACHE_TYPES, "the same, for its keys only", FIELD(key_type), CLI_TEXT },
    { "-ctv, --cache-type-v", CACHE_TYPES, "the same, for its values only", FIELD(value_type), CLI_TEXT },
    { "--draft, -md, --model-draft", "MODEL", "a small model that guesses ahead; the reply stays the same",
      FIELD(draft), CLI_TEXT },
    { "--draft-max", "N", "the most guesses for one pass of the model (default: 7)", FIELD(max_draft),
      CLI_INTEGER, 1, RUN_MAX_DRAFT },
    { "--draft-p-min", "P",
      "stop guessing once the guesses together are less likely than P (default: once one more would not save "
      "time)",
      FIELD(min_probability), CLI_REAL, 0, 1 },
    { "--profile", NULL, "show where the time goes, by operation and by layer", FIELD(profile) },
    { "--trace", "FILE", "write a timeline of all operations, which Perfetto opens", FIELD(trace), CLI_TEXT },
};
const size_t option_count = GGUF_COUNT_OF(option_table);

options default_options(void) {
    return (options){ .count = COUNT_UNSET,
                      .sampling = run_sampling_unset(),
                      .parallel = 8,
                      .max_draft = 7,
                      .min_probability = -1 };
}

static const char *conflict_in_chat(const options *o) {
    if (o->tokens.count) return "a chat is made of text, so it cannot take --tokens";
    if (o->embed) return "--embed takes a text as it is, so it cannot be part of a chat";
    if (o->no_parse_special || o->no_bos)
        return "in a chat the template places the markers and BOS; leave --no-parse-special and --no-bos out";
    if (o->interactive && (o->show_prompt || o->tokenize || o->logits))
        return "--show-prompt, --tokenize and --logits are for one turn; give it with -p, -f or --messages";
    return NULL;
}

static bool shapes_sampling(const run_sampling *s) {
    return s->temperature > 0 || s->top_k > 0 || s->top_p < 1 || s->min_p > 0 || s->repeat_penalty < 1 ||
           s->repeat_penalty > 1 || s->presence_penalty != 0 || s->frequency_penalty != 0;
}

static const char *conflict_in_running(const options *o) {
    if (o->beams > 1 && (shapes_sampling(&o->sampling) || o->top_count))
        return "--beams does not sample; leave out the temperature, the cuts, the penalties and --top-probs";
    if (o->beams > 1 && (o->several || o->draft)) return "--beams takes one prompt, and no --draft";
    bool generates = !o->embed && !o->tokenize && !o->show_prompt;
    if (o->lines && (!o->file || o->embed))
        return "--lines takes prompts to answer from a file; give it -f FILE, and no --embed";
    if (o->several && (o->tokenize || o->show_prompt || o->logits || o->interactive || o->draft))
        return "--tokenize, --show-prompt, --logits, -i and --draft take one prompt; give only one";
    if (!generates && (o->draft || o->profile || o->trace))
        return "--draft, --profile and --trace are for generating text, so not for --embed, --tokenize or "
               "--show-prompt";
    if (o->embed && (o->cache_type || o->key_type || o->value_type))
        return "--embed keeps no cache; leave its type out";
    return NULL;
}

static const char *conflict_in_ranking(const options *o) {
    if (!o->prompts.count == !o->file || o->tokens.count)
        return "give --rerank its documents in one way: a -p for each, or -f FILE with one on each line";
    if (o->chat || o->embed || o->tokenize || o->logits || o->draft || o->profile || o->trace)
        return "--rerank only scores; leave out a chat's options, --embed, --tokenize, --logits, --draft, "
               "--profile and --trace";
    if (o->no_bos || o->lines || o->cache_type || o->key_type || o->value_type)
        return "--rerank adds the model's markers, takes a file by lines and keeps no cache; leave out "
               "--no-bos, --lines and the cache's type";
    return NULL;
}

static const char *conflict_in(const options *o) {
    int prompts = !!o->prompts.count + !!o->file + !!o->tokens.count;
    if (prompts > 1 || (!prompts && !o->chat))
        return "give the prompt in one way: -p PROMPT, -f FILE or --tokens 1,2,3; or talk with --chat";
    if (o->logits && (o->tokenize || o->show_prompt))
        return "--tokenize and --show-prompt do not run the model, so they cannot write --logits";
    if (o->embed && (o->tokenize || o->logits))
        return "--embed goes with neither --tokenize nor --logits; leave one out";
    if ((o->images.count || o->projector) && (o->embed || o->query || o->tokens.count))
        return "--image and --mmproj go with a text to continue or a chat, so not with --embed, --rerank or "
               "--tokens";
    if (o->whole && !o->embed && !o->query) return "--whole belongs to --embed or --rerank; add one";
    if ((o->prompt_name || o->truncate_dim) && !o->embed)
        return "--prompt-name and --truncate-dim belong to --embed; add that";
    if (o->prompt_name && o->tokens.count)
        return "--prompt-name puts text before a text, so it cannot take --tokens";
    for (size_t i = 0; i < o->stop_strings.count; i++) {
        gguf_str stop = gguf_str_of(o->stop_strings.items[i]);
        if (!stop.size || gguf_utf8_valid_prefix(stop.data, stop.size) < stop.size)
            return "--stop takes a text in UTF-8 that is not empty";
    }
    return o->chat ? conflict_in_chat(o) : NULL;
}

bool prepare_options(cli *app, void *values, gguf_error *err) {
    options *o = values;
    app->runs_no_model = o->tokenize || o->show_prompt;
    o->chat |= o->interactive || o->system || o->messages || o->template_file || o->template_variables ||
               o->show_prompt;
    o->interactive |= o->chat && !o->prompts.count && !o->file && !o->messages;
    if (o->count == COUNT_UNSET) o->count = o->chat ? -1 : 128;
    o->several = o->lines || o->prompts.count > 1 || o->tokens.count > 1;
    const char *conflict = o->query ? conflict_in_ranking(o) : NULL;
    if (!conflict) conflict = conflict_in(o);
    if (!conflict) conflict = conflict_in_running(o);
    return !conflict || gguf_fail(err, GGUF_ERR_ARGUMENT, "%s", conflict);
}
