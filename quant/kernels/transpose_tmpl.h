/* Transposes words, in tiles of LANES rows by four columns. Needs transpose_tile(). */
static void transpose(const void *in, size_t in_row, size_t rows, size_t columns, void *out, size_t out_row) {
    const char *from = in;
    char *to = out;
    size_t tiled_rows = rows / LANES * LANES, tiled_columns = columns / 4 * 4;
    for (size_t i = 0; i < tiled_rows; i += LANES)
        for (size_t j = 0; j < tiled_columns; j += 4)
            transpose_tile(from + 4 * (i * in_row + j), 4 * in_row, to + 4 * (j * out_row + i), 4 * out_row);
    for (size_t i = tiled_columns == columns ? tiled_rows : 0; i < rows; i++)
        for (size_t j = i < tiled_rows ? tiled_columns : 0; j < columns; j++)
            memcpy(to + 4 * (j * out_row + i), from + 4 * (i * in_row + j), 4);
}
