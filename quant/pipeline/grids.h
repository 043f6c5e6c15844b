/* Models that were trained for a block type, whose weights lie on its grid (quant/on_grid.h). */
#ifndef QUANT_PIPELINE_GRIDS_H
#define QUANT_PIPELINE_GRIDS_H

#include "quant/pipeline/recipe.h"

/* Sets `*found` to the first matrix of a layer that its planned type would keep as it is, or to NULL. With
 * `may_change`, an open tensor may get any type. It goes by the first row whose values differ. */
bool grids_find(const gguf_source *source, const quant_plan *plan, bool may_change, const gguf_tensor **found,
                gguf_error *err);

#endif
