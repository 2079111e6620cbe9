#include "base/gather.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <iomanip>

#include "base/arithmetic.h"
#include "base/check.h"

namespace cnnkit {
namespace {

struct Half {
  uint16_t bits;

  explicit operator float() const {
    const uint32_t exponent = (bits >> 10U) & 0x1FU;
    const uint32_t fraction = bits & 0x3FFU;
    const uint32_t widened = exponent == 0x1FU ? 0xFFU : exponent + 112U;
    const float magnitude = exponent == 0 ? static_cast<float>(fraction) * 0x1p-24F
                                          : std::bit_cast<float>(widened << 23U | fraction << 13U);
    return (bits & 0x8000U) != 0 ? -magnitude : magnitude;
  }
};

template <class T, bool kSwapped>
float read_element(const std::byte* address) {
  T value;
  if constexpr (kSwapped) {
    std::array<std::byte, sizeof(T)> bytes;
    std::reverse_copy(address, address + sizeof(T), bytes.begin());
    std::memcpy(&value, bytes.data(), sizeof(T));
  } else {
    std::memcpy(&value, address, sizeof(T));
  }
  return static_cast<float>(value);
}

/// The innermost axes of a row that can be walked with one stride.
struct Run {
  size_t first_axis;
  int64_t length = 1;
  int64_t stride;

