// The matrix product under dense layers and every kind of convolution.
#include "backend/cpu/simd/vector.h"

namespace cnnkit::cpu::CNNKIT_SET {
namespace {

constexpr int kPanelVectors = kRegisters / 8;
/// Eight sums hide the latency of two multiply-add pipes, and eight rows' offsets fit in registers.
constexpr int kMaxTileRows = 8;

/// The sums, one row of B and one broadcast element of A must all stay in registers.
constexpr int tile_rows_for(int64_t vectors) {
  return static_cast<int>(smaller(kMaxTileRows, (kRegisters - 1 - vectors) / vectors));
}

CNNKIT_SHARED int64_t place(const Places& places, int64_t index) {
  return places.offsets != nullptr ? places.offsets[index] : index * places.stride;
}

/// Part of a product: tiles of rows in one panel, over a range of the depth.
struct Block {
  int64_t first_row;
  int64_t tiles;
  int64_t first_column;
  int64_t columns;
  Range depth;
  const float* b;
};

template <int kRows, int kVectors, bool kDepthTable>
void multiply_tiles(const Product& product, const Block& block) {
  const bool starts = block.depth.begin == 0;
  const bool adds = product.accumulate || !starts;
  const bool rectifies = product.relu && block.depth.end == product.depth;
  const float* bias = starts && product.bias ? product.bias + block.first_column : nullptr;
  const int64_t last_lanes = block.columns - int64_t{kVectors - 1} * kLanes;
  const int64_t b_stride = product.b_stride;
  const int64_t a_stride = product.a_depths.stride;
  const float* const b_end = block.b + block.depth.size() * b_stride;

  for (int64_t tile = 0, row = block.first_row; tile < block.tiles; ++tile, row += kRows) {
    Vector sums[kRows][kVectors];
    const float* a_rows[kRows];
    CNNKIT_UNROLL
    for (int i = 0; i < kRows; ++i) {
      a_rows[i] = product.a + place(product.a_rows, row + i);
      CNNKIT_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[i][v] = bias ? load(bias + v * kLanes) : Vector{};
    }

    [[maybe_unused]] const int64_t* table =
        kDepthTable ? product.a_depths.offsets + block.depth.begin : nullptr;
    int64_t at = block.depth.begin * a_stride;
    const float* b = block.b;
    do {
      if constexpr (kDepthTable) at = *table++;
      Vector b_row[kVectors];
      CNNKIT_UNROLL
      for (int v = 0; v < kVectors; ++v) b_row[v] = load(b + v * kLanes);
      CNNKIT_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const Vector a = splat(a_rows[i][at]);
        CNNKIT_UNROLL
        for (int v = 0; v < kVectors; ++v) sums[i][v] += a * b_row[v];
      }
      at += a_stride;
      b += b_stride;
    } while (b != b_end);

    // One row at a time, because rows of C may overlap.
    CNNKIT_UNROLL
    for (int i = 0; i < kRows; ++i) {
      float* c = product.c + place(product.c_rows, row + i) + block.first_column;
      if (adds) {
        CNNKIT_UNROLL
        for (int v = 0; v < kVectors; ++v) sums[i][v] += load(c + v * kLanes);
      }
      if (rectifies) {
        CNNKIT_UNROLL
        for (int v = 0; v < kVectors; ++v) sums[i][v] = rectify(sums[i][v]);
      }
      CNNKIT_UNROLL
      for (int v = 0; v < kVectors - 1; ++v) store(c + v * kLanes, sums[i][v]);
      store_first(c + (kVectors - 1) * kLanes, sums[i][kVectors - 1], last_lanes);
    }
  }
}

using TileLoop = void (*)(const Product&, const Block&);

struct TileLoops {
  TileLoop loops[2][kPanelVectors][kMaxTileRows] = {};

  template <int... kShape>
  constexpr explicit TileLoops(Indices<kShape...> /*shapes*/) {
    (add<kShape % kMaxTileRows + 1, kShape / kMaxTileRows + 1>(), ...);
  }

  template <int kRows, int kVectors>
  constexpr void add() {
    if constexpr (kRows <= tile_rows_for(kVectors)) {
      loops[0][kVectors - 1][kRows - 1] = multiply_tiles<kRows, kVectors, false>;
      loops[1][kVectors - 1][kRows - 1] = multiply_tiles<kRows, kVectors, true>;
    }
  }
};

constexpr TileLoops kTileLoops(count_to<kPanelVectors * kMaxTileRows>());

/// Cuts the rows into tiles of nearly equal height, since a very low tile runs at low speed.
void multiply_rows(const Product& product, Block block, uint32_t rows) {
  const auto vectors = static_cast<uint32_t>(block.columns + kLanes - 1) / kLanes;
  const auto& loops = kTileLoops.loops[product.a_depths.offsets != nullptr][vectors - 1];
  const uint32_t tallest = tile_rows_for(vectors);
  const uint32_t tiles = (rows + tallest - 1) / tallest;
  const uint32_t height = (rows + tiles - 1) / tiles;
  const uint32_t lower_tiles = tiles * height - rows;
  block.tiles = tiles - lower_tiles;
  loops[height - 1](product, block);
  if (lower_tiles == 0) return;
  block.first_row += block.tiles * height;
  block.tiles = lower_tiles;
  loops[height - 2](product, block);
}

void multiply(const Product& product) {
  // A block of A (192 KB) stays in L2 while the panels of B pass over it.
  constexpr int64_t kBlockDepth = 256;
  constexpr int64_t kBlockRows = 192;
  for (int64_t first_row = 0; first_row < product.rows; first_row += kBlockRows) {
    const auto rows = static_cast<uint32_t>(smaller(kBlockRows, product.rows - first_row));
    for (Range depth; depth.end < product.depth; depth.begin = depth.end) {
      const int64_t left = product.depth - depth.begin;
      depth.end += left < kBlockDepth * 3 / 2 ? left : kBlockDepth;
      const float* b = product.b + depth.begin * product.b_stride;
      for (int64_t column = 0; column < product.columns; column += product.panel) {
        const int64_t columns = smaller(product.panel, product.columns - column);
        multiply_rows(product, {first_row, 0, column, columns, depth, b}, rows);
        b += product.b_panel_stride;
      }
    }
  }
}

void copy_panel(const PanelCopy& copy) {
  if (copy.column_stride == 1) {
    for (int64_t k = 0; k < copy.depth; ++k) {
      for (int64_t j = 0; j < copy.columns; j += kLanes) {
        const Vector row = load(copy.source + k * copy.depth_stride + j);
        store(copy.panel + k * copy.panel_width + j, keep_first(row, copy.columns - j));
      }
    }
    return;
  }
  for (int64_t j = 0; j < copy.columns; j += kLanes) {
    for (int64_t k = 0; k < copy.depth; k += kLanes) {
      const float* source = copy.source + j * copy.column_stride + k;
      Vector square[kLanes];
      CNNKIT_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        square[i] = j + i < copy.columns ? load(source + i * copy.column_stride) : Vector{};
      }
      transpose(square);
      CNNKIT_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        if (k + i < copy.depth) store(copy.panel + (k + i) * copy.panel_width + j, square[i]);
      }
    }
  }
}

}  // namespace

void add_product(Routines& routines) {
  routines.panel_vectors = kPanelVectors;
  routines.multiply = multiply;
  routines.copy_panel = copy_panel;
}

}  // namespace cnnkit::cpu::CNNKIT_SET
