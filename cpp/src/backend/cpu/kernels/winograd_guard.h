// Keeps each output of a Winograd convolution a function of its own window.
//
// The transforms mix a whole tile, so a pixel's rounding error, or its NaN, reaches outputs that
// never saw it. The guard estimates each output's error from the magnitudes in its tile, and
// computes directly the few whose window is too small for it.
#pragma once

#include "backend/cpu/kernels/strips.h"
#include "base/memory.h"

namespace cnnkit::cpu {

class WinogradGuard {
 public:
  WinogradGuard(const Value& node, const Tiling& tiling, int64_t strip_width, int64_t chunk_strips,
                const Routines& routines);

  int64_t scratch_floats() const { return patches_offset_ + most_patches_ * patch_stride_; }

  struct Tensors {
    const float* image;
    const float* kernel;
    const float* bias;  ///< may be null
    float* result;
  };

  /// The most outputs that wait to share one pass over the kernel.
  static constexpr int64_t kMostPatches = 48;

  /// One thread's work on some of the filters, in one call.
  class Repairs {
   public:
    Repairs(const WinogradGuard& guard, const Tensors& tensors, Range filters, float* scratch);

    /// For consecutive strips, just before their transform, which then finds them in the cache.
    void survey(const Strip& strip);
    /// For the same strips, once their outputs are written. These may be wrong until `finish`.
    void mend(const Strip& strip);
    void finish();

   private:
    using Place = std::array<int64_t, 3>;
    const float* sample_of(const Strip& strip) const;
    void compute_later(const float* image, const Place& position, int64_t target);
    void write_bias(float* output) const;
    void copy_window(const float* image, const Place& position, float* patch) const;

    const WinogradGuard& guard_;
    Tensors tensors_;
    Range filters_;
    StripSurvey survey_;
    /// Those of the strips that are surveyed but not mended, with an end mark after each strip.
    Suspect* suspects_;
    const Suspect* unmended_;
    float* patches_;
    int64_t waiting_ = 0;
    /// Where each waiting output is in the result.
    std::array<int64_t, kMostPatches> targets_;
    /// Outputs that will be copied from a waiting one, since a flat background repeats its window.
    struct Repeat {
      int64_t source;
      int64_t target;
    };
    int64_t repeat_count_ = 0;
    std::array<Repeat, 4 * kMostPatches> repeats_;
  };

 private:
  /// Filters that have the same taps, and where each element of their kernel finds its factor in a
  /// patch. The gaps of a folded kernel find the zero that ends the patch.
  struct Part {
    Range filters;
    Integers elements;
  };

  void describe_survey(int64_t strip_width);
  void find_gaps(const KernelOrigin& origin);

  const Routines& routines_;
  const Tiling& tiling_;
  bool relu_;
  /// A strip spans the width, so the next lies right below it.
  bool strips_stack_;
  bool has_gaps_ = false;
  int64_t depth_;
  std::vector<Part> parts_;
  StripSurvey survey_ = {};
  std::vector<float> spread_across_;
  int64_t suspects_offset_;
  int64_t patches_offset_;
  int64_t patch_stride_;
  int64_t most_patches_;
};

}  // namespace cnnkit::cpu
