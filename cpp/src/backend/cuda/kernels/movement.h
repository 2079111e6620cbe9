// Kernels that only move data: in from the ring, out again, and between layouts and number types.
#pragma once

#include <cstring>

#include "backend/cuda/kernels/control.h"

namespace cnnkit::cuda {

/// One input's batch. Buffers: control, result.
struct Gather {
  Index size;
  Divisor row_size;
  /// The floats that the inputs before this one have in a row.
  int64_t earlier_floats;

  template <class Part>
  CNNKIT_KERNEL void run(const Part& part, Buffers buffers) const {
    const Control& control = control_at(buffers[0]);
    const Ring ring = control.ring;
    const float* data = control.record() + kRecordHeader;
    for_each_index(part, size, [&](Index index) {
      Index row = index;
      const Index column = row_size.split(row);
      float value = 0;
      if (row < ring.rows && ring.resident == nullptr) {
        value = data[ring.rows * earlier_floats + index];
      } else if (row < ring.rows) {
        const int64_t stored = reinterpret_cast<const Index*>(data)[row];
        value =
            ring.resident[ring.resident_rows * earlier_floats + stored * row_size.value() + column];
      }
      buffers[1][index] = value;
    });
  }
};

/// Copies a value to this step's results. Buffers: control, value.
struct Output {
  Index size;
  int64_t offset;

  template <class Part>
  CNNKIT_KERNEL void run(const Part& part, Buffers buffers) const {
    const Control& control = control_at(buffers[0]);
    float* target = control.ring.results + control.position * control.ring.result_floats + offset;
    for_each_index(part, size, [&](Index index) { target[index] = buffers[1][index]; });
  }
};

/// Buffers: result.
struct Fill {
  Index quads;
  float value;

  template <class Part>
  CNNKIT_KERNEL void run(const Part& part, Buffers buffers) const {
    for_each_index(part, quads, [&](Index index) {
      reinterpret_cast<Quad*>(buffers[0])[index] = {{value, value, value, value}};
    });
  }
};

/// A StridedCopy whose last extent counts groups of kLanes. Buffers: source, target.
template <int kLanes>
struct Copy {
  static constexpr int kMostAxes = 12;

  struct Axis {
    Divisor extent;
    Index source_stride;
    Index target_stride;
  };
  Index count;
  Index source_offset;
  Index target_offset;
  int rank;
  Axis axes[kMostAxes];

  template <class Part>
  CNNKIT_KERNEL void run(const Part& part, Buffers buffers) const {
    for_each_index(part, count, [&](Index index) {
      Index source = source_offset;
      Index target = target_offset;
      for (int axis = rank - 1; axis >= 0; --axis) {
        const Index position = axes[axis].extent.split(index);
        source += position * axes[axis].source_stride;
        target += position * axes[axis].target_stride;
      }
      lanes_at<kLanes>(buffers[1] + target) = lanes_at<kLanes>(buffers[0] + source);
    });
  }
};

/// Rounds to the nearest, with ties to even, and keeps NaN.
CNNKIT_SHARED uint16_t to_bfloat16(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof(bits));
  if (value != value) return 0x7FC0;
  return static_cast<uint16_t>((bits + 0x7FFFU + ((bits >> 16U) & 1U)) >> 16U);
}

CNNKIT_SHARED float from_bfloat16(uint16_t half) {
  const uint32_t bits = uint32_t{half} << 16U;
  float value = 0;
  memcpy(&value, &bits, sizeof(value));
  return value;
}

/// Between float32 and bfloat16. Buffers: source, target.
struct Convert {
  Index quads;
  bool narrows;

  struct alignas(8) Halves {
    uint16_t lane[4];
  };

  template <class Part>
  CNNKIT_KERNEL void run(const Part& part, Buffers buffers) const {
    auto* wide = reinterpret_cast<Quad*>(buffers[narrows ? 0 : 1]);
    auto* narrow = reinterpret_cast<Halves*>(buffers[narrows ? 1 : 0]);
    for_each_index(part, quads, [&](Index index) {
      Quad floats;
      Halves halves;
      if (narrows) {
        floats = wide[index];
        for (int l = 0; l < 4; ++l) halves.lane[l] = to_bfloat16(floats.lane[l]);
        narrow[index] = halves;
      } else {
        halves = narrow[index];
        for (int l = 0; l < 4; ++l) floats.lane[l] = from_bfloat16(halves.lane[l]);
        wide[index] = floats;
      }
    });
  }
};

}  // namespace cnnkit::cuda
