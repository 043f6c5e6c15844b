/* The nearest entry of a codebook, by weighted squares. Needs levels_tmpl.h.
 *
 * The search is exhaustive, yet costs one minimum for each entry: an entry's cost is that of its head plus
 * that of its tail, of which there are at most 81 each. A cost carries its owner's number in its lowest bits.
 */

typedef vfloat batch[BATCH];

#define FOR_BATCH(b) FOR_EACH_OF(b, BATCH)

static inline vfloat tagged(vfloat cost, uint32_t tag) {
    return v_or(v_and(cost, v_set(quant_float_of(~0xFFu))), v_set(quant_float_of(tag)));
}

static inline uint32_t tag_in_lane(const vfloat *cost, size_t lane) {
    return quant_bits_of(lane_of(cost, lane)) & 0xFF;
}

/* The cost of each nibble that a key may have in one place: a nibble spells one value, or two. */
static inline void cost_nibbles(const quant_codebook *book, batch *x, const vfloat *w, batch costs[16]) {
    batch singles[2][QUANT_MAX_DIGITS];
    bool is_pair = book->width == QUANT_OCTET;
    for (size_t i = 0; i <= is_pair; i++) {
        for (size_t digit = 0; digit < book->digits; digit++) {
            vfloat level = v_set(book->levels[digit]), *cost = is_pair ? singles[i][digit] : costs[digit];
            FOR_BATCH(b) cost[b] = w[i] * (x[i][b] - level) * (x[i][b] - level);
        }
    }
    for (size_t high = 0; is_pair && high < 3; high++)
        for (size_t low = 0; low < 3; low++)
            FOR_BATCH(b) costs[4 * high + low][b] = singles[0][low][b] + singles[1][high][b];
}

static inline void spell_key(const quant_codebook *book, const batch keys, batch *levels) {
    float base = book->width == QUANT_OCTET ? 4 : 16;
    FOR_BATCH(b) {
        vfloat rest = keys[b];
        for (size_t i = 0; i < book->width; i++) {
            vfloat above = v_round(rest * v_set(1 / base) - v_set(0.47f));
            levels[i][b] =
                v_look_up(TABLES_OF(book)->above_lowest, rest - above * v_set(base)) + v_set(book->levels[0]);
            rest = above;
        }
    }
}

/* Whatever the inputs, NaN too, the levels are those of an entry. */
static void nearest_entry(const quant_codebook *book, batch *x, const vfloat *w, batch *levels) {
    const quant_codebook_tables *t = TABLES_OF(book);
    batch nibbles[4][16], tails[QUANT_MAX_HALVES], best_tails[QUANT_MAX_HALVES], best, keys;
    for (size_t k = 0, values = book->width / 4; k < 4; k++)
        cost_nibbles(book, x + k * values, w + k * values, nibbles[k]);
    UNROLL_ON_GPU
    for (size_t k = 0; k < t->tail_count; k++) {
        uint32_t tail = t->tails[k];
        FOR_BATCH(b) tails[k][b] = tagged(nibbles[0][tail & 15][b] + nibbles[1][tail >> 4][b], tail);
    }

    FOR_BATCH(b) best[b] = v_set(INFINITY);
    size_t entry = 0;
    UNROLL_ON_GPU
    for (uint32_t k = 0; k < t->head_count; k++) {
        batch least;
        FOR_BATCH(b) least[b] = tails[t->tail_of[entry]][b];
        UNROLL_ON_GPU
        for (size_t end = t->head_ends[k]; ++entry < end;)
            FOR_BATCH(b) least[b] = v_min(least[b], tails[t->tail_of[entry]][b]);
        const vfloat *third = nibbles[2][t->heads[k] & 15], *fourth = nibbles[3][t->heads[k] >> 4];
        FOR_BATCH(b) {
            best_tails[k][b] = least[b];
            best[b] = v_min(best[b], tagged(least[b] + third[b] + fourth[b], k));
        }
    }

    FOR_BATCH(b) {
        float lanes[LANES];
        for (size_t lane = 0; lane < LANES; lane++) {
            uint32_t k = tag_in_lane(&best[b], lane);
            lanes[lane] = (float)((uint32_t)t->heads[k] << 8 | tag_in_lane(&best_tails[k][b], lane));
        }
        keys[b] = v_load(lanes);
    }
    spell_key(book, keys, levels);
}

