// Kernels that only move data: in from the caller, out again, between ranks and between layouts.
#include <algorithm>
#include <cstring>

#include "backend/cpu/kernels/kernel.h"
#include "base/conversion.h"
#include "base/memory.h"
#include "ops/control.h"
#include "ops/layout.h"
#include "ops/loop.h"

namespace cnnkit::cpu {
namespace {

/// Whether each row is floats that lie one after another.
bool has_plain_rows(const ArrayView& array) {
  int64_t stride = sizeof(float);
  for (size_t axis = array.shape.size() - 1; axis > 0; stride *= array.shape[axis--]) {
    if (array.byte_strides[axis] != stride) return false;
  }
  return array.kind == ElementKind::kFloat && array.element_bytes == sizeof(float) &&
         !array.byte_swapped;
}

class Input final : public Kernel {
 public:
  Input(const Value& node, const KernelContext& context)
      : index_(node.attributes().integer("index")),
        row_size_(size_of(node) / context.batch_rows),
        classes_(context.label_classes[index_]),
        dtype_(node.dtype()) {}

  void run(const Call& call) const override {
    if (call.rows == 1 && call.team.size > 1 && dtype_ == DType::kFloat32 && classes_ == 0 &&
        has_plain_rows(call.job->arrays[index_]))
      return share_one_row(call);
    const Range own = call.team.share(call.rows);
    RowSelection rows = call.job->rows_of(call.step);
    rows.first += call.first_row + own.begin;
    rows.count = own.size();
    std::byte* target = call.outputs.as<std::byte>(0) + own.begin * row_size_ * bytes_of(dtype_);
    gather_rows(call.job->arrays[index_], rows, dtype_, target);
    if (classes_ > 0) check_gathered_labels(target, dtype_, rows, row_size_, classes_);
  }

 private:
  /// Each thread then has in its cache the part of a picture that it is likely to work on.
  void share_one_row(const Call& call) const {
    const ArrayView& array = call.job->arrays[index_];
    const int64_t row = call.job->rows_of(call.step)[call.first_row];
    const Range own = call.team.share(row_size_ * bytes_of(dtype_), kLineBytes);
    std::copy_n(static_cast<const std::byte*>(array.data) + row * array.byte_strides[0] + own.begin,
                own.size(), call.outputs.as<std::byte>(0) + own.begin);
  }

  int64_t index_;
  int64_t row_size_;
  int64_t classes_;
  DType dtype_;
};

class Output final : public Kernel {
 public:
  Output(const Value& node, const KernelContext& context)
      : index_(node.attributes().integer("index")),
        row_bytes_(bytes_of(node) / context.batch_rows),
        by_rows_(has_rows(node)) {}

  void run(const Call& call) const override {
    const Job& job = *call.job;
    const int64_t batch_start = job.position + call.step * job.batch_rows;
    const int64_t offset = by_rows_ ? (batch_start + job.share.begin + call.first_row) * row_bytes_
                                    : batch_start * (row_bytes_ / job.batch_rows);
    const Range own = call.team.share(row_bytes_ * call.rows, kLineBytes);
    std::copy_n(call.inputs.as<std::byte>(0) + own.begin, own.size(),
                job.result->outputs[index_].bytes().data() + offset + own.begin);
  }

 private:
  int64_t index_;
  int64_t row_bytes_;
  bool by_rows_;
};

class DealRows final : public Kernel {
 public:
  DealRows(const Value& node, const KernelContext& context)
      : row_bytes_(bytes_of(node) / context.batch_rows),
        // A loop gains rows if the results that mixed them are dropped.
        source_stride_(has_rows(node.input(0)) ? 0 : row_bytes_) {}

  void run(const Call& call) const override {
    const Range own = call.team.share(row_bytes_ * call.rows, kLineBytes);
    std::copy_n(call.inputs.as<std::byte>(0) + call.first_row * source_stride_ + own.begin,
                own.size(), call.outputs.as<std::byte>(0) + own.begin);
  }

 private:
  int64_t row_bytes_;
  int64_t source_stride_;
};

class AllReduce final : public Kernel {
 public:
  AllReduce(const Value& node, const KernelContext& context)
      : communicator_(*context.communicator), size_(size_of(node)) {}

  void run(const Call& call) const override {
    std::copy_n(call.inputs[0], size_, call.outputs[0]);
    communicator_.all_reduce({call.outputs[0], static_cast<size_t>(size_)});
  }

 private:
  Communicator& communicator_;
  int64_t size_;
};

template <class T>
class Rearrange final : public Kernel {
 public:
  Rearrange(LayoutChange change, const Value& node, const KernelContext& context)
      : routines_(context.routines),
        change_(std::move(change)),
        row_size_(size_of(node) / context.batch_rows) {
    for (StridedCopy& copy : change_.copies) copy.extents[0] /= context.batch_rows;
  }

  void run(const Call& call) const override {
    if (change_.fill) {
      const Range own = call.team.share(row_size_ * call.rows, kLineFloats);
      T fill;
      std::memcpy(&fill, change_.fill->bytes().data(), sizeof(T));
      std::fill_n(call.outputs.as<T>(0) + own.begin, own.size(), fill);
      call.team.wait();
    }
    for (const StridedCopy& copy : change_.copies) {
      copy_axis(copy, 0, call.team.share(copy.extents[0] * call.rows),
                call.inputs.as<T>(copy.input) + copy.source_offset,
                call.outputs.as<T>(0) + copy.target_offset);
    }
  }

 private:
  void copy_axis(const StridedCopy& copy, size_t axis, Range range, const T* source,
                 T* target) const {
    const int64_t from = copy.source_strides[axis];
    const int64_t to = copy.target_strides[axis];
    source += range.begin * from;
    target += range.begin * to;
    const size_t last = copy.extents.size() - 1;
    if (axis == last) return copy_line(source, from, target, to, range.size());
    for (int64_t i = 0; i < range.size(); ++i, source += from, target += to) {
      if (axis + 1 == last) {
        copy_line(source, copy.source_strides[last], target, copy.target_strides[last],
                  copy.extents[last]);
      } else {
        copy_axis(copy, axis + 1, {0, copy.extents[axis + 1]}, source, target);
      }
    }
  }

  void copy_line(const T* source, int64_t from, T* target, int64_t to, int64_t count) const {
    if (from != 1 || to != 1) {
      for (int64_t i = 0; i < count; ++i) target[i * to] = source[i * from];
    } else if constexpr (std::is_same_v<T, float>) {
      routines_.map[static_cast<int>(Function::kCopy)](target, source, nullptr, nullptr, count);
    } else {
      std::copy_n(source, count, target);
    }
  }

  const Routines& routines_;
  LayoutChange change_;
  int64_t row_size_;
};

}  // namespace

std::unique_ptr<Kernel> make_movement(const Step& step, const KernelContext& context) {
  const Value& node = step.nodes[0];
  if (node.is(opcode::input)) return std::make_unique<Input>(node, context);
  if (node.is(opcode::output)) return std::make_unique<Output>(node, context);
  if (node.is(opcode::deal_rows)) return std::make_unique<DealRows>(node, context);
  if (node.is(opcode::all_reduce)) return std::make_unique<AllReduce>(node, context);
  std::optional<LayoutChange> change = layout_change_of(node);
  if (!change) return nullptr;
  return with_bits_type(node.dtype(), [&]<class T>() -> std::unique_ptr<Kernel> {
    return std::make_unique<Rearrange<T>>(*change, node, context);
  });
}

}  // namespace cnnkit::cpu
