// Max and average pooling. A gradient's thread visits the windows over its pixel, so none collide.
#pragma once

#include "backend/cuda/kernels/basics.h"
#include "ops/functions.h"

namespace cnnkit::cuda {

struct PoolAxis {
  Divisor image;
  Divisor positions;
  Divisor stride;
  Index size;
  Index pad_before;

  CNNKIT_KERNEL Index start(Index position) const { return position * stride.value() - pad_before; }
  /// The first real cell of a window, and one past its last.
  CNNKIT_KERNEL Index first_cell(Index position) const {
    return start(position) < 0 ? 0 : start(position);
  }
  CNNKIT_KERNEL Index end_cell(Index position) const {
    return start(position) + size < image.value() ? start(position) + size : image.value();
  }
  /// The first window over a cell, and one past the last.
  CNNKIT_KERNEL Index first_window(Index cell) const {
    return cell + pad_before < size ? 0 : stride.quotient(cell + pad_before - size) + 1;
  }
  CNNKIT_KERNEL Index end_window(Index cell) const {
    const Index end = stride.quotient(cell + pad_before) + 1;
    return end < positions.value() ? end : positions.value();
  }
};

struct Point {
  Index z;
  Index y;
  Index x;
};

struct PoolShape {
  PoolAxis z;
  PoolAxis y;
  PoolAxis x;
  Divisor groups;  ///< of channels, each of which one thread takes
  Index count;     ///< groups in the result
  bool averages;

  /// The offset in groups of a pixel, or of a window's result.
  CNNKIT_KERNEL Index offset(Divisor PoolAxis::* extent, Index sample, Point at) const {
    const Index row = (sample * (z.*extent).value() + at.z) * (y.*extent).value() + at.y;
    return (row * (x.*extent).value() + at.x) * groups.value();
  }
  /// The inverse, for whole pixels. Leaves the sample in `number`.
  CNNKIT_KERNEL Point split(Divisor PoolAxis::* extent, Index& number) const {
    const Index column = (x.*extent).split(number);
    const Index row = (y.*extent).split(number);
    return {(z.*extent).split(number), row, column};
  }
  CNNKIT_KERNEL float tap(Point window, Point cell) const {
    const Index row = (cell.z - z.start(window.z)) * y.size + cell.y - y.start(window.y);
    return static_cast<float>(row * x.size + cell.x - x.start(window.x));
  }
  CNNKIT_KERNEL float share_of_cell(Point window) const {
    return 1.0F / static_cast<float>((z.end_cell(window.z) - z.first_cell(window.z)) *
                                     (y.end_cell(window.y) - y.first_cell(window.y)) *
                                     (x.end_cell(window.x) - x.first_cell(window.x)));
  }
};

template <class Visit>
CNNKIT_KERNEL void for_each_point(Point first, Point end, const Visit& visit) {
  for (Index z = first.z; z < end.z; ++z) {
    for (Index y = first.y; y < end.y; ++y) {
      for (Index x = first.x; x < end.x; ++x) visit(Point{z, y, x});
    }
  }
}

/// Buffers: images, result and, if wanted, the first tap that holds each maximum.
template <int kLanes>
struct Pool : PoolShape {
  bool keeps_taps;

  template <class Part>
  CNNKIT_KERNEL void run(const Part& part, Buffers buffers) const {
    for_each_index(part, count, [&](Index index) {
      Index sample = index;
      const Index group = groups.split(sample);
      const Point window = split(&PoolAxis::positions, sample);
      const Point first{z.first_cell(window.z), y.first_cell(window.y), x.first_cell(window.x)};
      const Point end{z.end_cell(window.z), y.end_cell(window.y), x.end_cell(window.x)};
      const float share = averages ? share_of_cell(window) : 0.0F;
      Lanes<kLanes> result;
      Lanes<kLanes> taps;
      for (int l = 0; l < kLanes; ++l) {
        result.lane[l] = averages ? 0.0F : -INFINITY;
        taps.lane[l] = tap(window, first);
      }
      for_each_point(first, end, [&](Point cell) {
        const Lanes<kLanes> values = lanes_at<kLanes>(
            buffers[0] + (offset(&PoolAxis::image, sample, cell) + group) * kLanes);
        const float number = tap(window, cell);
        for (int l = 0; l < kLanes; ++l) {
          float& so_far = result.lane[l];
          if (values.lane[l] > so_far) taps.lane[l] = number;
          so_far = averages ? so_far + values.lane[l] * share
                            : compute<ScalarMath, Function::kMaximum>(so_far, values.lane[l], 0.0F);
        }
      });
      lanes_at<kLanes>(buffers[1] + index * kLanes) = result;
      if (keeps_taps) lanes_at<kLanes>(buffers[2] + index * kLanes) = taps;
    });
  }
};

/// Buffers: upstream gradient, taps (for a maximum), result.
template <int kLanes>
struct PoolGradient : PoolShape {
  template <class Part>
  CNNKIT_KERNEL void run(const Part& part, Buffers buffers) const {
    for_each_index(part, count, [&](Index index) {
      Index sample = index;
      const Index group = groups.split(sample);
      const Point cell = split(&PoolAxis::image, sample);
      const Point first{z.first_window(cell.z), y.first_window(cell.y), x.first_window(cell.x)};
      const Point end{z.end_window(cell.z), y.end_window(cell.y), x.end_window(cell.x)};
      Lanes<kLanes> sum = {};
      for_each_point(first, end, [&](Point window) {
        const Index at = (offset(&PoolAxis::positions, sample, window) + group) * kLanes;
        const Lanes<kLanes> upstream = lanes_at<kLanes>(buffers[0] + at);
        if (averages) {
          const float share = share_of_cell(window);
          for (int l = 0; l < kLanes; ++l) sum.lane[l] += upstream.lane[l] * share;
          return;
        }
        const Lanes<kLanes> taps = lanes_at<kLanes>(buffers[1] + at);
        const float number = tap(window, cell);
        for (int l = 0; l < kLanes; ++l) {
          if (taps.lane[l] == number) sum.lane[l] += upstream.lane[l];
        }
      });
      lanes_at<kLanes>(buffers[averages ? 1 : 2] + index * kLanes) = sum;
    });
  }
};

}  // namespace cnnkit::cuda
