// Rounds operands into pairs, for the product on vectors or on tiles.
#include "backend/cpu/pair_routines.h"
#include "backend/cpu/simd/vector.h"

namespace cnnkit::cpu::CNNKIT_SET {
namespace {

CNNKIT_SHARED bool exists(const Rounding& rounding, int64_t line) {
  return static_cast<uint64_t>(line) < static_cast<uint64_t>(rounding.limit);
}

/// The elements of a line from `at` on, with zeros past its end.
CNNKIT_SHARED Vector load_part(const Rounding& rounding, int64_t line, int64_t at) {
  if (!exists(rounding, line) || at >= rounding.length) return Vector{};
  return keep_first(load(rounding.source + line + at), rounding.length - at);
}

/// `pairs_at(i, at)` gives a vector of line i of the target.
template <class Pairs>
CNNKIT_SHARED void write_lines(const Rounding& rounding, const Pairs& pairs_at) {
  if (rounding.width <= kLanes) {
    const LaneCount width(rounding.width);
    for (int64_t i = 0; i < rounding.count; ++i)
      width.store(rounding.target + i * rounding.line_stride, pairs_at(i, 0));
    return;
  }
  for (int64_t i = 0; i < rounding.count; ++i) {
    float* target = rounding.target + i * rounding.line_stride;
    for (int64_t at = 0; at < rounding.width; at += kLanes)
      store_first(target + at, pairs_at(i, at), rounding.width - at);
  }
}

template <class Pairs>
CNNKIT_SHARED void write_transposed(const Rounding& rounding, const Pairs& pairs_at) {
  for (int64_t first = 0; first < rounding.count; first += kLanes) {
    const LaneCount lines(smaller(kLanes, rounding.count - first));
    for (int64_t at = 0; at < rounding.width; at += kLanes) {
      Vector square[kLanes];
      CNNKIT_UNROLL
      for (int i = 0; i < kLanes; ++i)
        square[i] = first + i < rounding.count ? pairs_at(first + i, at) : Vector{};
      transpose(square);
      CNNKIT_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        if (at + i < rounding.width)
          lines.store(rounding.target + (at + i) * rounding.pair_stride + first, square[i]);
      }
    }
  }
}

template <class Pairs>
CNNKIT_SHARED void write(const Rounding& rounding, const Pairs& pairs_at) {
  rounding.pair_stride == 1 ? write_lines(rounding, pairs_at)
                            : write_transposed(rounding, pairs_at);
}

// These work on a copy of their argument, which a masked store could otherwise alias.

/// Does the whole vectors that start each line, which need no masks, and returns what is left.
CNNKIT_SHARED Rounding round_whole_vectors(Rounding rounding) {
  const int64_t whole = rounding.pair_stride == 1 ? rounding.length / (2 * kLanes) * kLanes : 0;
  for (int64_t i = 0; i < rounding.count && whole > 0; ++i) {
    const int64_t line = rounding.lines.of(i);
    float* target = rounding.target + i * rounding.line_stride;
    if (!exists(rounding, line)) {
      for (int64_t at = 0; at < whole; at += kLanes) store(target + at, Vector{});
      continue;
    }
    const float* source = rounding.source + line;
    for (int64_t at = 0; at < whole; at += kLanes, source += 2 * kLanes)
      store(target + at, round_in_sequence(load(source), load(source + kLanes)));
  }
  rounding.source += 2 * whole;
  rounding.length -= 2 * whole;
  rounding.target += whole;
  rounding.width -= whole;
  return rounding;
}

void round_along(const Rounding& given) {
  const Rounding rounding = round_whole_vectors(given);
  if (rounding.width == 0) return;
  write(rounding, [&](int64_t i, int64_t at) CNNKIT_INLINE_LAMBDA {
    const int64_t line = rounding.lines.of(i);
    return round_in_sequence(load_part(rounding, line, 2 * at),
                             load_part(rounding, line, 2 * at + kLanes));
  });
}

void round_across(const Rounding& given, Places partners, int64_t distance) {
  const Rounding rounding = given;
  write(rounding, [&](int64_t i, int64_t at) CNNKIT_INLINE_LAMBDA {
    return round_in_pairs(load_part(rounding, rounding.lines.of(i), at),
                          load_part(rounding, partners.of(i) + distance, at));
  });
}

void multiply_vectors(const Product& product, const TileAccess& /*access*/) { multiply(product); }

}  // namespace

PairRoutines make_routines() {
  return {false,        multiply_vectors,      multiply_lines, round_along,
          round_across, small_tile_routines(), pair_tiles};
}

}  // namespace cnnkit::cpu::CNNKIT_SET
