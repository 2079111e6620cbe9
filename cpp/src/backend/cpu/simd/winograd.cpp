// One axis of the Winograd transforms, with matrices derived at compile time.
//
// With points p, a filter g and an image d, the outputs are A'((G g) * (B d)), where A and G
// evaluate polynomials at the points and B interpolates. All three have one row for each point.
#include "backend/cpu/simd/vector.h"

namespace cnnkit::cpu::CNNKIT_SET {
namespace {

/// The last row of a matrix stands for infinity. After zero, points come in pairs of +p and -p,
/// whose rows differ only in the sign of their odd columns.
constexpr double kPoints[] = {0, 1, -1, 2, -2, 0.5, -0.5};

enum class Role : uint8_t { kImage, kFilter, kOutput };

struct Matrix {
  float at[kMaxTilePoints][kMaxTilePoints] = {};
};

constexpr Matrix derive(Role role, int points, int lines) {
  Matrix matrix;
  const int finite = points - 1;
  for (int row = 0; row < points; ++row) {
    // The polynomial whose roots are the other finite points, and its value at this one.
    double coefficients[kMaxTilePoints + 1] = {1};
    double value = 1;
    for (int other = 0; other < finite; ++other) {
      if (other == row) continue;
      for (int i = kMaxTilePoints; i >= 0; --i) {
        coefficients[i] = (i > 0 ? coefficients[i - 1] : 0) - kPoints[other] * coefficients[i];
      }
      if (row < finite) value *= kPoints[row] - kPoints[other];
    }
    double power = role == Role::kFilter ? 1 / value : 1;
    for (int line = 0; line < lines; ++line) {
      const double evaluated = row < finite ? power : (line == lines - 1 ? 1 : 0);
      matrix.at[row][line] =
          static_cast<float>(role == Role::kImage ? coefficients[line] : evaluated);
      if (row < finite) power *= kPoints[row];
    }
  }
  return matrix;
}

/// Each point rounds on its own, in proportion to its product, so the variances add. The filter is
/// taken to have a norm of 1, spread evenly over its taps.
constexpr Matrix derive_spread(int outputs, int taps) {
  const int points = outputs + taps - 1;
  const Matrix image = derive(Role::kImage, points, points);
  const Matrix filter = derive(Role::kFilter, points, taps);
  const Matrix result = derive(Role::kOutput, points, outputs);
  Matrix spread;
  for (int point = 0; point < points; ++point) {
    float gain = 0;
    for (const float factor : filter.at[point]) gain += factor * factor / static_cast<float>(taps);
    for (int output = 0; output < outputs; ++output) {
      for (int line = 0; line < points; ++line) {
        const float path = result.at[point][output] * image.at[point][line];
        spread.at[output][line] += gain * path * path;
      }
    }
  }
  return spread;
}

/// Returns the cursor and moves it on. One moving pointer needs two registers, where the compiler
/// would keep an offset for each line and point, and spill most of them.
template <class T>
CNNKIT_SHARED T* step(T*& cursor, int64_t stride) {
  T* current = opaque(cursor);
  cursor = current + stride;
  return current;
}

template <Role kRole, int kPointCount, int kLineCount>
struct Transform {
  static constexpr Matrix kMatrix = derive(kRole, kPointCount, kLineCount);

  /// An unpaired point enters the other rows of the image and the filter, and spoils their
  /// symmetry.
  CNNKIT_SHARED static constexpr bool starts_pair(int point) {
    return point % 2 == 1 && point + 2 < kPointCount &&
           (kRole == Role::kOutput || kPointCount % 2 == 0);
  }

  /// Once unrolled, the compiler drops the zeros, the ones, and the -0 that sums start from.
  CNNKIT_SHARED static Vector add_term(Vector sum, int point, int line, Vector x) {
    return kMatrix.at[point][line] == 0 ? sum : sum + kMatrix.at[point][line] * x;
  }

  CNNKIT_SHARED static void evaluate(const Vector* lines, float* points, int64_t stride) {
    CNNKIT_UNROLL
    for (int point = 0; point < kPointCount; ++point) {
      if (starts_pair(point - 1)) continue;
      Vector parts[2] = {splat(-0.0F), splat(-0.0F)};
      CNNKIT_UNROLL
      for (int line = 0; line < kLineCount; ++line) {
        parts[line % 2] = add_term(parts[line % 2], point, line, lines[line]);
      }
      store(step(points, stride), parts[0] + parts[1]);
      if (starts_pair(point)) store(step(points, stride), parts[0] - parts[1]);
    }
  }

  CNNKIT_SHARED static void combine(const float* points, int64_t stride, Vector* lines) {
    CNNKIT_UNROLL
    for (int line = 0; line < kLineCount; ++line) lines[line] = splat(-0.0F);
    CNNKIT_UNROLL
    for (int point = 0; point < kPointCount; ++point) {
      if (starts_pair(point - 1)) continue;
      const Vector first = load(step(points, stride));
      Vector parts[2] = {first, first};
      if (starts_pair(point)) {
        const Vector second = load(step(points, stride));
        parts[0] = first + second;
        parts[1] = first - second;
      }
      CNNKIT_UNROLL
      for (int line = 0; line < kLineCount; ++line) {
        lines[line] = add_term(lines[line], point, line, parts[line % 2]);
      }
    }
  }

