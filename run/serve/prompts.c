/* From a request to the tokens of its prompts. */
#include "libgguf/support/show.h"
#include "run/serve/generation.h"

#define MOST_LOGPROBS ((uint64_t)1 << 22) /* They are kept until the response is written. */

static bool mentions(jinja *j, gguf_str text, gguf_str word) {
    return jinja_find(j, jinja_borrow(text), jinja_borrow(word), 0) != JINJA_NOWHERE;
}

/* A template that does not know OpenAI's newer name for the system would drop that message. */
static void rename_developer(chat_conversation *chat, gguf_str template) {
    jinja *j = &chat->memory;
    if (mentions(j, template, gguf_str_of("'developer'")) ||
        mentions(j, template, gguf_str_of("\"developer\"")))
        return;
    for (jinja_value *message = chat->messages.items; message < chat->messages.items + chat->messages.count;
         message++)
        if (jinja_equal(j, chat_member(j, *message, "role"), jinja_string_of("developer")))
            *message = chat_with_member(j, *message, "role", jinja_string_of("system"));
}

static bool set_reasoning_effort(serve_job *job, gguf_str template) {
    static const char name[] = "reasoning_effort", switched_by[] = "enable_thinking";
    chat_conversation *chat = &job->request.chat;
    const char *effort = job->request.reasoning_effort;
    if (!effort) return true;
    if (mentions(&chat->memory, template, gguf_str_of(name)))
        chat_set_variable(chat, name, jinja_string(jinja_foreign(&chat->memory, gguf_str_of(effort))));
    else if (strcmp(effort, "none") == 0 && mentions(&chat->memory, template, gguf_str_of(switched_by)))
        chat_set_variable(chat, switched_by, jinja_bool(false));
    else
        return serve_fail(&job->fault, SERVE_BAD_REQUEST, "unsupported_parameter", name,
                          "the model's chat template does not take that reasoning_effort; leave it out");
    return true;
}

static bool check_tools_shown(serve_generation *g) {
    serve_request *q = &g->job->request;
    jinja *j = &q->chat.memory;
    if (!q->tools.count) return true;
    jinja_value name = chat_member(j, chat_member(j, q->tools.items[0], "function"), "name");
    return mentions(j, (gguf_str){ g->rendered.text.data, g->rendered.text.size }, jinja_bytes(name.text)) ||
           serve_fail(&g->job->fault, SERVE_BAD_REQUEST, "unsupported_parameter", "tools",
                      "the model's chat template does not show it the tools; leave tools out, or start the "
                      "server with a --chat-template-file that does");
}

static bool render(serve_generation *g) {
    serve_job *job = g->job;
    chat_conversation *chat = &job->request.chat;
    const serve_model *m = job->model;
    const gguf_keys *keys = &m->source->keys;
    gguf_str template =
        m->template.size ? m->template : chat_template_source(keys, chat_template_key(keys, chat));
    gguf_error err;
    if (!template.size)
        return serve_refuse(&job->fault, "model",
                            "%s has no chat template; use /v1/completions, or start the server with "
                            "--chat-template-file",
                            m->name);
    if (m->projector) chat->image_placeholder = m->pictures.vision.markers->placeholder;
    rename_developer(chat, template);
    if (!set_reasoning_effort(job, template)) return false;
    if (chat->memory.failed) return serve_break(&job->fault, chat->memory.err);
    if (chat_render(chat, template, keys, &g->rendered, &(gguf_env){ 0 }, &err))
        return serve_check_text(job, "messages", g->rendered.text.size) && check_tools_shown(g);
    return chat_ran_out_of_memory(&err)
               ? serve_break(&job->fault, &err)
               : serve_refuse(&job->fault, "messages", "the chat template does not take these messages: %s",
                              err.what);
}

/* There must be room for a token of the reply: a harness would take the prompt's last token for that. */
static bool check_length(const serve_generation *g, size_t count) {
    serve_job *job = g->job;
    const char *param = job->request.inputs_name;
    if (!count) return serve_refuse(&job->fault, param, "%s has no tokens; give it some text", param);
    return count + (job->request.max_tokens > 0) <= g->context ||
           serve_fail(&job->fault, SERVE_BAD_REQUEST, "context_length_exceeded", param,
                      "the prompt has %zu tokens, which leaves no room in the context of %zu; shorten it",
                      count, g->context);
}

static bool check_room(const serve_generation *g, const serve_model *m, size_t count) {
    return run_cache_bytes(&m->runner->cache_kind, count, 1) <= m->scheduler.room ||
           serve_fail(
               &g->job->fault, SERVE_BAD_REQUEST, "context_length_exceeded", g->job->request.inputs_name,
               "the prompt has %zu tokens, and the cache's %s do not hold them; shorten it, or give the "
               "server more memory or --cache-type q8_0",
               count, show_bytes(m->scheduler.room).text);
}