/* Where an odd number of the signs are negative, turns the one whose turning costs least. That value then
 * gets the lowest level, where it would have been off by about half a gap at most. */
static inline void make_signs_even(const quant_codebook *book, batch *x, const vfloat *w, batch *signs) {
    vfloat lowest = v_set(book->levels[0]),
           half_gap = v_set(0.5f * (float)(book->levels[1] - book->levels[0]));
    FOR_BATCH(b) {
        vfloat product = v_set(1), least = v_set(INFINITY), place = v_set(0);
        for (int i = 0; i < QUANT_OCTET; i++) {
            vfloat turned = v_abs(x[i][b]) + lowest, kept = v_min(v_abs(x[i][b]) - lowest, half_gap);
            vfloat cost = w[i] * (turned * turned - kept * kept);
            product *= signs[i][b];
            place = v_select(v_less(cost, least), v_set((float)i), place);
            least = v_min(cost, least);
        }
        for (int i = 0; i < QUANT_OCTET; i++)
            signs[i][b] *= v_select(v_less(v_abs(place - v_set((float)i)), v_set(0.5f)), product, v_set(1));
    }
}

static void round_signed_octet(const quant_codebook *book, batch *x, const vfloat *w, batch *levels) {
    batch signs[QUANT_OCTET], sizes[QUANT_OCTET];
    for (size_t i = 0; i < QUANT_OCTET; i++) FOR_BATCH(b) signs[i][b] = v_with_sign(v_set(1), x[i][b]);
    if (book->freedom == QUANT_SIGNS_EVEN) make_signs_even(book, x, w, signs);
    for (size_t i = 0; i < QUANT_OCTET; i++) FOR_BATCH(b) sizes[i][b] = x[i][b] * signs[i][b];
    for (size_t i = 0; i < QUANT_OCTET; i += book->width) nearest_entry(book, sizes + i, w + i, levels + i);
    for (size_t i = 0; i < QUANT_OCTET; i++) FOR_BATCH(b) levels[i][b] *= signs[i][b];
}

/* The problems of a batch come in pairs: the first is shifted up, and the second down. */
static void round_shifted_octet(const quant_codebook *book, batch *x, const vfloat *w, batch *levels) {
    batch moved[QUANT_OCTET], costs = { 0 };
    for (size_t i = 0; i < QUANT_OCTET; i++) FOR_BATCH(b) moved[i][b] = x[i][b] - v_set(b % 2 ? -1 : 1);
    nearest_entry(book, moved, w, levels);
    for (size_t i = 0; i < QUANT_OCTET; i++) {
        FOR_BATCH(b) {
            levels[i][b] += v_set(b % 2 ? -1 : 1);
            costs[b] += w[i] * (x[i][b] - levels[i][b]) * (x[i][b] - levels[i][b]);
        }
    }
    for (size_t b = 0; book->freedom == QUANT_SHIFT_PER_OCTET && b < BATCH; b += 2)
        for (size_t i = 0; i < QUANT_OCTET; i++)
            levels[i][b] = levels[i][b + 1] =
                v_select(v_less(costs[b + 1], costs[b]), levels[i][b + 1], levels[i][b]);
}

/* The levels nearest to `x`, which counts in levels, that an octet can hold. */
static inline void round_octet(const quant_codebook *book, batch *x, const vfloat *w, batch *levels) {
    if (has_shifts(book))
        round_shifted_octet(book, x, w, levels);
    else
        round_signed_octet(book, x, w, levels);
}

/* The scales of problems `first` on, of `problems` for a group: odd numbers in a row, around `wanted`. */
static inline void scales_to_try(const quant_format *f, vfloat wanted, int problems, int first,
                                 batch scales) {
    int each = has_shifts(f->codebook) ? 2 : 1, count = problems / each,
        highest = (f->scale_high + 1) / 2 - count;
    vfloat lowest =
        v_round(v_clamp((wanted - v_set((float)count)) * v_set(0.5f), v_set(0), v_set((float)highest)));
    FOR_BATCH(b) {
        int k = (first + (int)b) / each;
        scales[b] = lowest + lowest + v_set((float)(2 * k + 1));
    }
}
