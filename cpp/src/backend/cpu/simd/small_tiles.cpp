// Winograd's F(2x2, 3x3), with the output's transform done on the sums in their registers.
//
// Along one axis, pixels d and taps g give the points
//   m0 = (d0 - d2) g0                    m1 = (d1 + d2) (g0 + g1 + g2) / 2
//   m3 = (d3 - d1) g2                    m2 = (d2 - d1) (g0 - g1 + g2) / 2
// and the results m1 + m2 + m0 and m1 - m2 + m3. So two sums first gather m1 and m2, then become
// their sum and difference, and go on to gather m0 and m3.
#include "backend/cpu/simd/activation.h"
#include "backend/cpu/small_tile_routines.h"

namespace cnnkit::cpu::CNNKIT_SET {
namespace {

/// Along the depth, for one vector of channels.
constexpr int64_t kSteps = kLanes / kNumbersInFactor;
constexpr int64_t kSlotFloats = 2 * kSteps;

/// From one two points' planes to the next two's.
CNNKIT_SHARED int64_t points_stride(int64_t channels, int64_t plane_stride) {
  return static_cast<int64_t>(static_cast<uint64_t>(channels + kLanes - 1) / kLanes) * plane_stride;
}

/// Four pixels, one above the other, after the transform of the height.
struct Column {
  Vector points[4] = {};
};

template <bool kIsPartial>
CNNKIT_SHARED void transform_channels(const SlotLine& line, int64_t channel, float* slot) {
  int64_t pixel = line.first;
  int64_t at = pixel * line.channels + channel;
  const auto next_column = [&]() CNNKIT_INLINE_LAMBDA {
    Column column;
    if (static_cast<uint64_t>(pixel) < static_cast<uint64_t>(line.pixels)) [[likely]] {
      Vector d[4];
      CNNKIT_UNROLL
      for (int i = 0; i < 4; ++i) {
        d[i] = line.lines[i] != nullptr ? load(line.lines[i] + at) : Vector{};
        d[i] *= kSmallTileShrinking;
        if constexpr (kIsPartial) d[i] = keep_first(d[i], line.channels - channel);
      }
      column = {{d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]}};
    }
    ++pixel;
    at += line.channels;
    return column;
  };
  const int64_t stride = points_stride(line.channels, line.plane_stride);
  Column d0 = next_column();
  Column d1 = next_column();
  for (const float* end = slot + line.count * kSlotFloats; slot != end; slot += kSlotFloats) {
    const Column d2 = next_column();
    const Column d3 = next_column();
    float* target = slot;
    CNNKIT_UNROLL
    for (int r = 0; r < 4; ++r, target = opaque(target + 2 * stride)) {
      store_factors(target, d1.points[r] + d2.points[r], d2.points[r] - d1.points[r]);
      store_factors(target + stride, d0.points[r] - d2.points[r], d3.points[r] - d1.points[r]);
    }
    d0 = d2;
    d1 = d3;
  }
}

void fill_slots(const SlotLine& given) {
  const SlotLine line = given;
  int64_t channel = 0;
  float* plane = line.slots;
  for (; channel + kLanes <= line.channels; channel += kLanes, plane += line.plane_stride)
    transform_channels<false>(line, channel, plane);
  if (channel < line.channels) transform_channels<true>(line, channel, plane);
}

enum class Ending : uint8_t { kStore, kAdd, kPool };

CNNKIT_SHARED Vector maximum(Vector a, Vector b) {
  return compute<Math, Function::kMaximum>(a, b, b);
}

/// One line of results of some tiles.
template <int kTiles, int kVectors>
struct LineSums {
  /// The left results, and the right ones.
  Vector sums[2][kTiles][kVectors];

  template <class Visit>
  CNNKIT_SHARED static void for_each(const Visit& visit) {
    CNNKIT_UNROLL
    for (int tile = 0; tile < kTiles; ++tile) {
      CNNKIT_UNROLL
      for (int v = 0; v < kVectors; ++v) visit(tile, v);
    }
  }

  /// Adds one point to the left sums, or two to both. Moves `b` on to the next point.
  template <int kPoints>
  CNNKIT_SHARED void add(const SmallTileProduct& product, const float* plane, const float*& b) {
    const int64_t b_stride = product.b_stride;
    const int64_t point_stride = product.b_point_stride;
    const float* weights = b;
    b += kPoints * point_stride;
    int64_t left = (product.channels + kNumbersInFactor - 1) >> (kNumbersInFactor - 1);
    do {
      const float* a = plane;
      const float* const end = a + smaller(left, kSteps);
      do {
        CNNKIT_UNROLL
        for (int point = 0; point < kPoints; ++point) {
          Vector row[kVectors];
          const float* factors = opaque(weights + point * point_stride);
          CNNKIT_UNROLL
          for (int v = 0; v < kVectors; ++v) row[v] = load_once(factors + v * kLanes);
          CNNKIT_UNROLL
          for (int tile = 0; tile < kTiles; ++tile) {
            const Vector factor = load_factor(a + tile * kSlotFloats + point * kSteps);
            CNNKIT_UNROLL
            for (int v = 0; v < kVectors; ++v)
              sums[point][tile][v] = add_products(sums[point][tile][v], factor, row[v]);
          }
        }
        weights += b_stride;
        a = opaque(a + 1);
      } while (a != end);
      plane += product.plane_stride;
    } while ((left -= kSteps) > 0);
  }

