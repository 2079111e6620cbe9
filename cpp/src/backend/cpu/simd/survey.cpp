// Finds the outputs of a Winograd strip whose tile is far larger than their window.
#include "backend/cpu/simd/vector.h"
#include "base/memory.h"

namespace cnnkit::cpu::CNNKIT_SET {
namespace {

/// The energies of magnitudes between these neither vanish nor overflow in a variance. Any other
/// pixel counts as infinite, which also keeps the transforms far from overflow.
constexpr float kLeastMagnitude = 0x1p-50F;
constexpr float kMostMagnitude = 0x1p40F;

// Magnitudes are compared as integers, among which NaN is the largest.
CNNKIT_SHARED Ints greater_of(Ints a, Ints b) { return a > b ? a : b; }
CNNKIT_SHARED Ints lesser_of(Ints a, Ints b) { return a < b ? a : b; }
CNNKIT_SHARED Ints as_ints(Vector x) { return reinterpret_cast<Ints>(x); }
CNNKIT_SHARED Vector as_floats(Ints x) { return reinterpret_cast<Vector>(x); }

/// The largest magnitude of each of kLanes pixels. If there are fewer, the last is repeated.
template <bool kIsShort>
CNNKIT_SHARED Vector peaks_of(const float* pixels, int64_t count, int64_t channels) {
  Ints peaks[kLanes] = {};
  for (int64_t at = 0; at < channels; at += kLanes) {
    const Ints mask = (lane_numbers() < static_cast<int32_t>(channels - at)) & INT32_MAX;
    const float* pixel = pixels + at;
    CNNKIT_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      peaks[i] = greater_of(peaks[i], load<Ints>(pixel) & mask);
      pixel = opaque(!kIsShort || i + 1 < count ? pixel + channels : pixel);
    }
  }
  // A transposition that halves the vectors in each round.
  CNNKIT_UNROLL
  for (int round = 1; round <= __builtin_ctz(kLanes); ++round) {
    CNNKIT_UNROLL
    for (int i = 0; i < kLanes >> round; ++i) {
      const Vector a = as_floats(peaks[i]);
      const Vector b = as_floats(peaks[i + (kLanes >> round)]);
      peaks[i] = greater_of(as_ints(interleave<0>(a, b, count_to<kLanes>())),
                            as_ints(interleave<1>(a, b, count_to<kLanes>())));
    }
  }
  return as_floats(peaks[0]);
}

/// Lists the peak of each pixel inside the image, and returns their count.
int64_t measure_peaks(const StripSurvey& survey, float* peaks) {
  const auto& [depth, height, width] = survey.axes;
  const int64_t channels = survey.channels;
  const int64_t columns = width.lines.size();
  const Range shared{survey.shared_rows.begin * columns, survey.shared_rows.end * columns};
  int64_t count = 0;
  const int64_t rows = height.lines.size();
  const int64_t together = columns * channels == height.image_stride ? rows : 1;
  for (int64_t plane = 0; plane < depth.lines.size(); ++plane) {
    const float* known = survey.last_peaks + plane * shared.end + shared.begin;
    for (int64_t at = 0; at < shared.size(); at += kLanes)
      store(peaks + count + at, load(known + at));
    count += shared.size();
    for (int64_t row = survey.shared_rows.size(); row < rows; row += together) {
      const float* pixels = survey.image + plane * depth.image_stride + row * height.image_stride;
      const int64_t run = smaller(together, rows - row) * columns;
      int64_t at = 0;
      for (; at + kLanes <= run; at += kLanes)
        store(peaks + count + at, peaks_of<false>(pixels + at * channels, kLanes, channels));
      if (at < run)
        store(peaks + count + at, peaks_of<true>(pixels + at * channels, run - at, channels));
      count += run;
    }
  }
  return count;
}

struct Extremes {
  /// Each lane has that of some of the pixels.
  Vector least;
  float most;
};

CNNKIT_SHARED Extremes extremes_of(const float* peaks, int64_t count) {
  Ints least = Ints{} + INT32_MAX;
  Ints most = {};
  for (int64_t at = 0; at < count; at += kLanes) {
    const Ints some = as_ints(keep_first(load(peaks + at), count - at, peaks[0]));
    least = lesser_of(least, some);
    most = greater_of(most, some);
  }
  const auto greater = [](Vector a, Vector b) CNNKIT_INLINE_LAMBDA {
    return as_floats(greater_of(as_ints(a), as_ints(b)));
  };
  return {as_floats(least), fold_lanes(as_floats(most), greater)};
}

/// How many times larger than usual the errors may be, to judge by the first pixel whose peak
/// reaches `floor`. Where channels are alike, as in a mask, a filter that leans to one sign adds
/// their roundings up instead of letting them cancel. The curve lies above the errors measured with
/// filters of a single sign. Those always get its highest value, since one pixel can mislead.
float margin_for_like_channels(const StripSurvey& survey, const float* peaks, float floor) {
  const auto margin = [](int64_t channels, float likeness) CNNKIT_INLINE_LAMBDA {
    return 1 + static_cast<float>(larger(0, channels - 1)) * likeness * likeness * (1.0F / 3);
  };
  if (survey.has_filter_of_one_sign) return margin(survey.channels, 1);
  const auto& [depth, height, width] = survey.axes;
  const auto reaching = [&](uint32_t first) CNNKIT_INLINE_LAMBDA {
    return lane_bits(load<Ints>(peaks + first) >= as_ints(splat(floor)));
  };
  uint32_t number = 0;
  while (reaching(number) == 0) number += kLanes;
  number += __builtin_ctz(reaching(number));
  const auto columns = static_cast<uint32_t>(width.lines.size());
  const auto rows = static_cast<uint32_t>(height.lines.size());
  const float* pixel = survey.image;
  if (number > 0) {
    pixel += number / columns / rows * depth.image_stride +
             number / columns % rows * height.image_stride + number % columns * survey.channels;
  }
  Vector sums = {};
  int nonzero = 0;
  for (int64_t at = 0; at < survey.channels; at += kLanes) {
    const Vector values = keep_first(load(pixel + at), survey.channels - at);
    sums += values;
    nonzero += __builtin_popcount(lane_bits(values != 0));
  }
  const float sum = fold_lanes(sums, [](Vector a, Vector b) CNNKIT_INLINE_LAMBDA { return a + b; });
  const float mean = sum / (peaks[number] * static_cast<float>(nonzero));
  return margin(nonzero, mean * mean < 1 ? mean * mean : 1);
}

bool has_column_of_one_sign(const float* matrix, int64_t rows, int64_t columns, int64_t stride) {
  constexpr int64_t kMostRows = 64;
  constexpr int64_t kRowsBetweenLooks = 12;
  const int64_t step = ceil_div(rows, kMostRows);
  for (int64_t at = 0; at < columns; at += kLanes) {
    const uint32_t present = lane_bits(lane_numbers() < static_cast<int32_t>(columns - at));
    Vector least = {};
    Vector most = {};
    for (int64_t row = 0; row < rows && (~lane_bits((least < 0) & (most > 0)) & present) != 0;) {
      for (int64_t i = 0; i < kRowsBetweenLooks && row < rows; ++i, row += step) {
        const Vector weights = load(matrix + row * stride + at);
        least = weights < least ? weights : least;
        most = weights > most ? weights : most;
      }
    }
    if ((lane_bits((least < 0) ^ (most > 0)) & present) != 0) return true;
  }
  return false;
}

/// Lays the peaks out as a map of energies, with zeros for the padding.
void map_energies(const StripSurvey& survey, const float* peaks, float* energies) {
  const auto& [depth, height, width] = survey.axes;
  for (int64_t at = 0; at < survey.map_floats; at += kLanes) store(energies + at, Vector{});
  for (int64_t plane = depth.lines.begin; plane < depth.lines.end; ++plane) {
    for (int64_t row = height.lines.begin; row < height.lines.end; ++row) {
      float* line = energies + (plane * height.points + row) * survey.map_line + width.lines.begin;
      for (int64_t at = 0; at < width.lines.size(); at += kLanes) {
        const Vector peak = keep_first(load(peaks + at), width.lines.size() - at);
        const Ints is_plain =
            ((peak >= kLeastMagnitude) & (peak <= kMostMagnitude)) | (as_ints(peak) == 0);
        store(line + at, is_plain ? peak * peak : splat(__builtin_inff()));
      }
      peaks += width.lines.size();
    }
  }
}

/// Two maps that turn, an axis at a time, from energies into the variance of each output's error
/// and the largest energy in its window.
struct Maps {
  float* variances;
  float* windows;

