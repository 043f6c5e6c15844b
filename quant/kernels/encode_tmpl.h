/* The plain encoder. Needs encode_codebook_tmpl.h and store_tmpl.h. */

/* Errors on large values weigh more than importance alone says: they tend to shrink the weights, and that
 * bias adds up over a row, where noise cancels. */
static void weigh(const quant_format *f, const vfloat *x, const float *importance, vfloat *w) {
    size_t count = f->block;
    /* With one size for all, large values would inflate it. */
    float evenness = f->spacing == QUANT_SIGNS ? 16 : 2;
    vfloat sum = v_set(0);
    for (size_t i = 0; i < count; i++) sum += x[i] * x[i];
    vfloat per_mean_square = v_divide(v_set((float)count), sum);
    for (size_t i = 0; i < count; i++) w[i] = v_sqrt(v_set(evenness) + x[i] * x[i] * per_mean_square);
    if (!importance) return;

    /* Relative to the largest, so that no sum overflows; and no column counts for nothing. */
    float largest = FLT_MIN;
    for (size_t i = 0; i < count; i++) largest = GGUF_MAX(largest, importance[i]);
    float per_largest = 1 / largest;
    for (size_t i = 0; i < count; i++) w[i] *= v_set(importance[i] * per_largest + 1e-9f);
}

ALWAYS_INLINE void round_to_levels(const quant_format *f, quant_spacing spacing, const block_scales *scales,
                                   vfloat *x) {
    for (size_t g = 0; g < f->block / f->group; g++, x += f->group) {
        grid chosen = grid_of(scales, g);
        vfloat inverse = v_divide(v_set(1), chosen.step);
        for (size_t i = 0; i < f->group; i++) x[i] = nearest_level(f, spacing, (x[i] + chosen.min) * inverse);
    }
}

/* Chooses a block's scales, and replaces its values by their levels. */
static void round_block(const quant_format *f, vfloat *x, const float *importance, block_scales *out) {
    vfloat w[QUANT_MAX_BLOCK];
    grid fits[QUANT_MAX_GROUPS];
    if (f->codebook) {
        weigh(f, x, importance, w);
        round_codebook_block(f, x, w, out);
        return;
    }
    if (f->dtype == GGUF_Q8_0 && !importance) {
        /* A search would gain little, and take several times as long. */
        out->d = storable(v_abs(signed_peak(x, f->block)) / v_set((float)f->level_high));
        out->dmin = v_set(0);
        out->scale[0] = out->min[0] = v_set(1);
    } else {
        weigh(f, x, importance, w);
        fit_block(f, x, w, fits, out);
        for (size_t g = 0; f->scale_high && g < f->block / f->group; g++)
            round_group_scales(f, fits[g], x + g * f->group, w + g * f->group, out, g);
        if (f->scale_high) BY_SPACING(refit_block, f, x, w, out);
    }
    BY_SPACING(round_to_levels, f, out, x);
}

static bool encode(const quant_format *format, const float *in, size_t rows, size_t columns,
                   const float *importance, void *out) {
    const quant_format local = quant_as_searched(format), *f = &local; /* No store can alias this copy. */
    size_t row_bytes = columns / f->block * f->bytes;
    vfloat x[QUANT_MAX_BLOCK];
    block_scales scales[QUANT_MAX_BLOCK / QUANT_MAX_GROUP];
    bool fits = true;
    for (size_t row = 0; row < rows; row += LANES) {
        size_t lanes = GGUF_MIN(LANES, rows - row);
        for (size_t column = 0; column < columns; column += QUANT_MAX_BLOCK) {
            size_t count = GGUF_MIN(QUANT_MAX_BLOCK, columns - column);
            if (lanes < LANES) memset(x, 0, sizeof x);
            quant_active()->transpose(in + row * columns + column, columns, lanes, count, x, LANES);
            for (size_t at = 0, block = 0; at < count; at += f->block, block++)
                round_block(f, x + at, importance ? importance + column + at : NULL, &scales[block]);
            fits &= store_blocks(f, x, scales, count, lanes,
                                 (uint8_t *)out + row * row_bytes + column / f->block * f->bytes, row_bytes);
        }
    }
    return fits;
}
