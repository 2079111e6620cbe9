// The transforms of small_tiles.cpp for the filter's gradient, which sums over tiles. So here a
// pair holds one point of two tiles.
#include "backend/cpu/simd/vector.h"
#include "backend/cpu/small_tile_routines.h"

namespace cnnkit::cpu::CNNKIT_SET {
namespace {

/// The points of four pixels, or of the gradients of two results, in the order of kSlotRowOrder.
template <int kSize>
CNNKIT_SHARED void transform(const Vector (&d)[kSize], Vector (&points)[4]) {
  if constexpr (kSize == 4) {
    points[0] = d[1] + d[2];
    points[1] = d[2] - d[1];
    points[2] = d[3] - d[1];
    points[3] = d[0] - d[2];
  } else {
    points[0] = d[0] + d[1];
    points[1] = d[0] - d[1];
    points[2] = d[1];
    points[3] = d[0];
  }
}

/// Each vector holds two points.
struct RoundedTile {
  Vector points[8] = {};
};

template <int kSize>
CNNKIT_SHARED RoundedTile round_tile(const float* source, const int64_t* lines,
                                     const int64_t* pixels) {
  static constexpr float kZeros[kLanes] = {};
  Vector columns[kSize][4];
  CNNKIT_UNROLL
  for (int x = 0; x < kSize; ++x) {
    Vector column[kSize];
    CNNKIT_UNROLL
    for (int y = 0; y < kSize; ++y) {
      const int64_t at = lines[y] + pixels[x];
      column[y] = load(opaque(at >= 0 ? source + at : kZeros));
    }
    transform(column, columns[x]);
  }
  RoundedTile tile;
  CNNKIT_UNROLL
  for (int row = 0; row < 4; ++row) {
    Vector line[kSize];
    CNNKIT_UNROLL
    for (int x = 0; x < kSize; ++x) line[x] = columns[x][row];
    Vector points[4];
    transform(line, points);
    tile.points[2 * row] = round_in_sequence(points[0], points[1]);
    tile.points[2 * row + 1] = round_in_sequence(points[3], points[2]);
  }
  return tile;
}

template <int kSize>
void pair_tiles_of(const TilePairing pairing) {
  struct Place {
    const int64_t* lines;
    const int64_t* pixels;
  } next{pairing.lines + pairing.first / pairing.across * kSize,
         pairing.pixels + pairing.first % pairing.across * kSize};
  const auto take = [&]() CNNKIT_INLINE_LAMBDA {
    const Place place = next;
    next.pixels += kSize;
    if (next.pixels == pairing.pixels + pairing.across * kSize)
      next = {next.lines + kSize, pairing.pixels};
    return place;
  };
  float* pair = pairing.target;
  for (int64_t left = pairing.count; left > 0; left -= 2, pair += pairing.pair_stride) {
    const Place even = take();
    const Place odd = take();
    for (int64_t channel = 0; channel < pairing.channels; channel += kLanes) {
      const float* source = pairing.source + channel;
      const RoundedTile first = round_tile<kSize>(source, even.lines, even.pixels);
      const RoundedTile second =
          left > 1 ? round_tile<kSize>(source, odd.lines, odd.pixels) : RoundedTile{};
      float* target = pair + channel;
      CNNKIT_UNROLL
      for (int i = 0; i < 8; ++i, target = opaque(target + 2 * pairing.point_stride)) {
        store(target, pair_up<0>(first.points[i], second.points[i]));
        store(target + pairing.point_stride, pair_up<1>(first.points[i], second.points[i]));
      }
    }
  }
}

}  // namespace

void pair_tiles(const TilePairing& pairing) {
  pairing.size == 4 ? pair_tiles_of<4>(pairing) : pair_tiles_of<2>(pairing);
}

}  // namespace cnnkit::cpu::CNNKIT_SET
