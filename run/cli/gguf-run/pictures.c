/* The projector, and the pictures that are given. */
#include "convert/model.h"
#include "run/cli/gguf-run/job.h"
#include "run/image/decode.h"
#include "run/vision/fit.h"

/* A checkpoint's own has come with it, if it has one that works. Otherwise asking again gives the reason. */
static bool open_projector(job *self, gguf_error *err) {
    const char *name = self->o->projector ? self->o->projector : self->app->model;
    if (self->o->projector || model_is_folder(name))
        return (self->pictures.projector =
                    model_open(name, &(model_options){ .only_projector = true }, &self->app->env, err));
    gguf_error_set(
        err, GGUF_ERR_ARGUMENT,
        "a GGUF file holds only the text model, and images need its projector; name that with --mmproj FILE");
    return gguf_fail_in_file(err, self->source->path);
}

static bool open_vision(job *self, gguf_error *err) {
    picture_list *p = &self->pictures;
    if (p->vision.tower) return true;
    return (p->projector || open_projector(self, err)) &&
           (!self->o->projector || run_vision_check_pair(p->projector, self->source, err)) &&
           run_vision_open(&p->vision, p->projector, self->source, &self->app->env, err);
}

static bool make_room(picture_list *p, gguf_error *err) {
    rgb_image *pixels = gguf_grow(p->pixels, &(size_t){ p->capacity }, p->count + 1, sizeof *pixels, err);
    if (!pixels) return false;
    p->pixels = pixels;
    run_picture *items = gguf_grow(p->items, &p->capacity, p->count + 1, sizeof *items, err);
    if (items) p->items = items;
    return items != NULL;
}

bool add_picture(job *self, const char *path, gguf_error *err) {
    picture_list *p = &self->pictures;
    rgb_image image = { 0 };
    if (open_vision(self, err) && make_room(p, err) && image_read(&image, path, &self->app->env, err) &&
        (run_vision_place(&p->vision, &image, &p->items[p->count], err) || gguf_fail_in_file(err, path))) {
        p->pixels[p->count++] = image;
        return true;
    }
    image_free(&image);
    return false;
}

bool open_pictures(job *self, gguf_error *err) {
    bool ok = !self->o->projector || open_vision(self, err);
    for (size_t i = 0; ok && i < self->o->images.count; i++)
        ok = add_picture(self, self->o->images.items[i], err);
    return ok;
}

bool encode_pictures(job *self, gguf_error *err) {
    picture_list *p = &self->pictures;
    size_t tokens = 0;
    for (size_t i = 0; i < p->count; i++)
        if (p->pixels[i].pixels) tokens += run_picture_rows(&p->vision, &p->items[i]);
    if (!tokens) return true;
    self->generator.model->images = &p->vision.images;
    gguf_progress_begin(&self->app->env, "encoding images", tokens, "tokens");
    bool ok = true;
    for (size_t i = 0; ok && i < p->count; i++) {
        if (!p->pixels[i].pixels) continue;
        ok = run_vision_encode(&p->vision, &p->items[i], &p->pixels[i], precision_of(self->o), err);
        if (ok) image_free(&p->pixels[i]);
    }
    gguf_progress_end(&self->app->env);
    return ok;
}

void drop_pictures(picture_list *p, size_t count) {
    while (p->count > count) {
        image_free(&p->pixels[--p->count]);
        run_vision_release(&p->vision, &p->items[p->count]);
    }
}

void close_pictures(picture_list *p) {
    drop_pictures(p, 0);
    free(p->items);
    free(p->pixels);
    run_vision_close(&p->vision);
    gguf_source_close(p->projector);
}