  CNNKIT_SHARED Maps operator+(int64_t offset) const {
    return {variances + offset, windows + offset};
  }
};

/// Along the depth or the height, whose lines are `floats` long. The sums of all kOutputs grow side
/// by side, since each alone would wait for its last term.
template <int kOutputs>
void reduce_lines(const StripSurvey::Axis& axis, int64_t floats, Maps from, Maps to) {
  for (int64_t at = 0; at < floats; at += kLanes) {
    Vector variances[kOutputs] = {};
    Ints windows[kOutputs] = {};
    for (int64_t line = 0; line < axis.points; ++line) {
      const Vector source = load(from.variances + line * floats + at);
      CNNKIT_UNROLL
      for (int i = 0; i < kOutputs; ++i) variances[i] += axis.transforms->spread[i][line] * source;
    }
    for (int64_t tap = axis.taps.begin; tap < axis.taps.end; ++tap) {
      CNNKIT_UNROLL
      for (int i = 0; i < kOutputs; ++i)
        windows[i] = greater_of(windows[i], load<Ints>(from.windows + (i + tap) * floats + at));
    }
    CNNKIT_UNROLL
    for (int i = 0; i < kOutputs; ++i) {
      store(to.variances + i * floats + at, variances[i]);
      store(to.windows + i * floats + at, as_floats(windows[i]));
    }
  }
}

/// Along the width, for the kRows lines of outputs in one plane. Returns the end of the suspects.
template <int kRows>
Suspect* judge_lines(const StripSurvey& survey, float allowance, Maps lines, int16_t plane,
                     Suspect* suspects) {
  const StripSurvey::Axis& width = survey.axes[2];
  const int64_t floats = survey.map_line;
  for (int64_t at = 0; at < width.positions; at += kLanes) {
    Vector variances[kRows] = {};
    Ints windows[kRows] = {};
    const float* spread = survey.spread_across + at;
    for (int64_t away = 1 - width.outputs; away < width.points; ++away, spread += floats) {
      CNNKIT_UNROLL
      for (int i = 0; i < kRows; ++i)
        variances[i] += load(spread) * load(lines.variances + i * floats + at + away);
    }
    for (int64_t tap = width.taps.begin; tap < width.taps.end; ++tap) {
      CNNKIT_UNROLL
      for (int i = 0; i < kRows; ++i)
        windows[i] = greater_of(windows[i], load<Ints>(lines.windows + i * floats + at + tap));
    }
    const uint32_t present = lane_bits(lane_numbers() < static_cast<int32_t>(width.positions - at));
    CNNKIT_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const uint32_t sound = lane_bits((variances[row] <= as_floats(windows[row]) * allowance) &
                                       (variances[row] < __builtin_inff()));
      for (uint32_t left = present & ~sound; left != 0; left &= left - 1) {
        const int lane = __builtin_ctz(left);
        *suspects++ = {{plane, static_cast<int16_t>(row), static_cast<int16_t>(at + lane)},
                       (lane_bits(windows[row] == 0) >> lane & 1U) != 0};
      }
    }
  }
  return suspects;
}

