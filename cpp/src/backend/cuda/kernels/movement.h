// Kernels that only move data: in from the ring, out again, and between layouts.
#pragma once

#include "backend/cuda/kernels/control.h"

namespace cnnkit::cuda {

/// One input's batch. Buffers: control, result.
struct Input {
  Index size;
  Divisor row_size;
  int element_bytes;
  /// The bytes that the inputs before this one have in a row.
  int64_t earlier_bytes;

  template <class Part>
  CNNKIT_KERNEL void run(const Part& part, Buffers buffers) const {
    const Control& control = *buffers.as<Control>(0);
    const Ring ring = control.ring;
    const std::byte* data = control.record() + ring.header_bytes;
    const bool is_resident = ring.resident != nullptr;
    const std::byte* source = is_resident ? ring.resident + ring.resident_rows * earlier_bytes
                                          : data + ring.rows * earlier_bytes;
    for_each_index(part, size, [&](Index index) {
      Index row = index;
      const Index column = row_size.split(row);
      // Made-up rows might lead to an index out of range.
      if (row >= ring.rows) row = ring.rows - 1;
      const int64_t stored = is_resident ? reinterpret_cast<const Index*>(data)[row] : row;
      copy_unit(element_bytes, buffers.addresses[1], index, source,
                stored * row_size.value() + column);
    });
  }
};

/// Copies a value to this step's results. Buffers: control, value.
struct Output {
  Index size;
  int element_bytes;
  int64_t earlier_bytes;

  template <class Part>
  CNNKIT_KERNEL void run(const Part& part, Buffers buffers) const {
    const Control& control = *buffers.as<Control>(0);
    std::byte* target =
        control.ring.results + control.position * control.ring.result_bytes + earlier_bytes;
    for_each_index(part, size, [&](Index index) {
      copy_unit(element_bytes, target, index, buffers.addresses[1], index);
    });
  }
};

/// Buffers: result.
struct Fill {
  Index quads;
  Lanes<4, uint32_t> pattern;

  template <class Part>
  CNNKIT_KERNEL void run(const Part& part, Buffers buffers) const {
    for_each_index(part, quads,
                   [&](Index index) { buffers.as<Lanes<4, uint32_t>>(0)[index] = pattern; });
  }
};

/// A StridedCopy in units of one or more elements. Buffers: source, target.
struct Copy {
  static constexpr int kMostAxes = 12;

  struct Axis {
    Divisor extent;
    Index source_stride;
    Index target_stride;
  };
  Index count;
  int unit_bytes;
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
      copy_unit(unit_bytes, buffers.addresses[1], target, buffers.addresses[0], source);
    });
  }
};

}  // namespace cnnkit::cuda