static bool check_prompts(serve_generation *g) {
    const serve_request *q = &g->job->request;
    uint64_t logprobs = 0;
    for (size_t i = 0; i < g->prompt_count; i++) {
        for (const serve_side *side = g->sides; side < g->sides + g->side_count; side++)
            if (!check_length(g, side->prompts[i].count) ||
                !check_room(g, side->model, side->prompts[i].count))
                return false;
        size_t count = g->sides->prompts[i].count;
        logprobs += q->choices * (1 + q->top_logprobs) *
                    (GGUF_MIN(q->max_tokens, g->context - count) + (q->echoes ? count : 0));
    }
    g->has_tokens = true;
    return !q->wants_logprobs || logprobs <= MOST_LOGPROBS ||
           serve_refuse(
               &g->job->fault, "logprobs",
               "the response could have %zu logprobs, and the limit is %zu; lower max_tokens, or send "
               "fewer prompts at once",
               (size_t)logprobs, (size_t)MOST_LOGPROBS);
}

static bool tokenize(serve_generation *g, serve_side *side) {
    serve_job *job = g->job;
    gguf_error err;
    if (serve_is_chat(g))
        return chat_tokenize(&g->rendered, job->model->tok, side->prompts, &err) ||
               serve_blame(&job->fault, "messages", &err);
    for (size_t i = 0; i < g->prompt_count; i++)
        if (!serve_input_tokens(job, &job->request.inputs[i], &side->prompts[i]) ||
            !check_length(g, side->prompts[i].count))
            return false;
    return true;
}

bool serve_prompts_prepare(serve_generation *g) {
    serve_job *job = g->job;
    size_t images = job->request.image_count;
    gguf_error err;
    for (serve_side *side = g->sides; side < g->sides + g->side_count; side++) {
        if (images && !side->model->projector)
            return serve_refuse(&job->fault, "messages",
                                "%s takes no images; if it has a projector, start the server with --mmproj",
                                side->model->name);
        if (!(side->prompts = gguf_alloc(g->prompt_count, sizeof *side->prompts, &err)) ||
            !(side->pictures = gguf_alloc(images, sizeof(serve_picture *), &err)))
            return serve_break(&job->fault, &err);
    }
    if (serve_is_chat(g) && !render(g)) return false;
    for (serve_side *side = g->sides; !images && side < g->sides + g->side_count; side++)
        if (!tokenize(g, side)) return false;
    return images || check_prompts(g);
}

static bool take_picture(serve_generation *g, serve_side *side) {
    serve_pictures *set = &side->model->pictures;
    gguf_error err;
    serve_picture *picture = serve_pictures_take(set, g->job->request.images[side->taken], &err);
    if (!picture) {
        gguf_error cause = err;
        gguf_error_set(&err, cause.status, "image %zu: %s", side->taken + 1, cause.what);
        return serve_blame(&g->job->fault, "messages", &err);
    }
    side->pictures[side->taken++] = picture;
    return check_length(g, side->picture_rows += run_picture_rows(&set->vision, &picture->placed));
}

static bool tokenize_with_pictures(serve_generation *g, serve_side *side) {
    gguf_error err;
    run_picture *placed = gguf_alloc(side->taken, sizeof *placed, &err);
    for (size_t i = 0; placed && i < side->taken; i++) placed[i] = side->pictures[i]->placed;
    bool ok = placed && run_vision_tokenize_chat(&side->model->pictures.vision, g->job->model->tok,
                                                 &g->rendered, placed, side->taken, side->prompts, &err);
    free(placed);
    return ok || serve_blame(&g->job->fault, "messages", &err);
}

/* Of the first that has no rows yet, or else their number. */
static size_t first_unencoded(const serve_side *side) {
    size_t index = 0;
    while (index < side->taken && side->pictures[index]->is_encoded) index++;
    return index;
}

/* All are placed before any is encoded, so that a prompt that is too long is refused before the long work. */
bool serve_prompts_advance(serve_generation *g) {
    const serve_request *q = &g->job->request;
    serve_side *side, *end = g->sides + g->side_count;
    gguf_error err;
    for (side = g->sides; side < end; side++)
        if (side->taken < q->image_count) return take_picture(g, side);
    for (side = g->sides; !g->has_tokens && side < end; side++)
        if (!tokenize_with_pictures(g, side)) return false;
    if (!g->has_tokens) return check_prompts(g);
    for (side = g->sides; side < end; side++) {
        size_t i = first_unencoded(side);
        if (i < side->taken)
            return serve_pictures_encode(&side->model->pictures, side->pictures[i], q->images[i], &err) ||
                   serve_break(&g->job->fault, &err);
    }
    return true;
}

bool serve_prompts_are_ready(const serve_generation *g) {
    for (const serve_side *side = g->sides; side < g->sides + g->side_count; side++)
        if (first_unencoded(side) < side->taken) return false;
    return g->has_tokens;
}
