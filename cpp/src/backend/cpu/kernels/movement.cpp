// Kernels that only move data: in from the caller, out again, between ranks and between layouts.
#include <algorithm>

#include "backend/cpu/kernels/kernel.h"
#include "base/check.h"
#include "base/memory.h"
#include "ops/layout.h"

namespace cnnkit::cpu {
namespace {

class Gather final : public Kernel {
 public:
  Gather(const Value& node, const KernelContext& context)
      : index_(node.attributes().integer("index")),
        row_size_(size_of(node) / context.batch_rows),
        classes_(context.label_classes[index_]) {}

  void run(const Call& call) const override {
    const Range own = call.team.share(call.rows);
    RowSelection rows = call.job->rows_of(call.step);
    rows.first += call.first_row + own.begin;
    rows.count = own.size();
    float* target = call.outputs[0] + own.begin * row_size_;
    gather_rows(call.job->arrays[index_], rows, target);
    if (classes_ > 0) check_gathered_labels(target, rows, row_size_, classes_);
  }

 private:
  int64_t index_;
  int64_t row_size_;
  int64_t classes_;
};

class Output final : public Kernel {
 public:
  Output(const Value& node, const KernelContext& context)
      : index_(node.attributes().integer("index")),
        row_size_(size_of(node) / context.batch_rows),
        by_rows_(has_rows(node)) {}

  void run(const Call& call) const override {
    const Job& job = *call.job;
    const int64_t batch_start = job.position + call.step * job.batch_rows;
    const int64_t offset = by_rows_ ? (batch_start + job.share.begin + call.first_row) * row_size_
                                    : batch_start * (row_size_ / job.batch_rows);
    const Range own = call.team.share(row_size_ * call.rows, kLineFloats);
    std::copy_n(call.inputs[0] + own.begin, own.size(),
                job.result->outputs[index_].data() + offset + own.begin);
  }

 private:
  int64_t index_;
  int64_t row_size_;
  bool by_rows_;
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
      std::fill_n(call.outputs[0] + own.begin, own.size(), *change_.fill);
      call.team.wait();
    }
    for (const StridedCopy& copy : change_.copies) {
      copy_axis(copy, 0, call.team.share(copy.extents[0] * call.rows),
                call.inputs[copy.input] + copy.source_offset, call.outputs[0] + copy.target_offset);
    }
  }

 private:
  void copy_axis(const StridedCopy& copy, size_t axis, Range range, const float* source,
                 float* target) const {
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

  void copy_line(const float* source, int64_t from, float* target, int64_t to,
                 int64_t count) const {
    if (from == 1 && to == 1) {
      routines_.map[static_cast<int>(Function::kCopy)](target, source, nullptr, nullptr, count);
    } else {
      for (int64_t i = 0; i < count; ++i) target[i * to] = source[i * from];
    }
  }

  const Routines& routines_;
  LayoutChange change_;
  int64_t row_size_;
};

}  // namespace

std::unique_ptr<Kernel> make_gather(const Step& step, const KernelContext& context) {
  return std::make_unique<Gather>(step.nodes[0], context);
}

std::unique_ptr<Kernel> make_output(const Step& step, const KernelContext& context) {
  return std::make_unique<Output>(step.nodes[0], context);
}

std::unique_ptr<Kernel> make_all_reduce(const Step& step, const KernelContext& context) {
  return std::make_unique<AllReduce>(step.nodes[0], context);
}

std::unique_ptr<Kernel> make_layout_change(const Step& step, const KernelContext& context) {
  std::optional<LayoutChange> change = layout_change_of(step.nodes[0]);
  if (!change) fail("the CPU has no kernel for '", step.nodes[0].op(), "'");
  return std::make_unique<Rearrange>(std::move(*change), step.nodes[0], context);
}

}  // namespace cnnkit::cpu
