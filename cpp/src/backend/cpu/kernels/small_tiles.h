// A convolution, or its input gradient, in Winograd's smallest tiles of 2 by 2 results.
//
// They save fewer products than larger tiles, but their transforms cost almost nothing, which
// decides where channels are few. They also round finely enough for bfloat16, and mix no pixel into
// a result that is not in its window, so they need no guard. A kernel of 5 or 7 taps is cut into
// parts of 2 and a last of 3, which all read the same transformed image.
#pragma once

#include "backend/cpu/kernels/pairs.h"

namespace cnnkit::cpu {

bool can_use_small_tiles(const Convolution& conv);

/// The products for one tile, between one channel and one filter.
int64_t small_tile_points(const Window& window);

/// Points by taps, with the points in the order in which they are read.
Tensor small_tile_transform(const Window& window, bool flips, float scale);
/// The kernel's matrix for each point.
Value small_tile_weights(const Value& kernel, const Convolution& conv, bool forward);
Packing small_tile_packing(const Convolution& conv, bool forward, const Routines& routines);
PairPacking small_tile_pair_packing(const Convolution& conv, bool forward,
                                    const Routines& routines);

/// A thread's way through two images that overflow its cache. It goes evenly through both, so what
/// lies a little further on is fetched during each band's products.
class ImageStreams {
 public:
  struct Image {
    const float* start;
    int64_t sample_size;
  };

  ImageStreams(Image first, Image second, int64_t sample_tiles, int64_t tiles_across)
      : images_{first, second}, sample_tiles_(sample_tiles), tiles_across_(tiles_across) {}

  /// For tiles that count through the call. Smaller images are left to the call's own lookahead.
  Lookahead* during(Range band, const Call& call);

 private:
  std::array<Image, 2> images_;
  int64_t sample_tiles_;
  int64_t tiles_across_;
  std::array<Lookahead::Span, 2> spans_ = {};
  Lookahead lookahead_;
};

/// For 3x3 in bfloat16. Only make_small_tiles calls it.
KernelFactory make_small_tile_filter_gradient;

}  // namespace cnnkit::cpu
