// The matrix product under dense layers and every kind of convolution.
#include "backend/cpu/simd/activation.h"

namespace cnnkit::cpu::CNNKIT_SET {
namespace {

constexpr int kPanelVectors = kRegisters / 8;
/// The offsets of this many rows of A fit in general registers.
constexpr int kAddressedRows = 8;
constexpr int kMaxTileRows = 2 * kAddressedRows;

/// The sums, one row of B and one broadcast element of A must all stay in registers. A tile that
/// is one vector wide needs more rows to hide latency, and gets them where they are evenly spaced.
constexpr int tile_rows_for(int64_t vectors, bool tables) {
  const int64_t addressable = vectors == 1 && !tables ? kMaxTileRows : kAddressedRows;
  return static_cast<int>(smaller(addressable, (kRegisters - 1 - vectors) / vectors));
}

/// About the pace of memory, in bursts that the queue of outstanding misses can hold.
constexpr int64_t kProductsPerLine = 16 * 16 / kLanes;
constexpr int64_t kMostLinesAhead = 64;

/// Memory that a tile fetches while it multiplies: `pace` bytes for each step along the depth.
struct Trickle {
  const char* address;
  int64_t pace;

  CNNKIT_SHARED Trickle(const float* start, int64_t bytes)
      : address(reinterpret_cast<const char*>(start)), pace(bytes) {}
  CNNKIT_SHARED void step() {
    __builtin_prefetch(address, 0, 2);
    address += pace;
  }
};

/// Part of a product: tiles of rows in one panel, over a range of the depth.
struct Block {
  /// Those of this block, and of the other that the panel may have, whose tiles are lower.
  Range all_rows;
  int64_t first_row;
  int64_t tiles;
  int64_t first_column;
  int64_t columns;
  Range depth;
  const float* b;
  Trickle next_b;
};

template <int kRows, int kVectors, bool kTables>
struct Tile {
  /// Only a wide tile has a load to spare.
  static constexpr bool kFetches = kVectors >= 3;

  Vector sums[kRows][kVectors];

  CNNKIT_SHARED static int64_t place(const Places& places, int64_t index) {
    return kTables ? places.of(index) : index * places.stride;
  }

  CNNKIT_SHARED void start(const float* bias) {
    CNNKIT_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Vector initial = bias != nullptr ? load(bias + v * kLanes) : Vector{};
      CNNKIT_UNROLL
      for (int i = 0; i < kRows; ++i) sums[i][v] = initial;
    }
  }

  CNNKIT_SHARED void multiply(const Product& product, const Block& block, int64_t row,
                              Trickle& next_b, Trickle next_a) {
    int64_t row_bytes[kAddressedRows];
    CNNKIT_UNROLL
    for (int i = 0; i < kAddressedRows; ++i) {
      if (i < kRows) row_bytes[i] = 4 * place(product.a_rows, kTables ? row + i : i);
    }
    const int64_t* table = kTables ? product.a_depths.offsets + block.depth.begin : nullptr;
    const float* a =
        product.a + row * product.a_rows.stride + block.depth.begin * product.a_depths.stride;
    const float* b = block.b;
    const float* const b_end = b + block.depth.size() * product.b_stride;
    do {
      if constexpr (kTables) a = product.a + *table++;
      // One moving pointer. Left alone, the compiler would advance one for each row.
      const float* bases[2] = {opaque(a), nullptr};
      if constexpr (kRows > kAddressedRows)
        bases[1] = opaque(a + kAddressedRows * product.a_rows.stride);
      if constexpr (kFetches) next_b.step();
      if constexpr (kFetches && !kTables) next_a.step();
      Vector b_row[kVectors];
      CNNKIT_UNROLL
      for (int v = 0; v < kVectors; ++v) b_row[v] = load(b + v * kLanes);
      CNNKIT_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const char* element = reinterpret_cast<const char*>(bases[i / kAddressedRows]) +
                              row_bytes[i % kAddressedRows];
        const Vector factor = load_factor(element);
        CNNKIT_UNROLL
        for (int v = 0; v < kVectors; ++v) sums[i][v] = add_products(sums[i][v], factor, b_row[v]);
      }
      a = bases[0] + product.a_depths.stride;
      b += product.b_stride;
    } while (b != b_end);
  }

