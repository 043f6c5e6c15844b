/* From levels in lanes to blocks in rows. Needs levels_tmpl.h. */

/* Packs `count` columns of levels, whole blocks, for each of `rows` lanes. False if a scale overflowed. */
static bool store_blocks(const quant_format *f, const vfloat *levels, const block_scales *scales,
                         size_t count, size_t rows, uint8_t *out, size_t row_bytes) {
    uint32_t by_column[QUANT_MAX_BLOCK / 4][LANES], by_row[LANES][QUANT_MAX_BLOCK / 4];
    for (size_t i = 0; i < count; i += 4) {
        vfloat codes[4];
        for (size_t k = 0; k < 4; k++) codes[k] = code_of_level(f, levels[i + k]);
        v_store_quads(by_column[i / 4], codes);
    }
    quant_active()->transpose(by_column, LANES, count / 4, LANES, by_row, QUANT_MAX_BLOCK / 4);

    bool fits = true;
    size_t groups = f->scale_high ? f->block / f->group : 0;
    for (size_t at = 0; at < count; at += f->block, scales++, out += f->bytes) {
        for (size_t row = 0; row < rows; row++) {
            quant_scales lane;
            lane.d = lane_of(&scales->d, row);
            lane.dmin = lane_of(&scales->dmin, row);
            for (size_t g = 0; g < groups; g++) {
                lane.scale[g] = (int16_t)lane_of(&scales->scale[g], row);
                lane.min[g] = (int16_t)lane_of(&scales->min[g], row);
            }
            fits &= quant_scales_fit(f, &lane);
            f->pack(&lane, (const uint8_t *)by_row[row] + at, out + row * row_bytes);
        }
    }
    return fits;
}
