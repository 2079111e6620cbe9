// Sums, maxima and moments along an axis.
#include "backend/cpu/simd/math.h"

namespace cnnkit::cpu::CNNKIT_SET {
namespace {

template <Function kFunction>
CNNKIT_SHARED Vector combine(Vector a, Vector b) {
  return compute<Math, kFunction>(a, b, b);
}

/// Combines term(0), term(1), ... in four chains, which hides latency and loses fewer digits.
template <Function kFunction, class Term>
CNNKIT_SHARED Vector combine_block(int64_t count, float identity, Term term) {
  Vector chains[4] = {splat(identity), splat(identity), splat(identity), splat(identity)};
  int64_t i = 0;
  if (count >= 4) {
    for (; i + 4 <= count; i += 4) {
      CNNKIT_UNROLL
      for (int c = 0; c < 4; ++c) chains[c] = combine<kFunction>(chains[c], term(i + c));
    }
    chains[0] = combine<kFunction>(combine<kFunction>(chains[0], chains[1]),
                                   combine<kFunction>(chains[2], chains[3]));
  }
  for (; i < count; ++i) chains[0] = combine<kFunction>(chains[0], term(i));
  return chains[0];
}

/// In blocks, since a sum that has grown large rounds away more of each small term.
template <Function kFunction, class Term>
CNNKIT_SHARED Vector combine_terms(int64_t count, float identity, Term term) {
  constexpr int64_t kBlock = 1024;
  if (count <= kBlock) return combine_block<kFunction>(count, identity, term);
  return combine_block<kFunction>(ceil_div(count, kBlock), identity, [&](int64_t block) {
    const int64_t first = block * kBlock;
    return combine_block<kFunction>(smaller(kBlock, count - first), identity,
                                    [&](int64_t i) { return term(first + i); });
  });
}

template <Function kFunction>
CNNKIT_SHARED float reduce_line(const float* x, int64_t length, float identity) {
  const int64_t whole = (length - 1) / kLanes;
  Vector lanes = keep_first(load(x + whole * kLanes), length - whole * kLanes, identity);
  if (whole > 0) {
    const auto term = [x](int64_t i) { return load(x + i * kLanes); };
    lanes = combine<kFunction>(lanes, combine_terms<kFunction>(whole, identity, term));
  }
  return fold_lanes(lanes, [](Vector a, Vector b) { return combine<kFunction>(a, b); });
}

/// Lines as short as a pixel's channels, several to a vector.
template <Function kFunction>
void reduce_short_lines(const float* x, int64_t lines, int32_t length, float* result) {
  const int64_t together = kLanes / length;
  const Ints starts = lane_numbers() * length;
  for (int64_t line = 0; line < lines; line += together) {
    const Vector values = load(x + line * length);
    Vector found = permute(values, starts);
    for (int32_t i = 1; i < length; ++i)
      found = combine<kFunction>(found, permute(values, starts + i));
    store_first(result + line, found, lines - line);
  }
}

template <Function kFunction>
void reduce_with(const Reduction& shape, const float* x, float* result, float identity) {
  const int64_t inner = shape.inner;
  if (inner == 1 && 2 * shape.length <= kLanes)
    return reduce_short_lines<kFunction>(x, shape.outer, static_cast<int32_t>(shape.length),
                                         result);
  for (int64_t row = 0; row < shape.outer; ++row, x += shape.length * inner, result += inner) {
    if (inner == 1) {
      *result = reduce_line<kFunction>(x, shape.length, identity);
      continue;
    }
    for (int64_t at = 0; at < inner; at += kLanes) {
      const auto term = [=](int64_t i) { return load(x + i * inner + at); };
      store_first(result + at, combine_terms<kFunction>(shape.length, identity, term), inner - at);
    }
  }
}

/// Free of branches, which random data would mispredict.
void argmax(const Reduction& shape, const float* x, float* result) {
  for (int64_t row = 0; row < shape.outer; ++row, x += shape.length) {
    const float largest = reduce_line<Function::kMaximum>(x, shape.length, -Math::kInfinity);
    Vector first = splat(Math::kInfinity);
    for (int64_t at = (shape.length - 1) / kLanes * kLanes; at >= 0; at -= kLanes) {
      const Vector values = keep_first(load(x + at), shape.length - at, -Math::kInfinity);
      const Vector index =
          __builtin_convertvector(lane_numbers() + static_cast<int32_t>(at), Vector);
      first = values == largest ? index : (values != values ? index : first);
    }
    const auto place =
        static_cast<int32_t>(fold_lanes(first, [](Vector a, Vector b) { return a < b ? a : b; }));
    __builtin_memcpy(result + row, &place, sizeof(place));
  }
}

void reduce(const Reduction& shape, const float* x, float* result) {
  switch (shape.reducer) {
    case Reducer::kSum:
      return reduce_with<Function::kAdd>(shape, x, result, 0.0F);
    case Reducer::kMax:
      return reduce_with<Function::kMaximum>(shape, x, result, -Math::kInfinity);
    case Reducer::kProduct:
      return reduce_with<Function::kMultiply>(shape, x, result, 1.0F);
    case Reducer::kArgmax:
      return argmax(shape, x, result);
  }
}

/// Each block of rows is summed in float32 about its first row, and only then widened. So a mean
/// that is far larger than the spread costs the variance no digits.
template <bool kNarrows>
void add_moments_of(const float* x, int64_t rows, int64_t columns, double* sums, uint16_t* copy) {
  constexpr int64_t kBlockRows = 128;
  for (int64_t start = 0; rows > 0; rows -= kBlockRows, start += kBlockRows * columns) {
    const int64_t count = smaller(rows, kBlockRows);
    for (int64_t at = 0; at < columns; at += kLanes) {
      const LaneCount lanes(smaller(kLanes, columns - at));
      const auto take_row = [&](int64_t row) CNNKIT_INLINE_LAMBDA {
        const int64_t place = start + row * columns + at;
        if constexpr (!kNarrows) return load(x + place);
        const Vector rounded = round_to_bfloat16(load(x + place));
        lanes.store(copy + place, narrow(rounded));
        return rounded;
      };
      const Vector origin = take_row(0);
      Vector firsts[2] = {};
      Vector seconds[2] = {};
      const auto add_row = [&](int64_t row, int chain) CNNKIT_INLINE_LAMBDA {
        const Vector offset = take_row(row) - origin;
        firsts[chain] += offset;
        seconds[chain] += offset * offset;
      };
      int64_t row = 1;
      for (; row + 1 < count; row += 2) {
        add_row(row, 0);
        add_row(row + 1, 1);
      }
      if (row < count) add_row(row, 0);

      float origins[kLanes], first[kLanes], second[kLanes];
      store(origins, origin);
      store(first, firsts[0] + firsts[1]);
      store(second, seconds[0] + seconds[1]);
      double* __restrict plain = sums + at;
      double* __restrict squares = sums + columns + at;
      for (int64_t lane = 0; lane < smaller(kLanes, columns - at); ++lane) {
        const double sum = first[lane] + static_cast<double>(count) * origins[lane];
        plain[lane] += sum;
        squares[lane] += second[lane] + (sum + first[lane]) * origins[lane];
      }
    }
  }
}

void add_moments(const float* x, int64_t rows, int64_t columns, double* sums, uint16_t* copy) {
  (copy != nullptr ? add_moments_of<kStoresNarrow> : add_moments_of<false>)(x, rows, columns, sums,
                                                                            copy);
}

/// Both arrays are padded to whole cache lines.
template <class Number>
void take_sum(float* total, float* part, int64_t floats) {
  for (int64_t at = 0; at < floats; at += kLanes) {
    store(total + at, reinterpret_cast<Vector>(load<Number>(total + at) + load<Number>(part + at)));
    store(part + at, Vector{});
  }
}

float sum_of_squares(const float* x, int64_t count) {
  const int64_t whole = count / kLanes;
  const Vector rest = keep_first(load(x + whole * kLanes), count - whole * kLanes);
  const Vector lanes = rest * rest + combine_terms<Function::kAdd>(whole, 0.0F, [x](int64_t i) {
                         const Vector values = load(x + i * kLanes);
                         return values * values;
                       });
  return fold_lanes(lanes, [](Vector a, Vector b) { return a + b; });
}

}  // namespace

void add_reductions(Routines& routines) {
  routines.reduce = reduce;
  routines.add_moments = add_moments;
  routines.take_sum[0] = take_sum<Vector>;
  routines.take_sum[1] = take_sum<Doubles>;
  routines.sum_of_squares = sum_of_squares;
}

}  // namespace cnnkit::cpu::CNNKIT_SET