  /// A bit for each of a tile's lines that lies in [0, limit).
  CNNKIT_SHARED static uint32_t lines_below(int64_t first, int64_t limit) {
    const auto bits_below = [first](int64_t line) {
      return (1U << larger(0, smaller(line - first, kLineCount))) - 1;
    };
    return bits_below(limit) & ~bits_below(0);
  }

  static constexpr uint32_t kAllLines = (1U << kLineCount) - 1;

  CNNKIT_SHARED static void tile_to_points(const TilePass& pass, const float* lines, float* points,
                                           uint32_t present) {
    for (int64_t layer = 0; layer < pass.layers; ++layer) {
      for (int64_t at = 0; at < pass.width; at += kLanes) {
        Vector values[kLineCount];
        const float* next = lines + at;
        CNNKIT_UNROLL
        for (int line = 0; line < kLineCount; ++line) {
          const float* source = step(next, pass.line_stride);
          values[line] = (present >> line & 1U) ? load(source) : Vector{};
        }
        evaluate(values, points + at, pass.point_stride);
      }
      lines += pass.line_layer_stride;
      points += pass.point_layer_stride;
    }
  }

  static void to_points(const TilePass& shared_pass) {
    const TilePass pass = shared_pass;
    for (int64_t tile = 0; tile < pass.tiles; ++tile) {
      const int64_t first = pass.first + tile * pass.advance;
      const float* lines = pass.lines + first * pass.line_stride;
      float* points = pass.points + tile * pass.tile_stride;
      const uint32_t present = lines_below(first, pass.extent);
      if (present == kAllLines) {
        tile_to_points(pass, lines, points, kAllLines);
      } else {
        tile_to_points(pass, lines, points, present);
      }
    }
  }

  CNNKIT_SHARED static void tile_to_lines(const TilePass& pass, float* lines, const float* points,
                                          uint32_t present, uint32_t filled) {
    const auto write = [&](int64_t at, int64_t lanes) CNNKIT_INLINE_LAMBDA {
      Vector values[kLineCount];
      combine(points + at, pass.point_stride, values);
      float* next = lines + at;
      CNNKIT_UNROLL
      for (int line = 0; line < kLineCount; ++line) {
        float* target = step(next, pass.line_stride);
        if (kRole == Role::kImage && (filled >> line & 1U)) values[line] += load(target);
        if (kRole == Role::kOutput && pass.relu) values[line] = rectify(values[line]);
        if (present >> line & 1U) store_first(target, values[line], lanes);
      }
    };
    for (int64_t layer = 0; layer < pass.layers; ++layer) {
      int64_t at = 0;
      for (; at + kLanes <= pass.width; at += kLanes) write(at, kLanes);
      if (at < pass.width) write(at, pass.width - at);
      lines += pass.line_layer_stride;
      points += pass.point_layer_stride;
    }
  }

  static void to_lines(const TilePass& shared_pass) {
    const TilePass pass = shared_pass;
    int64_t filled = pass.filled;
    for (int64_t tile = 0; tile < pass.tiles; ++tile) {
      const int64_t first = pass.first + tile * pass.advance;
      float* lines = pass.lines + first * pass.line_stride;
      const float* points = pass.points + tile * pass.tile_stride;
      const uint32_t present = lines_below(first, pass.extent);
      const uint32_t added = present & lines_below(first, filled);
      if (present == kAllLines) {
        tile_to_lines(pass, lines, points, kAllLines, added);
      } else {
        tile_to_lines(pass, lines, points, present, added);
      }
      filled = larger(filled, first + kLineCount);
    }
  }
};

template <Role kRole, int kPointCount, int kLineCount>
TileTransform transform_for() {
  using Chosen = Transform<kRole, kPointCount, kLineCount>;
  return {Chosen::to_points, Chosen::to_lines};
}

template <int kOutputs, int kTaps, int kPointCount = kOutputs + kTaps - 1>
TileTransforms transforms_for() {
  TileTransforms transforms{transform_for<Role::kImage, kPointCount, kPointCount>(),
                            transform_for<Role::kFilter, kPointCount, kTaps>(),
                            transform_for<Role::kOutput, kPointCount, kOutputs>()};
  constexpr Matrix kSpread = derive_spread(kOutputs, kTaps);
  __builtin_memcpy(transforms.spread, kSpread.at, sizeof(kSpread.at));
  return transforms;
}

template <int... kShape>
void add_shapes(Routines& routines, Indices<kShape...> /*shapes*/) {
  ((routines.winograd[kShape] =
        transforms_for<kTileShapes[kShape].outputs, kTileShapes[kShape].taps>()),
   ...);
}

}  // namespace

void add_winograd(Routines& routines) { add_shapes(routines, count_to<kTileShapeCount>()); }

}  // namespace cnnkit::cpu::CNNKIT_SET
