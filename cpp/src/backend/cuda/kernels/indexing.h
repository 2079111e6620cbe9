// Gather and scatter, on the geometry of ops/indexing.h.
//
// A scatter sorts its indices, so that each element of its result can add up its own terms in
// their order, as the CPU does.
#pragma once

#include "backend/cuda/kernels/control.h"
#include "backend/cuda/kernels/reduction.h"

namespace cnnkit::cuda {

/// An index out of range, as a number that is not zero and grows with its distance. Threads keep
/// the largest, which does not depend on their order.
CNNKIT_SHARED uint64_t fault_of(int64_t index) {
  return static_cast<uint64_t>(index < 0 ? ~index : index) * 2 + (index < 0 ? 1 : 0);
}

inline int64_t index_at_fault(uint64_t fault) {
  const auto distance = static_cast<int64_t>(fault / 2);
  return fault % 2 == 1 ? ~distance : distance;
}

struct IndexingShape {
  Index size;  ///< what the task writes
  Divisor outer;
  Divisor length;
  Divisor count;
  Divisor inner;

  /// An index out of range halts the step, and gives line 0. Buffers: control, fault, indices.
  template <class Part>
  CNNKIT_KERNEL Index line_at(const Part& part, Buffers buffers, Index position) const {
    const int64_t index = buffers.as<int64_t>(2)[position];
    if (index >= -length.value() && index < length.value()) {
      return static_cast<Index>(index < 0 ? index + length.value() : index);
    }
    Control& control = *buffers.as<Control>(0);
    if (!control.is_past_halt) {
      part.raise(buffers.as<uint64_t>(1), fault_of(index));
      control.halted = true;
    }
    return 0;
  }
};

/// Buffers: those of line_at, table, result.
struct Gather : IndexingShape {
  int element_bytes;

  template <class Part>
  CNNKIT_KERNEL void run(const Part& part, Buffers buffers) const {
    for_each_index(part, size, [&](Index index) {
      Index group = index;
      const Index column = inner.split(group);
      const Index position = count.split(group);
      const Index line = line_at(part, buffers, outer.quotient(group) * count.value() + position);
      copy_unit(element_bytes, buffers.addresses[4], index, buffers.addresses[3],
                (group * length.value() + line) * inner.value() + column);
    });
  }
};

/// Keys are unique within a batch, and sort by line and then by position.
CNNKIT_KERNEL int64_t key_of(Index line, Index position, Index count) {
  return int64_t{line} * count + position;
}

/// How many of the sorted keys in [first, end) are less than `key`.
CNNKIT_KERNEL Index keys_below(const int64_t* keys, Index first, Index end, int64_t key) {
  Index low = first;
  while (low < end) {
    const Index middle = low + (end - low) / 2;
    if (keys[middle] < key) {
      low = middle + 1;
    } else {
      end = middle;
    }
  }
  return low - first;
}

/// Buffers: those of line_at, keys.
struct MakeKeys : IndexingShape {
  template <class Part>
  CNNKIT_KERNEL void run(const Part& part, Buffers buffers) const {
    for_each_index(part, size, [&](Index index) {
      Index batch = index;
      buffers.as<int64_t>(3)[index] =
          key_of(line_at(part, buffers, index), count.split(batch), count.value());
    });
  }
};

/// Merges each kWays sorted runs of a batch's keys into one. Buffers: keys, result.
struct MergeKeys {
  static constexpr int kWays = 8;

  Index size;
  Divisor count;
  Index run_length;

  template <class Part>
  CNNKIT_KERNEL void run(const Part& part, Buffers buffers) const {
    const int64_t merged_length = int64_t{run_length} * kWays;
    for_each_index(part, size, [&](Index index) {
      Index batch = index;
      const Index position = count.split(batch);
      const int64_t* keys = buffers.as<int64_t>(0) + (index - position);
      const auto first = static_cast<Index>(position / merged_length * merged_length);
      const int64_t end = smaller(first + merged_length, count.value());
      Index place = index - position + first;
      for (int64_t start = first; start < end; start += run_length) {
        place += keys_below(keys, static_cast<Index>(start),
                            static_cast<Index>(smaller(start + run_length, end)), keys[position]);
      }
      buffers.as<int64_t>(1)[place] = keys[position];
    });
  }
};

/// Buffers: sorted keys, updates, result.
template <class T>
struct Scatter : IndexingShape {
  template <class Part>
  CNNKIT_KERNEL void run(const Part& part, Buffers buffers) const {
    for_each_index(part, size, [&](Index index) {
      Index group = index;
      const Index column = inner.split(group);
      const int64_t first_key = key_of(length.split(group), 0, count.value());
      const int64_t* keys = buffers.as<int64_t>(0) + outer.quotient(group) * count.value();
      const T* updates = buffers.as<T>(1) + group * count.value() * inner.value() + column;
      Sum<T> sum = Sum<T>::empty();
      for (Index at = keys_below(keys, 0, count.value(), first_key);
           at < count.value() && keys[at] - first_key < count.value(); ++at) {
        sum.merge({updates[(keys[at] - first_key) * inner.value()]});
      }
      buffers.as<T>(2)[index] = sum.value;
    });
  }
};

}  // namespace cnnkit::cuda
