// Ops that treat each channel of an image alone: pooling and depthwise convolution.
#include "backend/cpu/simd/activation.h"

namespace cnnkit::cpu::CNNKIT_SET {
namespace {

/// One vector of channels at one position.
struct Cell {
  int64_t position;
  int64_t channel;
  float* window;
  int64_t result;  ///< its offset in arrays shaped like the result
  int64_t lanes;
};

template <class Visit>
CNNKIT_SHARED void for_each_cell(const Windows& windows, Visit visit) {
  const int64_t channels = windows.channels;
  for (int64_t position = 0; position < windows.positions; ++position) {
    float* window = windows.image + windows.position_offsets[position];
    const int64_t result = position * channels;
    int64_t at = 0;
    for (; at + kLanes <= channels; at += kLanes)
      visit(Cell{position, at, window + at, result + at, kLanes});
    if (at < channels) visit(Cell{position, at, window + at, result + at, channels - at});
  }
}

/// kTaps is 0 when the count is known only at run time. Four, as in a 2x2 pool, is worth unrolling.
template <int kTaps>
void max_pool_with(const Windows windows, float* index) {
  const int64_t taps = kTaps > 0 ? kTaps : windows.taps;
  for_each_cell(windows, [&](const Cell& cell) CNNKIT_INLINE_LAMBDA {
    Vector largest = load(cell.window + windows.tap_offsets[0]);
    Vector winner = {};
    Vector number = {};
    for (int64_t tap = 1; tap < taps; ++tap) {
      const Vector value = load(cell.window + windows.tap_offsets[tap]);
      number += 1.0F;
      winner = value > largest ? number : winner;
      largest = value == value ? (value > largest ? value : largest) : value;
    }
    store_first(windows.result + cell.result, largest, cell.lanes);
    if (index != nullptr) store_first(index + cell.result, winner, cell.lanes);
  });
}

void max_pool(const Windows& windows, float* index) {
  (windows.taps == 4 ? max_pool_with<4> : max_pool_with<0>)(windows, index);
}

template <int kTaps>
void signed_max_pool_with(const Windows windows, const float* signs, float* index) {
  const int64_t taps = kTaps > 0 ? kTaps : windows.taps;
  for_each_cell(windows, [&](const Cell& cell) CNNKIT_INLINE_LAMBDA {
    const Vector sign = load(signs + cell.channel);
    Vector largest = splat(-Math::kInfinity);
    Vector chosen = {};
    Vector winner = {};
    Vector number = {};
    for (int64_t tap = 0; tap < taps; ++tap, number += 1.0F) {
      const Vector value = load(cell.window + windows.tap_offsets[tap]);
      const Vector key = value * sign;
      chosen = key > largest ? value : chosen;
      winner = key > largest ? number : winner;
      largest = key > largest ? key : largest;
    }
    store_first(windows.result + cell.result, chosen, cell.lanes);
    store_first(index + cell.result, winner, cell.lanes);
  });
}

void signed_max_pool(const Windows& windows, const float* signs, float* index) {
  (windows.taps == 4 ? signed_max_pool_with<4> : signed_max_pool_with<0>)(windows, signs, index);
}

CNNKIT_SHARED void write(float* target, Vector value, int64_t lanes, bool adds) {
  store_first(target, adds ? value + load(target) : value, lanes);
}

template <int kTaps>
void max_pool_gradient_with(const Windows windows, const float* index, float first_tap, bool adds) {
  const int64_t taps = kTaps > 0 ? kTaps : windows.taps;
  for_each_cell(windows, [&](const Cell& cell) CNNKIT_INLINE_LAMBDA {
    const Vector gradient = load(windows.result + cell.result);
    const Vector winner = load(index + cell.result);
    Vector number = splat(first_tap);
    for (int64_t tap = 0; tap < taps; ++tap, number += 1.0F) {
      write(cell.window + windows.tap_offsets[tap], winner == number ? gradient : Vector{},
            cell.lanes, adds);
    }
  });
}

void max_pool_gradient(const Windows& windows, const float* index, int64_t first_tap, bool adds) {
  (windows.taps == 4
       ? max_pool_gradient_with<4>
       : max_pool_gradient_with<0>)(windows, index, static_cast<float>(first_tap), adds);
}

void average_pool(const Windows& windows, const float* scales) {
  for_each_cell(windows, [&](const Cell& cell) CNNKIT_INLINE_LAMBDA {
    Vector sum = {};
    for (int64_t tap = 0; tap < windows.taps; ++tap)
      sum += load(cell.window + windows.tap_offsets[tap]);
    store_first(windows.result + cell.result, sum * scales[cell.position], cell.lanes);
  });
}

void average_pool_gradient(const Windows& windows, const float* scales, bool adds) {
  for_each_cell(windows, [&](const Cell& cell) CNNKIT_INLINE_LAMBDA {
    const Vector share = load(windows.result + cell.result) * scales[cell.position];
    for (int64_t tap = 0; tap < windows.taps; ++tap) {
      write(cell.window + windows.tap_offsets[tap], share, cell.lanes, adds);
    }
  });
}

/// Several positions at once share each load of the kernel.
template <int kPositions>
CNNKIT_SHARED void depthwise_at(const Windows& windows, int64_t first, const float* kernel,
                                const float* bias, Bounds bounds) {
  const int64_t channels = windows.channels;
  const float* starts[kPositions];
  CNNKIT_UNROLL
  for (int p = 0; p < kPositions; ++p)
    starts[p] = windows.image + windows.position_offsets[first + p];
  for (int64_t at = 0; at < channels; at += kLanes) {
    Vector sums[kPositions];
    CNNKIT_UNROLL
    for (int p = 0; p < kPositions; ++p) sums[p] = bias != nullptr ? load(bias + at) : Vector{};
    for (int64_t tap = 0; tap < windows.taps; ++tap) {
      const Vector weight = load(kernel + tap * channels + at);
      const int64_t offset = windows.tap_offsets[tap] + at;
      CNNKIT_UNROLL
      for (int p = 0; p < kPositions; ++p) sums[p] += weight * load(starts[p] + offset);
    }
    CNNKIT_UNROLL
    for (int p = 0; p < kPositions; ++p) {
      store_first(windows.result + (first + p) * channels + at, bounds(sums[p]), channels - at);
    }
  }
}

void depthwise(const Windows& windows, const float* kernel, const float* bias,
               Activation activation) {
  const Bounds bounds(activation);
  constexpr int kTogether = 7;
  int64_t first = 0;
  for (; first + kTogether <= windows.positions; first += kTogether) {
    depthwise_at<kTogether>(windows, first, kernel, bias, bounds);
  }
  for (; first < windows.positions; ++first) depthwise_at<1>(windows, first, kernel, bias, bounds);
  if (needs_own_pass(activation))
    activate_rows(activation, windows.result, {windows.channels}, {0, windows.positions},
                  windows.channels);
}

}  // namespace

void add_windows(Routines& routines) {
  routines.max_pool = max_pool;
  routines.signed_max_pool = signed_max_pool;
  routines.max_pool_gradient = max_pool_gradient;
  routines.average_pool = average_pool;
  routines.average_pool_gradient = average_pool_gradient;
  routines.depthwise = depthwise;
}

}  // namespace cnnkit::cpu::CNNKIT_SET