  CNNKIT_SHARED static void fetch(const float* matrix, int64_t stride) {
    for (int i = 0; i < kRows; ++i, matrix += stride) {
      CNNKIT_UNROLL
      for (int v = 0; v < kVectors; ++v) __builtin_prefetch(matrix + v * kLanes, 0, 2);
    }
  }

  /// One row at a time, because rows of C may overlap.
  CNNKIT_SHARED void finish(float* c, const Places& rows, int64_t row, bool adds,
                            intptr_t bytes_to_addend, const Bounds* bounds, LaneCount last) {
    c = opaque(kTables ? c : c + row * rows.stride);
    CNNKIT_UNROLL
    for (int i = 0; i < kRows; ++i) {
      float* target = kTables ? c + place(rows, row + i) : c;
      const char* addend = reinterpret_cast<const char*>(target) + bytes_to_addend;
      CNNKIT_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        if (adds) sums[i][v] += load(addend + v * sizeof(Vector));
        if (bounds != nullptr) sums[i][v] = (*bounds)(sums[i][v]);
      }
      CNNKIT_UNROLL
      for (int v = 0; v < kVectors - 1; ++v) store(target + v * kLanes, sums[i][v]);
      last.store(target + (kVectors - 1) * kLanes, sums[i][kVectors - 1]);
      if constexpr (!kTables) c = opaque(c + rows.stride);
    }
  }
};

template <int kRows, int kVectors, bool kTables>
void multiply_tiles(const Product& product, const Block& block) {
  const bool starts = block.depth.begin == 0;
  const bool has_addend = starts && product.addend != nullptr;
  const bool adds = product.accumulate || !starts || has_addend;
  const intptr_t bytes_to_addend = has_addend ? reinterpret_cast<intptr_t>(product.addend) -
                                                    reinterpret_cast<intptr_t>(product.c)
                                              : 0;
  const Activation activation =
      block.depth.end == product.depth ? product.activation : Activation::kNone;
  Trickle next_b = block.next_b;
  const float* bias =
      starts && product.bias != nullptr ? product.bias + block.first_column : nullptr;
  const LaneCount last(block.columns - int64_t{kVectors - 1} * kLanes);
  const Places c_rows = product.c_rows;
  float* c = product.c + block.first_column;

  const int64_t lines_ahead =
      smaller(kMostLinesAhead, 1 + block.depth.size() * kRows * kVectors / kProductsPerLine);
  const int64_t end = block.first_row + block.tiles * kRows;
  for (int64_t row = block.first_row; row < end; row += kRows) {
    Tile<kRows, kVectors, kTables> tile;
    Trickle next_a(block.b, 0);
    if (product.lookahead != nullptr) {
      if (tile.kFetches && !kTables && product.is_streamed) {
        const Lookahead::Span span = product.lookahead->take(block.depth.size());
        if (span.begin != span.end)
          next_a = {span.begin, ceil_div(4 * (span.end - span.begin), block.depth.size())};
      } else {
        product.lookahead->fetch(lines_ahead);
      }
    }
    if (!kTables && product.is_streamed && starts) {
      // After the last tile of a panel comes the first of the next.
      const int64_t next = row + kRows < block.all_rows.end
                               ? (row + kRows) * c_rows.stride
                               : block.all_rows.begin * c_rows.stride + product.panel;
      tile.fetch(c + next, c_rows.stride);
      if (bytes_to_addend != 0)
        tile.fetch(product.addend + block.first_column + next, c_rows.stride);
    }
    tile.start(bias);
    tile.multiply(product, block, row, next_b, next_a);
    // Short depths are common, so the usual endings are compiled without their tests.
    if (Bounds::are_all_of(activation)) {
      const Bounds bounds(activation);
      tile.finish(c, c_rows, row, adds, bytes_to_addend, &bounds, last);
      continue;
    }
    if (adds) {
      tile.finish(c, c_rows, row, true, bytes_to_addend, nullptr, last);
    } else {
      tile.finish(c, c_rows, row, false, 0, nullptr, last);
    }
    if (activation != Activation::kNone)
      activate_rows(activation, c, c_rows, {row, row + kRows}, block.columns);
  }
}

