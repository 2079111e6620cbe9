// Picks the method for a convolution by estimating the cycles of each.
#pragma once

#include <optional>

#include "backend/cpu/kernels/tiling.h"
#include "backend/cpu/pair_routines.h"

namespace cnnkit::cpu {

/// The passes that one kernel makes.
struct ConvolutionWork {
  bool forward;
  bool input_gradient;
  bool kernel_gradient;
  /// Then the weights are packed or transformed in every step.
  bool weights_change;
  int threads;
  /// Not null if the operands may be rounded to bfloat16.
  const PairRoutines* pairs = nullptr;
  /// Then some taps are zeros outside the true window, which only Winograd's guard knows.
  bool is_folded = false;
};

struct ConvolutionMethod {
  /// Empty for the direct kernel.
  std::optional<Tiling> tiling;
  /// On each thread.
  double cycles;
  /// For the forward pass or the input gradient. The tiling is then the kernel gradient's alone.
  bool gathers_small_tiles = false;
  /// The kernel gradient has them too.
  bool sums_small_tiles = false;
};

double direct_cycles(const Convolution& conv, const ConvolutionWork& work,
                     const Routines& routines);

ConvolutionMethod cheapest_method(const Convolution& conv, const ConvolutionWork& work,
                                  const Routines& routines);

/// Whether the direct kernel should be that in bfloat16.
bool is_cheaper_rounded(Convolution conv, const ConvolutionWork& work, const Routines& routines);

/// Whether it has so few filters, which leave most of each vector empty, that mirrored() pays.
bool is_cheaper_mirrored(const Convolution& conv, const ConvolutionWork& work,
                         const Routines& routines);

/// Whether so many of its taps fall on the padding that it pays to leave those out.
bool is_cheaper_clipped(const Convolution& conv, const ConvolutionWork& work,
                        const Routines& routines);

/// What fold_strides adds, on each thread.
double folding_cycles(const Convolution& conv, const ConvolutionWork& work);

}  // namespace cnnkit::cpu