  explicit Run(const ArrayView& array)
      : first_axis(array.shape.size()), stride(array.element_bytes) {
    for (; first_axis > 1; --first_axis) {
      const int64_t extent = array.shape[first_axis - 1];
      const int64_t step = array.byte_strides[first_axis - 1];
      if (extent == 1) continue;
      if (length == 1) stride = step;
      if (step != stride * length) break;
      length *= extent;
    }
  }
};

template <class T, bool kSwapped>
void read_run(const std::byte* source, int64_t length, int64_t stride, float* __restrict target) {
  if (stride != sizeof(T)) {
    for (int64_t i = 0; i < length; ++i) target[i] = read_element<T, kSwapped>(source + i * stride);
  } else if constexpr (std::is_same_v<T, float> && !kSwapped) {
    std::memcpy(target, source, length * sizeof(float));
  } else {
    for (int64_t i = 0; i < length; ++i) {
      target[i] = read_element<T, kSwapped>(source + i * sizeof(T));
    }
  }
}

template <class T, bool kSwapped>
float* read_axes(const ArrayView& array, const Run& run, size_t axis, const std::byte* source,
                 float* target) {
  if (axis == run.first_axis) {
    read_run<T, kSwapped>(source, run.length, run.stride, target);
    return target + run.length;
  }
  for (int64_t i = 0; i < array.shape[axis]; ++i, source += array.byte_strides[axis]) {
    target = read_axes<T, kSwapped>(array, run, axis + 1, source, target);
  }
  return target;
}

template <class T, bool kSwapped>
void gather_as(const ArrayView& array, const RowSelection& rows, float* target) {
  const Run run(array);
  const auto* base = static_cast<const std::byte*>(array.data);
  const int64_t row_stride = array.byte_strides[0];
  if (run.first_axis > 1) {
    for (int64_t i = 0; i < rows.count; ++i) {
      target = read_axes<T, kSwapped>(array, run, 1, base + rows[i] * row_stride, target);
    }
  } else if (run.length == 1) {
    for (int64_t i = 0; i < rows.count; ++i) {
      target[i] = read_element<T, kSwapped>(base + rows[i] * row_stride);
    }
  } else if (rows.order == nullptr && row_stride == run.length * run.stride) {
    read_run<T, kSwapped>(base + rows.first * row_stride, rows.count * run.length, run.stride,
                          target);
  } else {
    // Shuffled rows defeat the hardware's prefetcher, so ask for about 2 KB ahead.
    constexpr int64_t kLineBytes = 64;
    const int64_t fetched_bytes = std::clamp<int64_t>(run.length * run.stride, 1, 4096);
    const int64_t distance = ceil_div(2048, larger(fetched_bytes, kLineBytes));
    for (int64_t i = -distance; i < rows.count; ++i) {
      if (i + distance < rows.count) {
        const std::byte* ahead = base + rows[i + distance] * row_stride;
        for (int64_t at = 0; at < fetched_bytes; at += kLineBytes) __builtin_prefetch(ahead + at);
        __builtin_prefetch(ahead + fetched_bytes - 1);
      }
      if (i < 0) continue;
      read_run<T, kSwapped>(base + rows[i] * row_stride, run.length, run.stride,
                            target + i * run.length);
    }
  }
}

using Gather = void (*)(const ArrayView&, const RowSelection&, float*);

template <class... Types>
Gather gather_of_size(const ArrayView& array) {
  Gather found = nullptr;
  const auto consider = [&]<class T>(T) {
    if (found == nullptr && array.element_bytes == sizeof(T)) {
      found = array.byte_swapped ? gather_as<T, true> : gather_as<T, false>;
    }
  };
  (consider(Types{}), ...);
  return found;
}

Gather gather_for(const ArrayView& array) {
  switch (array.kind) {
    case ElementKind::kSigned:
      return gather_of_size<int8_t, int16_t, int32_t, int64_t>(array);
    case ElementKind::kUnsigned:
      return gather_of_size<uint8_t, uint16_t, uint32_t, uint64_t>(array);
    default:
      return gather_of_size<float, double, Half, long double>(array);
  }
}

/// A scalar is read as one row.
ArrayView with_rows(ArrayView array) {
  if (array.shape.empty()) {
    array.shape = {1};
    array.byte_strides = {array.element_bytes};
  }
  check_readable(array);
  return array;
}

}  // namespace

void check_readable(const ArrayView& array) {
  check(gather_for(array) != nullptr, "cannot read elements of ", array.element_bytes, " bytes");
  check(array.shape.size() == array.byte_strides.size(), "an array needs a stride for each axis");
  check(array.data != nullptr || element_count(array.shape) == 0, "an array's data is null");
}

void gather_rows(const ArrayView& array, const RowSelection& rows, float* target) {
  gather_for(array)(array, rows, target);
}

void check_gathered_labels(const float* labels, const RowSelection& rows, int64_t row_size,
                           int64_t classes) {
  const auto is_valid = [limit = static_cast<float>(classes)](float label) {
    constexpr float kRounder = 0x1p23F;  // adding it drops the fraction
    return (label >= 0) & (label < limit) & ((label + kRounder) - kRounder == label);
  };
  const float* end = labels + rows.count * row_size;
  int all_valid = 1;  // no early exit, so that the loop is vectorised
  for (const float* label = labels; label != end; ++label) all_valid &= is_valid(*label);
  if (all_valid != 0) return;
  const float* bad = std::find_if_not(labels, end, is_valid);
  fail("row ", rows[(bad - labels) / row_size], " has the label ", std::setprecision(8), *bad,
       ", but labels must be whole numbers from 0 to ", classes - 1, " (", classes, " classes)");
}

Tensor to_tensor(const ArrayView& array) {
  const ArrayView rows = with_rows(array);
  Tensor tensor = Tensor::uninitialized(array.shape);
  if (tensor.size() > 0) gather_rows(rows, {.count = rows.shape[0]}, tensor.data());
  return tensor;
}

void check_labels(const ArrayView& labels, int64_t classes) {
  const ArrayView array = with_rows(labels);
  const int64_t row_size = element_count(std::span(array.shape).subspan(1));
  if (row_size == 0) return;
  const int64_t block_rows = ceil_div(4096, row_size);
  Tensor block = Tensor::uninitialized({block_rows, row_size});
  for (int64_t first = 0; first < array.shape[0]; first += block_rows) {
    const RowSelection rows{.first = first, .count = smaller(block_rows, array.shape[0] - first)};
    gather_rows(array, rows, block.data());
    check_gathered_labels(block.data(), rows, row_size, classes);
  }
}

}  // namespace cnnkit