using TileLoop = void (*)(const Product&, const Block&);

struct TileLoops {
  struct Width {
    TileLoop by_rows[kMaxTileRows + 1] = {};
    uint32_t tallest = 0;
  } widths[2][kPanelVectors + 1];

  template <int... kShape>
  constexpr explicit TileLoops(Indices<kShape...> /*shapes*/) {
    (add<kShape % kMaxTileRows + 1, kShape / kMaxTileRows + 1, false>(), ...);
    (add<kShape % kMaxTileRows + 1, kShape / kMaxTileRows + 1, true>(), ...);
  }

  template <int kRows, int kVectors, bool kTables>
  constexpr void add() {
    if constexpr (kRows <= tile_rows_for(kVectors, kTables)) {
      widths[kTables][kVectors].by_rows[kRows] = multiply_tiles<kRows, kVectors, kTables>;
      widths[kTables][kVectors].tallest = kRows;
    }
  }
};

constexpr TileLoops kTileLoops(count_to<kPanelVectors * kMaxTileRows>());

/// Cuts the rows into tiles of nearly equal height, since a very low tile runs at low speed.
CNNKIT_SHARED void multiply_rows(const Product& product, Block block) {
  const auto rows = static_cast<uint32_t>(block.all_rows.size());
  const auto vectors = static_cast<uint32_t>(block.columns + kLanes - 1) / kLanes;
  const auto& loops = kTileLoops.widths[product.a_depths.offsets != nullptr][vectors];
  // Two divisions take as long as a tiny product.
  const uint32_t tiles = rows <= loops.tallest ? 1 : (rows + loops.tallest - 1) / loops.tallest;
  const uint32_t height = tiles == 1 ? rows : (rows + tiles - 1) / tiles;
  const uint32_t lower_tiles = tiles * height - rows;
  block.tiles = tiles - lower_tiles;
  // Spread over all the tiles, but no faster than a line for each step.
  int64_t& pace = block.next_b.pace;
  if (pace > 0) pace = smaller(64, (static_cast<uint32_t>(pace) + tiles - 1) / tiles);
  loops.by_rows[height](product, block);
  if (lower_tiles == 0) return;
  block.first_row += block.tiles * height;
  block.next_b.address += block.tiles * block.depth.size() * pace;
  block.tiles = lower_tiles;
  loops.by_rows[height - 1](product, block);
}

}  // namespace

void multiply(const Product& product) {
  // A block of A (192 KB) stays in L2 while the panels of B pass over it.
  constexpr int64_t kBlockDepth = 256;
  constexpr int64_t kBlockRows = 192;
  NarrowPart narrow;
  if constexpr (kHasNarrowProduct) narrow = narrow_part(product);
  for (int64_t first_row = 0, rows = 0; first_row < product.rows; first_row += rows) {
    // No low block at the end, for which all of B would be read again.
    rows = product.rows - first_row;
    if (rows >= kBlockRows * 3 / 2) rows = kBlockRows;
    const float* after_all = first_row + rows < product.rows ? product.b : product.next_b;
    for (Range depth; depth.end < product.depth; depth.begin = depth.end) {
      const int64_t left = product.depth - depth.begin;
      depth.end += left < kBlockDepth * 3 / 2 ? left : kBlockDepth;
      const float* b = product.b + depth.begin * product.b_stride;
      for (int64_t column = 0; column < product.columns; column += product.panel) {
        const int64_t columns = smaller(product.panel, product.columns - column);
        Block block{{first_row, first_row + rows}, first_row, 0, column, columns, depth, b, {b, 0}};
        const float* next = column + columns < product.columns ? b + product.b_panel_stride
                            : depth.end < product.depth ? product.b + depth.end * product.b_stride
                                                        : after_all;
        if (product.fetches_b && next != nullptr) block.next_b = {next, 4 * product.b_stride};
        const int64_t rest = column + columns == product.columns ? narrow.columns : 0;
        block.columns -= rest;
        if (block.columns > 0) multiply_rows(product, block);
        if (rest > 0)
          narrow.loop(product, {block.all_rows, depth, column + block.columns, b + block.columns});
        b += product.b_panel_stride;
      }
    }
  }
}

namespace {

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
