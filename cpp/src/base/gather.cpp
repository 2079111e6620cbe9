#include "base/gather.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <iomanip>

#include "base/arithmetic.h"
#include "base/check.h"
#include "base/conversion.h"
#include "base/memory.h"

namespace cnnkit {
namespace {

constexpr int64_t kBlock = 512;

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

template <class T, bool kSwapped, class Wide>
Wide read_element(const std::byte* address) {
  T value;
  if constexpr (kSwapped) {
    std::array<std::byte, sizeof(T)> bytes;
    std::reverse_copy(address, address + sizeof(T), bytes.begin());
    std::memcpy(&value, bytes.data(), sizeof(T));
  } else {
    std::memcpy(&value, address, sizeof(T));
  }
  if constexpr (std::is_arithmetic_v<T>) {
    return static_cast<Wide>(value);
  } else {
    return static_cast<float>(value);
  }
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

template <class T, bool kSwapped, class Wide>
void read_run(const std::byte* source, int64_t length, int64_t stride, void* elements) {
  Wide* __restrict target = static_cast<Wide*>(elements);
  constexpr auto kRead = read_element<T, kSwapped, Wide>;
  if (length == 1) {
    *target = kRead(source);
  } else if (stride != sizeof(T)) {
    for (int64_t i = 0; i < length; ++i) target[i] = kRead(source + i * stride);
  } else if constexpr (std::is_same_v<T, Wide> && !kSwapped) {
    std::memcpy(target, source, length * sizeof(T));
  } else {
    for (int64_t i = 0; i < length; ++i) target[i] = kRead(source + i * sizeof(T));
  }
}

template <class Read>
void walk_axes(const ArrayView& array, const Run& run, size_t axis, const std::byte* source,
               Read& read) {
  if (axis == run.first_axis) return read(source, run.length, run.stride);
  for (int64_t i = 0; i < array.shape[axis]; ++i, source += array.byte_strides[axis]) {
    walk_axes(array, run, axis + 1, source, read);
  }
}

/// Calls read(source, length, stride) for each run of elements of these rows, in order.
template <class Read>
void walk_rows(const ArrayView& array, const RowSelection& rows, Read read) {
  const Run run(array);
  const auto* base = static_cast<const std::byte*>(array.data);
  const int64_t row_stride = array.byte_strides[0];
  if (run.first_axis > 1) {
    for (int64_t i = 0; i < rows.count; ++i) {
      walk_axes(array, run, 1, base + rows[i] * row_stride, read);
    }
  } else if (rows.order == nullptr && row_stride == run.length * run.stride) {
    read(base + rows.first * row_stride, rows.count * run.length, run.stride);
  } else if (run.length == 1) {
    for (int64_t i = 0; i < rows.count; ++i) read(base + rows[i] * row_stride, 1, run.stride);
  } else {
    // Shuffled rows defeat the hardware's prefetcher, so ask for about 2 KB ahead.
    const int64_t fetched_bytes = std::clamp<int64_t>(run.length * run.stride, 1, 4096);
    const int64_t distance = ceil_div(2048, larger(fetched_bytes, kLineBytes));
    for (int64_t i = -distance; i < rows.count; ++i) {
      if (i + distance < rows.count) {
        const std::byte* ahead = base + rows[i + distance] * row_stride;
        for (int64_t at = 0; at < fetched_bytes; at += kLineBytes) __builtin_prefetch(ahead + at);
        __builtin_prefetch(ahead + fetched_bytes - 1);
      }
      if (i >= 0) read(base + rows[i] * row_stride, run.length, run.stride);
    }
  }
}

template <class T, bool kSwapped, class Target>
void gather_as(const ArrayView& array, const RowSelection& rows, void* elements) {
  walk_rows(array, rows,
            [target = static_cast<Target*>(elements)](const std::byte* source, int64_t length,
                                                      int64_t stride) mutable {
              read_run<T, kSwapped, Target>(source, length, stride, target);
              target += length;
            });
}

/// The ways to read one type of element.
struct Reader {
  void (*gather_floats)(const ArrayView&, const RowSelection&, void*) = nullptr;
  /// As `wide`, which is int64 or float64 and loses nothing that another dtype could hold.
  void (*read_wide)(const std::byte*, int64_t, int64_t, void*) = nullptr;
  DType wide = DType::kFloat64;
};

template <class T, bool kSwapped>
constexpr Reader reader_of() {
  constexpr bool kWhole = std::is_integral_v<T>;
  return {gather_as<T, kSwapped, float>,
          read_run<T, kSwapped, std::conditional_t<kWhole, int64_t, double>>,
          kWhole ? DType::kInt64 : DType::kFloat64};
}

template <class... Types>
Reader reader_of_size(const ArrayView& array) {
  Reader found;
  const auto consider = [&]<class T>(T) {
    if (found.read_wide == nullptr && array.element_bytes == sizeof(T)) {
      found = array.byte_swapped ? reader_of<T, true>() : reader_of<T, false>();
    }
  };
  (consider(Types{}), ...);
  return found;
}

Reader reader_for(const ArrayView& array) {
  switch (array.kind) {
    case ElementKind::kSigned:
      return reader_of_size<int8_t, int16_t, int32_t, int64_t>(array);
    case ElementKind::kUnsigned:
      return reader_of_size<uint8_t, uint16_t, uint32_t, uint64_t>(array);
    case ElementKind::kBfloat16:
      return reader_of_size<Bfloat16>(array);
    default:
      return reader_of_size<float, double, Half, long double>(array);
  }
}

/// Whether the array's elements are already those of this whole dtype.
bool holds(const ArrayView& array, DType dtype) {
  const ElementKind kind = dtype == DType::kUint8 ? ElementKind::kUnsigned : ElementKind::kSigned;
  return dtype != DType::kBool && !is_floating(dtype) && array.kind == kind &&
         array.element_bytes == bytes_of(dtype) && !array.byte_swapped;
}

void gather_through_wide(const ArrayView& array, const RowSelection& rows, DType dtype,
                         std::byte* target) {
  const Reader reader = reader_for(array);
  const Converter narrow = converter(reader.wide, dtype);
  walk_rows(array, rows, [&](const std::byte* source, int64_t length, int64_t stride) {
    alignas(double) std::array<std::byte, kBlock * sizeof(double)> block;
    for (int64_t at = 0; at < length; at += kBlock) {
      const int64_t count = smaller(kBlock, length - at);
      reader.read_wide(source + at * stride, count, stride, block.data());
      narrow(block.data(), target, count);
      target += count * bytes_of(dtype);
    }
  });
}

/// The place of the first label that is no class, or `count`.
template <class T>
int64_t first_bad_label(const T* labels, int64_t count, int64_t classes) {
  const auto is_valid = [limit = static_cast<float>(classes)](T given) {
    constexpr float kRounder = 0x1p23F;  // adding it drops the fraction
    const auto label = converted<float>(given);
    return (label >= 0) & (label < limit) & ((label + kRounder) - kRounder == label);
  };
  int all_valid = 1;  // no early exit, so that the loop is vectorised
  for (int64_t i = 0; i < count; ++i) all_valid &= is_valid(labels[i]);
  return all_valid != 0 ? count : std::find_if_not(labels, labels + count, is_valid) - labels;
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
  check(reader_for(array).read_wide != nullptr, "cannot read elements of ", array.element_bytes,
        " bytes");
  check(array.shape.size() == array.byte_strides.size(), "an array needs a stride for each axis");
  check(array.data != nullptr || element_count(array.shape) == 0, "an array's data is null");
}

void gather_rows(const ArrayView& array, const RowSelection& rows, DType dtype, void* target) {
  if (dtype == DType::kFloat32) return reader_for(array).gather_floats(array, rows, target);
  if (!holds(array, dtype)) {
    return gather_through_wide(array, rows, dtype, static_cast<std::byte*>(target));
  }
  with_whole_type(dtype, [&]<class T>() { gather_as<T, false, T>(array, rows, target); });
}

void check_gathered_labels(const void* labels, DType dtype, const RowSelection& rows,
                           int64_t row_size, int64_t classes) {
  with_element_type(dtype, [&]<class T>() {
    const auto* typed = static_cast<const T*>(labels);
    const int64_t bad = first_bad_label(typed, rows.count * row_size, classes);
    if (bad == rows.count * row_size) return;
    fail("row ", rows[bad / row_size], " has the label ",
         std::setprecision(is_floating(dtype) ? 8 : 16), converted<double>(typed[bad]),
         ", but labels must be whole numbers from 0 to ", classes - 1, " (", classes, " classes)");
  });
}

Tensor to_tensor(const ArrayView& array, DType dtype) {
  const ArrayView rows = with_rows(array);
  Tensor tensor = Tensor::uninitialized(array.shape, dtype);
  if (tensor.size() > 0) gather_rows(rows, {.count = rows.shape[0]}, dtype, tensor.bytes().data());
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
    gather_rows(array, rows, block.dtype(), block.data());
    check_gathered_labels(block.data(), block.dtype(), rows, row_size, classes);
  }
}

}  // namespace cnnkit
