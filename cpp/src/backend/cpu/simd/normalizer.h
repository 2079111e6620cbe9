// A Normalizer on one vector of channels.
#pragma once

#include "backend/cpu/channel_passes.h"
#include "backend/cpu/simd/math.h"

namespace cnnkit::cpu::CNNKIT_SET {

CNNKIT_SHARED Vector load_stored(const float* source) { return load(source); }
CNNKIT_SHARED Vector load_stored(const uint16_t* source) { return widen(load<Bfloat16s>(source)); }

CNNKIT_SHARED void store_rounded(float* target, Vector value, LaneCount lanes) {
  lanes.store(target, value);
}
CNNKIT_SHARED void store_rounded(uint16_t* target, Vector value, LaneCount lanes) {
  lanes.store(target, narrow(round_to_bfloat16(value)));
}

/// Calls visit(a pointer to its elements), so that each type gets a loop of its own.
template <class Visit>
CNNKIT_SHARED void with_elements(Stored image, Visit visit) {
  if constexpr (kStoresNarrow) {
    if (image.is_narrow) return visit(static_cast<uint16_t*>(image.start));
  }
  visit(static_cast<float*>(image.start));
}

template <Function kActivation>
struct VectorNormalizer {
  Vector mean = {}, scale = {}, shift = {};

  VectorNormalizer() = default;
  CNNKIT_SHARED VectorNormalizer(const Normalizer& normalizer, int64_t channel)
      : mean(load(normalizer.mean + channel)),
        scale(load(normalizer.scale + channel)),
        shift(load(normalizer.shift + channel)) {}

  CNNKIT_SHARED Vector normalized(Vector centered) const { return centered * scale + shift; }

  CNNKIT_SHARED static Vector activated(Vector value) {
    if constexpr (kActivation == Function::kSilu) return value * Math::sigmoid(value);
    if constexpr (kActivation == Function::kRelu6) return clamp(value, 0.0F, 6.0F);
    return rectify(value);
  }

  /// All that the gradient needs to know of the activation's input. A ReLU's output serves too.
  CNNKIT_SHARED static Vector trace(Vector value) {
    if constexpr (kActivation != Function::kSilu) return value;
    const Vector gate = Math::sigmoid(value);
    return gate + value * gate * (1.0F - gate);
  }

  CNNKIT_SHARED static Vector gradient(Vector upstream, Vector trace) {
    constexpr Function kGradient = kActivation == Function::kSilu    ? Function::kWeigh
                                   : kActivation == Function::kRelu6 ? Function::kRelu6Gradient
                                                                     : Function::kReluGradient;
    return compute<Math, kGradient>(upstream, trace, trace);
  }
};

/// Calls visit.operator()<activation>().
template <class Visit>
CNNKIT_SHARED void for_activation_of(const Normalizer& normalizer, Visit visit) {
  if (normalizer.activation == Function::kSilu) return visit.template operator()<Function::kSilu>();
  if (normalizer.activation == Function::kRelu) return visit.template operator()<Function::kRelu>();
  visit.template operator()<Function::kRelu6>();
}

struct VectorSums {
  Vector plain = {}, centered = {};

  CNNKIT_SHARED void add(Vector gradient, Vector centered_x) {
    plain += gradient;
    centered += gradient * centered_x;
  }
  /// Both arrays have room for whole vectors.
  CNNKIT_SHARED void add_to(const GradientSums& sums, int64_t channel) const {
    store(sums.plain + channel, load(sums.plain + channel) + plain);
    store(sums.centered + channel, load(sums.centered + channel) + centered);
  }
};

}  // namespace cnnkit::cpu::CNNKIT_SET
