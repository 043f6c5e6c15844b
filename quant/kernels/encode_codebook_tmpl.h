/* The encoder of the codebook types. Needs codebook_tmpl.h and fit_tmpl.h.
 *
 * A search that leaves each value free to take any level gives d, and a guess at each group's scale. The
 * scales around that guess are then tried with the codebook. */

/* IQ3_XXS has few entries for its many levels, so its guesses are the roughest. */
static inline bool is_sparse(const quant_format *f) { return f->dtype == GGUF_IQ3_XXS; }

static void try_scales(const quant_format *f, vfloat d, const batch scales, const vfloat *x, const vfloat *w,
                       bool is_first, candidate *best) {
    batch inverses, in_levels[QUANT_OCTET], tried[QUANT_MAX_GROUP];
    FOR_BATCH(b) inverses[b] = v_divide(v_set(1), d * scales[b]);
    for (size_t at = 0; at < f->group; at += QUANT_OCTET) {
        for (size_t i = 0; i < QUANT_OCTET; i++) FOR_BATCH(b) in_levels[i][b] = x[at + i] * inverses[b];
        round_octet(f->codebook, in_levels, w + at, tried + at);
    }
    for (size_t b = 0; b < BATCH; b++) {
        vfloat step = d * scales[b], loss = v_set(0);
        for (size_t i = 0; i < f->group; i++) {
            vfloat error = x[i] - step * tried[i][b];
            loss += w[i] * error * error;
        }
        keep_better(f, best, is_first && !b, make_grid(scales[b], v_set(0)), loss, &tried[0][b], BATCH);
    }
}

/* Returns the group's scale. */
static vfloat round_codebook_group(const quant_format *f, vfloat d, vfloat wanted, const vfloat *x,
                                   const vfloat *w, vfloat *levels) {
    candidate best = { 0 };
    for (int first = 0, problems = is_sparse(f) ? 2 * BATCH : BATCH; first < problems; first += BATCH) {
        batch scales;
        scales_to_try(f, wanted, problems, first, scales);
        try_scales(f, d, scales, x, w, !first, &best);
    }
    memcpy(levels, best.level, f->group * sizeof *levels);
    return best.step;
}

/* Replaces a block's values by their levels. */
static void round_codebook_block(const quant_format *f, vfloat *x, const vfloat *w, block_scales *out) {
    grid fits[QUANT_MAX_GROUPS];
    fit_block(f, x, w, fits, out);
    vfloat sum_wxq = v_set(0), sum_wqq = v_set(0), sum_wxx = v_set(0);
    for (size_t g = 0; g < f->block / f->group; g++, x += f->group, w += f->group) {
        vfloat levels[QUANT_MAX_GROUP];
        out->scale[g] = round_codebook_group(f, out->d, v_divide(fits[g].step, out->d), x, w, levels);
        out->min[g] = v_set(0);
        for (size_t i = 0; i < f->group; i++) {
            vfloat q = out->scale[g] * levels[i];
            sum_wxq += w[i] * q * x[i];
            sum_wqq += w[i] * q * q;
            sum_wxx += w[i] * x[i] * x[i];
            x[i] = levels[i];
        }
    }
    vfloat d = v_divide(sum_wxq, sum_wqq);
    /* The least squares shrink the weights. Undoing half of that costs 1% in error, and gains more in KLD. */
    if (is_sparse(f)) d = (d + v_divide(sum_wxx, sum_wxq)) * v_set(0.5f);
    /* A d that overflows stays, to be reported. */
    out->d = v_select(v_less(out->d, v_set(INFINITY)), storable_d(f, d), out->d);
}
