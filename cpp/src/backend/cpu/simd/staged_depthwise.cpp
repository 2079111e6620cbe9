// Depthwise convolution in training. Backward, each load of the upstream gradient serves both the
// input's gradient and the kernel's. Memory is read and written among the products, which hide it.
#include "backend/cpu/simd/normalizer.h"

namespace cnnkit::cpu::CNNKIT_SET {
namespace {

/// The weights of this many taps, and their gradients, stay in registers. More take several passes.
constexpr int kMostTaps = kRegisters == 32 ? 9 : 5;
constexpr int64_t kMostPixels = 64;
constexpr int64_t kFetchesPerPixel = 3;

/// Pixels of one phase in one vector of channels.
struct Run {
  /// What one pass leaves for the next.
  struct Pixel {
    Vector sum, input, centered, trace;
  } kept[kMostPixels];
  const Phase::Pixel* pixels;
  int64_t count;
  int64_t channel;
  const Phase::Tap* taps;
  bool starts;
  bool ends;
  /// Prefetches start here, and are this many floats apart.
  const float* fetched;
  int64_t fetch_step;
};

template <bool kGathers, bool kLearns, Function kActivation, class Element, int kTaps>
void apply_taps(const DepthwiseBand& band, Run& run) {
  constexpr bool kNormalizes = kActivation != Function::kCopy;
  constexpr bool kHasOwnTrace = kActivation == Function::kSilu;
  const int64_t channel = run.channel;
  const bool starts = run.starts, ends = run.ends;
  Vector weights[kTaps] = {};
  Vector gradients[kTaps] = {};
  const float* sources[kTaps];
  CNNKIT_UNROLL
  for (int t = 0; t < kTaps; ++t) {
    if constexpr (kGathers) weights[t] = load(band.kernel + run.taps[t].weight + channel);
    sources[t] = opaque(band.staged + run.taps[t].staged + channel);
  }
  VectorNormalizer<kActivation> normalizer;
  if constexpr (kNormalizes) normalizer = {band.normalizer, channel};
  VectorSums sums;
  const LaneCount lanes(smaller(kLanes, band.channels - channel));
  const Element* x = kLearns ? static_cast<Element*>(band.x.start) + channel : nullptr;
  Element* result = kGathers ? static_cast<Element*>(band.result.start) + channel : nullptr;
  const float* fetched = run.fetched;
  const int64_t step = run.fetch_step;

  Run::Pixel* kept = run.kept;
  for (const Phase::Pixel *pixel = run.pixels, *end = pixel + run.count; pixel < end;
       ++pixel, ++kept) {
    CNNKIT_UNROLL
    for (int i = 0; i < kFetchesPerPixel; ++i, fetched += step) __builtin_prefetch(fetched, 0, 2);
    Run::Pixel now = {};
    if (!starts) {
      if constexpr (kGathers) now.sum = kept->sum;
      if constexpr (kLearns) now.input = kept->input;
    } else if constexpr (kNormalizes) {
      now.centered = load_stored(x + pixel->own) - normalizer.mean;
      const Vector value = normalizer.normalized(now.centered);
      now.input = normalizer.activated(value);
      if constexpr (kHasOwnTrace) now.trace = normalizer.trace(value);
    } else if constexpr (kLearns) {
      now.input = load_stored(x + pixel->own);
    }

    Vector chains[2] = {now.sum, Vector{}};
    CNNKIT_UNROLL
    for (int t = 0; t < kTaps; ++t) {
      const float* source = sources[t] + pixel->staged;
      const Vector value = kGathers && kLearns ? load_once(source) : load(source);
      if constexpr (kGathers) chains[t % 2] += weights[t] * value;
      if constexpr (kLearns) gradients[t] += now.input * value;
    }
    now.sum = kTaps > 1 ? chains[0] + chains[1] : chains[0];

    if (!ends) {
      if constexpr (kGathers) kept->sum = now.sum;
      if (kLearns && starts) kept->input = now.input;
      if (kNormalizes && starts) kept->centered = now.centered;
      if (kHasOwnTrace && starts) kept->trace = now.trace;
    } else if constexpr (kNormalizes) {
      const Vector trace = !kHasOwnTrace ? now.input : (starts ? now.trace : kept->trace);
      const Vector gradient = normalizer.gradient(now.sum, trace);
      sums.add(gradient, starts ? now.centered : kept->centered);
      store_rounded(result + pixel->own, gradient, lanes);
    } else if constexpr (kGathers) {
      store_rounded(result + pixel->own, now.sum, lanes);
    }
  }
  run.fetched = fetched;
  if constexpr (kNormalizes) sums.add_to(band.sums, channel);
  CNNKIT_UNROLL
  for (int t = 0; t < (kLearns ? kTaps : 0); ++t) {
    float* total = band.kernel_gradient + run.taps[t].weight + channel;
    lanes.store(total, load(total) + gradients[t]);
  }
}

using Pass = void (*)(const DepthwiseBand&, Run&);

/// The step that spreads the prefetches of the next band over all of this one.
int64_t fetch_step_of(const DepthwiseBand& band) {
  int64_t floats = 0;
  for (int64_t i = 0; i < band.next_span_count; ++i)
    floats += band.next_spans[i].end - band.next_spans[i].begin;
  int64_t turns = 0;
  for (const Phase* phase = band.phases; phase < band.phases + band.phase_count; ++phase)
    turns += phase->pixel_count * ceil_div(phase->tap_count, kMostTaps);
  const int64_t fetches = larger(1, turns * ceil_div(band.channels, kLanes) * kFetchesPerPixel);
  return smaller(16, ceil_div(floats + floats / 8, fetches));
}

/// `passes` has one for each count of taps.
void run_band(const DepthwiseBand& band, const Pass* passes) {
  Run run;
  run.fetched = band.staged;
  run.fetch_step = fetch_step_of(band);
  const float* span_end = run.fetched;
  int64_t spans_begun = 0;
  const auto aim_prefetches = [&] {
    if (run.fetched < span_end) return;
    if (spans_begun == band.next_span_count) {
      run.fetch_step = 0;
      return;
    }
    run.fetched = band.next_spans[spans_begun].begin;
    span_end = band.next_spans[spans_begun++].end;
  };
  for (run.channel = 0; run.channel < band.channels; run.channel += kLanes) {
    for (const Phase* phase = band.phases; phase < band.phases + band.phase_count; ++phase) {
      for (int64_t first = 0; first < phase->pixel_count; first += kMostPixels) {
        run.pixels = phase->pixels + first;
        run.count = smaller(kMostPixels, phase->pixel_count - first);
        // A stride that is longer than the window leaves pixels that no tap reaches.
        for (int64_t i = 0; phase->tap_count == 0 && band.kernel != nullptr && i < run.count; ++i) {
          with_elements(band.result, [&](auto* result) {
            store_rounded(result + run.pixels[i].own + run.channel, Vector{},
                          LaneCount(smaller(kLanes, band.channels - run.channel)));
          });
        }
        for (int64_t done = 0; done < phase->tap_count; done += kMostTaps) {
          aim_prefetches();
          run.taps = phase->taps + done;
          run.starts = done == 0;
          run.ends = done + kMostTaps >= phase->tap_count;
          passes[smaller(kMostTaps, phase->tap_count - done) - 1](band, run);
        }
      }
    }
  }
}

template <bool kGathers, bool kLearns, Function kActivation = Function::kCopy,
          class Element = float, int... kIndex>
void run_with(const DepthwiseBand& band, Indices<kIndex...> /*counts*/) {
  static constexpr Pass kPasses[] = {
      apply_taps<kGathers, kLearns, kActivation, Element, kIndex + 1>...};
  run_band(band, kPasses);
}

void depthwise_band(const DepthwiseBand& band) {
  constexpr auto kCounts = count_to<kMostTaps>();
  if (band.x.start == nullptr) return run_with<true, false>(band, kCounts);
  if (band.kernel == nullptr) return run_with<false, true>(band, kCounts);
  if (band.normalizer.activation == Function::kCopy) return run_with<true, true>(band, kCounts);
  for_activation_of(band.normalizer, [&]<Function kActivation>() {
    with_elements(band.x, [&]<class Element>(Element* /*x*/) {
      run_with<true, true, kActivation, Element>(band, kCounts);
    });
  });
}

}  // namespace

void add_staged_depthwise(Routines& routines) { routines.depthwise_band = depthwise_band; }

}  // namespace cnnkit::cpu::CNNKIT_SET