/// The two above for 1 to 7 lines, the most outputs of a tile.
template <int... kIndex>
struct Passes {
  static constexpr decltype(&reduce_lines<1>) kReduce[] = {reduce_lines<kIndex + 1>...};
  static constexpr decltype(&judge_lines<1>) kJudge[] = {judge_lines<kIndex + 1>...};
};
using AllPasses = Passes<0, 1, 2, 3, 4, 5, 6>;
static_assert(sizeof(AllPasses::kJudge) / sizeof(AllPasses::kJudge[0]) == kMaxTilePoints - 1,
              "a tile may have one output fewer than it has points");

int64_t find_suspects(const StripSurvey& survey) {
  const auto map = [&](int64_t number) CNNKIT_INLINE_LAMBDA {
    return survey.maps + kLineFloats + number * survey.map_stride;
  };
  float* peaks = survey.peaks;
  const auto [least, most] = extremes_of(peaks, measure_peaks(survey, peaks));
  if (most == 0) return 0;
  // Like channels are a trait of a whole tensor, so the first pixel tells, unless it is a stray.
  const float of_first =
      margin_for_like_channels(survey, peaks, kLeastMagnitude < most ? kLeastMagnitude : most);
  if (most >= kLeastMagnitude && most <= kMostMagnitude &&
      lane_bits(least * survey.safe_contrast < most * of_first) == 0) {
    return 0;
  }
  const float of_largest = margin_for_like_channels(survey, peaks, most);
  const float margin = of_largest > of_first ? of_largest : of_first;
  const float allowance = survey.allowance / (margin * margin);
  map_energies(survey, peaks, map(0));

  const auto& [depth, height, width] = survey.axes;
  const int64_t plane_floats = height.points * survey.map_line;
  Maps planes{map(0), map(0)};
  if (depth.points > 1) {
    AllPasses::kReduce[depth.positions - 1](depth, plane_floats, planes, {map(1), map(2)});
    planes = {map(1), map(2)};
  }
  // Sums along the width reach past both ends of the lines, where they must find numbers.
  const Maps lines{map(3), map(4)};
  for (int64_t at = 0; at < kLineFloats; at += kLanes) {
    store(lines.variances - kLineFloats + at, Vector{});
    store(lines.variances + height.positions * survey.map_line + at, Vector{});
  }
  Suspect* end = survey.suspects;
  for (int64_t plane = 0; plane < depth.positions; ++plane) {
    AllPasses::kReduce[height.positions - 1](height, survey.map_line, planes + plane * plane_floats,
                                             lines);
    end = AllPasses::kJudge[height.positions - 1](survey, allowance, lines,
                                                  static_cast<int16_t>(plane), end);
  }
  return end - survey.suspects;
}

}  // namespace

void add_survey(Routines& routines) {
  routines.find_suspects = find_suspects;
  routines.has_column_of_one_sign = has_column_of_one_sign;
}

}  // namespace cnnkit::cpu::CNNKIT_SET