  /// Only the last slot along an axis has a point 3, as the others stand for two taps.
  template <bool kIsLarge>
  CNNKIT_SHARED void add_row(const SmallTileProduct& product, const float* slots, int row,
                             const float*& b) {
    const int64_t stride = points_stride(product.channels, product.plane_stride);
    const int64_t across = kIsLarge ? product.slots_across : 1;
    const int64_t down = kIsLarge ? product.slots_down : 1;
    const auto slot = [&](int64_t y, int64_t x) CNNKIT_INLINE_LAMBDA {
      return slots + 2 * row * stride + (y * product.slots_in_line + x) * kSlotFloats;
    };
    const int64_t top = row == 3 ? down - 1 : 0;
    for (int64_t y = top; y < down; ++y) {
      for (int64_t x = 0; x < across; ++x) add<2>(product, slot(y, x), b);
    }
    for_each([&](int tile, int v) CNNKIT_INLINE_LAMBDA {
      const Vector left = sums[0][tile][v];
      sums[0][tile][v] = left + sums[1][tile][v];
      sums[1][tile][v] = left - sums[1][tile][v];
    });
    for (int64_t y = top; y < down; ++y) {
      for (int64_t x = 0; x < across - 1; ++x) add<1>(product, slot(y, x) + stride, b);
      add<2>(product, slot(y, across - 1) + stride, b);
    }
  }

  /// Right before left, and the lower line first, so that results outside the image are replaced.
  template <Ending kEnding>
  CNNKIT_SHARED void finish(const SmallTileProduct& product, int64_t first_tile,
                            const LineSums (&inner)[2], bool is_upper) const {
    const int64_t* places = product.places + 4 * first_tile + (is_upper ? 0 : 2);
    const float sign = is_upper ? 1.0F : -1.0F;
    const Bounds bounds(product.activation);
    const LaneCount last(product.columns - int64_t{kVectors - 1} * kLanes);
    float* const c = product.c;
    const float* const addend = product.addend;
    Vector bias[kVectors];
    CNNKIT_UNROLL
    for (int v = 0; v < kVectors; ++v)
      bias[v] = product.bias != nullptr ? load(product.bias + v * kLanes) : Vector{};
    for_each([&](int tile, int v) CNNKIT_INLINE_LAMBDA {
      const auto result = [&](int side) CNNKIT_INLINE_LAMBDA {
        const Vector shrunk = sums[side][tile][v] + inner[0].sums[side][tile][v] +
                              sign * inner[1].sums[side][tile][v];
        return shrunk * (1 / (kSmallTileShrinking * kSmallTileShrinking)) + bias[v];
      };
      CNNKIT_UNROLL
      for (int side = kEnding == Ending::kPool ? 0 : 1; side >= 0; --side) {
        const int64_t at = places[4 * tile + side] + v * kLanes;
        Vector value = result(side);
        if constexpr (kEnding == Ending::kAdd) value += load(addend + at);
        if constexpr (kEnding == Ending::kPool) {
          value = maximum(value, result(1));
          if (is_upper) value = maximum(value, load(c + at));
        }
        v < kVectors - 1 ? store(c + at, bounds(value)) : last.store(c + at, bounds(value));
      }
    });
  }
};

template <int kTiles, int kVectors, bool kIsLarge>
void multiply_group(const SmallTileProduct& product, int64_t first) {
  using Line = LineSums<kTiles, kVectors>;
  const float* b = product.b;
  Line inner[2];
#pragma GCC unroll 1
  for (const int row : kSlotRowOrder) {
    if (product.lookahead != nullptr) product.lookahead->fetch(smaller(64, 2 * product.channels));
    Line line;
    Line::for_each([&](int tile, int v) CNNKIT_INLINE_LAMBDA {
      line.sums[0][tile][v] = line.sums[1][tile][v] = Vector{};
    });
    line.template add_row<kIsLarge>(product, product.slots + first * kSlotFloats, row, b);
    if (row == 1 || row == 2) {
      Line& kept = *opaque(inner + row - 1);
      Line::for_each([&](int tile, int v) CNNKIT_INLINE_LAMBDA {
        kept.sums[0][tile][v] = line.sums[0][tile][v];
        kept.sums[1][tile][v] = line.sums[1][tile][v];
      });
      continue;
    }
    if (product.pools) {
      line.template finish<Ending::kPool>(product, first, inner, row == 0);
    } else if (product.addend != nullptr) {
      line.template finish<Ending::kAdd>(product, first, inner, row == 0);
    } else {
      line.template finish<Ending::kStore>(product, first, inner, row == 0);
    }
  }
}

/// Cuts the tiles into groups of nearly equal size, since a very small one runs at low speed.
template <int kVectors, bool kIsLarge, int... kIndex>
void multiply_groups(const SmallTileProduct& product, Indices<kIndex...> /*sizes*/) {
  using Loop = void (*)(const SmallTileProduct&, int64_t);
  static constexpr Loop kLoops[] = {multiply_group<kIndex + 1, kVectors, kIsLarge>...};
  const auto tiles = static_cast<uint32_t>(product.tiles);
  const uint32_t groups = (tiles + sizeof...(kIndex) - 1) / sizeof...(kIndex);
  for (uint32_t group = 0, first = 0; group < groups; ++group) {
    const uint32_t size = tiles / groups + (group < tiles % groups ? 1 : 0);
    kLoops[size - 1](product, first);
    first += size;
  }
}

template <int kVectors>
void multiply_panel(const SmallTileProduct& product) {
  constexpr auto kSizes = count_to<small_tile_group(kVectors, kRegisters)>();
  product.slots_across* product.slots_down > 1 ? multiply_groups<kVectors, true>(product, kSizes)
                                               : multiply_groups<kVectors, false>(product, kSizes);
}

void multiply_tiles(const SmallTileProduct& product) {
  product.columns > kLanes ? multiply_panel<2>(product) : multiply_panel<1>(product);
}

}  // namespace

SmallTileRoutines small_tile_routines() { return {kRegisters, fill_slots, multiply_tiles}; }

}  // namespace cnnkit::cpu::CNNKIT_SET
