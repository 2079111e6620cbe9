// BatchNormalization's three passes in training, each one loop that keeps its factors in registers.
#include "backend/cpu/simd/normalizer.h"

namespace cnnkit::cpu::CNNKIT_SET {
namespace {

/// A few pixels, in one vector of channels.
struct Column {
  int64_t channel;
  LaneCount lanes;
  Range pixels;
  /// The hardware cannot follow this order, so each load asks for the line this many floats on.
  int64_t ahead;

  template <class Element>
  CNNKIT_SHARED Vector read(const Element* source) const {
    __builtin_prefetch(source + ahead);
    return load_stored(source);
  }
};

template <class Visit>
CNNKIT_SHARED void for_each_column(int64_t pixels, int64_t channels, Visit visit) {
  const int64_t height = larger(4, 1024 / channels);
  for (int64_t first = 0; first < pixels; first += height) {
    const Range tile{first, smaller(first + height, pixels)};
    for (int64_t at = 0; at < channels; at += kLanes)
      visit(Column{at, LaneCount(smaller(kLanes, channels - at)), tile, height * channels});
  }
}

template <Function kActivation, class X>
[[gnu::noinline]] void normalize_with(const Normalizing pass, const X* x) {
  for_each_column(pass.pixels, pass.channels, [&](const Column column) CNNKIT_INLINE_LAMBDA {
    const VectorNormalizer<kActivation> normalizer(pass.normalizer, column.channel);
    for (int64_t pixel = column.pixels.begin; pixel < column.pixels.end; ++pixel) {
      const int64_t at = pixel * pass.channels + column.channel;
      Vector value = normalizer.normalized(column.read(x + at) - normalizer.mean);
      if (pass.residual != nullptr) value += column.read(pass.residual + at);
      column.lanes.store(pass.result + pixel * pass.result_stride + column.channel,
                         normalizer.activated(value));
    }
  });
}

void normalize(const Normalizing& pass) {
  for_activation_of(pass.normalizer, [&]<Function kActivation>() {
    with_elements(pass.x, [&](auto* x) { normalize_with<kActivation>(pass, x); });
  });
}

template <Function kActivation, class X, class Result>
[[gnu::noinline]] void deactivate_with(const Deactivating pass, const X* x, Result* result) {
  for_each_column(pass.pixels, pass.channels, [&](const Column column) CNNKIT_INLINE_LAMBDA {
    const VectorNormalizer<kActivation> normalizer(pass.normalizer, column.channel);
    VectorSums sums;
    for (int64_t pixel = column.pixels.begin; pixel < column.pixels.end; ++pixel) {
      const int64_t at = pixel * pass.channels + column.channel;
      const Vector centered = column.read(x + at) - normalizer.mean;
      const Vector trace = pass.output != nullptr
                               ? column.read(pass.output + at)
                               : normalizer.trace(normalizer.normalized(centered));
      const Vector gradient = normalizer.gradient(column.read(pass.upstream + at), trace);
      sums.add(gradient, centered);
      store_rounded(result + at, gradient, column.lanes);
    }
    sums.add_to(pass.sums, column.channel);
  });
}

void deactivate(const Deactivating& pass) {
  for_activation_of(pass.normalizer, [&]<Function kActivation>() {
    with_elements(pass.x, [&](auto* x) {
      with_elements(pass.result,
                    [&](auto* result) { deactivate_with<kActivation>(pass, x, result); });
    });
  });
}

template <class Upstream, class X>
[[gnu::noinline]] void denormalize_with(const Denormalizing pass, const Upstream* upstream,
                                        const X* x) {
  for_each_column(pass.pixels, pass.channels, [&](const Column column) CNNKIT_INLINE_LAMBDA {
    const Vector mean = load(pass.mean + column.channel);
    const Vector scale = load(pass.scale + column.channel);
    const Vector offset = load(pass.offset + column.channel);
    const Vector slope = load(pass.slope + column.channel);
    for (int64_t pixel = column.pixels.begin; pixel < column.pixels.end; ++pixel) {
      const int64_t at = pixel * pass.channels + column.channel;
      const Vector direct = column.read(upstream + at) * scale + offset;
      const Vector input = column.read(x + at);
      Vector gradient = direct + (input - mean) * slope;
      if (pass.is_rectified)
        gradient = compute<Math, Function::kReluGradient>(gradient, input, input);
      column.lanes.store(pass.result + pixel * pass.result_stride + column.channel, gradient);
    }
  });
}

void denormalize(const Denormalizing& pass) {
  with_elements(pass.upstream, [&](auto* upstream) {
    with_elements(pass.x, [&](auto* x) { denormalize_with(pass, upstream, x); });
  });
}

}  // namespace

void add_normalizing(Routines& routines) {
  routines.normalize = normalize;
  routines.deactivate = deactivate;
  routines.denormalize = denormalize;
}

}  // namespace cnnkit::cpu::CNNKIT_SET
