#include "backend/cpu/simd/vector.h"

namespace cnnkit::cpu::CNNKIT_SET {

Routines make_routines() {
  Routines routines;
  routines.lanes = kLanes;
  routines.stores_narrow = kStoresNarrow;
  add_attention(routines);
  add_standardizing(routines);
  add_normalizing(routines);
  add_staged_depthwise(routines);
  add_product(routines);
  if constexpr (kLanes == 16) routines.multiply_lines = multiply_lines;
  add_winograd(routines);
  routines.small_tiles = small_tile_routines();
  add_survey(routines);
  add_elementwise(routines);
  add_reductions(routines);
  add_resampling(routines);
  add_windows(routines);
  add_window_lines(routines);
  add_channel_scaling(routines);
  return routines;
}

}  // namespace cnnkit::cpu::CNNKIT_SET
