// Gather and scatter.
#include "ops/indexing.h"

#include <algorithm>
#include <cstring>

#include "backend/cpu/kernels/kernel.h"
#include "base/conversion.h"

namespace cnnkit::cpu {
namespace {

class IndexingKernel : public Kernel {
 protected:
  IndexingKernel(const Value& node, const KernelContext& context) : row_(indexing_of(node)) {
    row_.*row_.by_rows /= context.batch_rows;
  }

  Indexing geometry_of(const Call& call) const {
    Indexing geometry = row_;
    geometry.*row_.by_rows *= call.rows;
    return geometry;
  }

  int64_t line_at(int64_t index) const {
    if (index < -row_.length || index >= row_.length) fail_at_index(index, row_.length);
    return index < 0 ? index + row_.length : index;
  }

 private:
  Indexing row_;
};

template <class T>
class Gather final : public IndexingKernel {
 public:
  Gather(const Value& node, const KernelContext& context) : IndexingKernel(node, context) {}

  void run(const Call& call) const override {
    const auto [batches, outer, length, count, inner, by_rows] = geometry_of(call);
    const Range own = call.team.share(batches * outer * count);
    T* target = call.outputs.as<T>(0) + own.begin * inner;
    for (int64_t group = own.begin / count; group * count < own.end; ++group) {
      const T* table = call.inputs.as<T>(0) + group * length * inner;
      const int64_t* indices = call.inputs.as<int64_t>(1) + group / outer * count;
      const int64_t end = smaller(count, own.end - group * count);
      for (int64_t i = larger(0, own.begin - group * count); i < end; ++i, target += inner) {
        const T* line = table + line_at(indices[i]) * inner;
        if (inner == 1) {
          *target = *line;
        } else {
          std::memcpy(target, line, inner * sizeof(T));
        }
      }
    }
  }
};

/// Each thread owns some of the table's lines, and adds to them in the order of the indices. So the
/// sums do not depend on the number of threads.
template <class T>
class Scatter final : public IndexingKernel {
 public:
  Scatter(const Value& node, const KernelContext& context) : IndexingKernel(node, context) {}

  void run(const Call& call) const override {
    const auto [batches, outer, length, count, inner, by_rows] = geometry_of(call);
    const Range own = call.team.share(batches * outer * length);
    T* table = call.outputs.as<T>(0);
    std::fill_n(table + own.begin * inner, own.size() * inner, T{});
    for (int64_t group = own.begin / length; group * length < own.end; ++group) {
      const T* update = call.inputs.as<T>(0) + group * count * inner;
      const int64_t* indices = call.inputs.as<int64_t>(1) + group / outer * count;
      for (int64_t i = 0; i < count; ++i, update += inner) {
        const int64_t line = group * length + line_at(indices[i]);
        if (line >= own.begin && line < own.end) add(table + line * inner, update, inner);
      }
    }
  }

 private:
  static void add(T* __restrict sums, const T* __restrict terms, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      if constexpr (std::is_integral_v<T>) {
        sums[i] = compute_whole<Function::kAdd>(sums[i], terms[i], T{});
      } else {
        sums[i] += terms[i];
      }
    }
  }
};

}  // namespace

std::unique_ptr<Kernel> make_indexing(const Step& step, const KernelContext& context) {
  const Value& node = step.nodes[0];
  if (node.is(opcode::gather)) {
    return with_bits_type(node.dtype(), [&]<class T>() -> std::unique_ptr<Kernel> {
      return std::make_unique<Gather<T>>(node, context);
    });
  }
  if (!node.is(opcode::scatter)) return nullptr;
  if (is_floating(node.dtype())) return std::make_unique<Scatter<float>>(node, context);
  return with_whole_type(node.dtype(), [&]<class T>() -> std::unique_ptr<Kernel> {
    return std::make_unique<Scatter<T>>(node, context);
  });
}

}  // namespace cnnkit::cpu
