// Turns the scheduler's steps into tasks and library calls.
#pragma once

#include <unordered_map>

#include "backend/cuda/select.h"
#include "backend/cuda/sequence.h"
#include "ops/layout.h"

namespace cnnkit::cuda {

/// A part of a row, or of a step's results.
struct Field {
  DType dtype = DType::kFloat32;
  int64_t bytes = 0;
  int64_t offset = 0;
};

/// What the host and the tasks exchange.
struct Layout {
  /// In one row. An input that nothing reads has no bytes.
  std::vector<Field> inputs;
  int64_t row_bytes = 0;
  std::vector<Field> outputs = {};
  int64_t result_bytes = 0;

  /// The state of a job is the Control, a fault for each of these gathers and scatters, and then
  /// the totals in float64.
  Values lookups = {};
  int64_t state_bytes = 0;

  static int64_t fault_offset(int64_t lookup) {
    return int64_t{sizeof(Control)} + lookup * int64_t{sizeof(uint64_t)};
  }
  int64_t totals_offset() const { return fault_offset(std::ssize(lookups)); }
};

class Emitter {
 public:
  /// `share` is this rank's rows, which may be fewer than the graph was lowered for.
  Emitter(Context& context, Sequence& sequence, const LoweredGraph& graph, Range share,
          Rounding rounding, Communicator* communicator);

  void add_stage(const Stage& stage);

  const Layout& layout() const { return layout_; }
  Place state() const { return state_; }
  const std::vector<std::shared_ptr<Mirror>>& mirrors() const { return mirrors_; }
  /// Call once the sequence is arranged.
  void upload_constants() const;

 private:
  /// An extent of `value` that is a multiple of the batch, for this rank's rows.
  int64_t scaled(const Value& value, int64_t extent) const;
  Index elements(const Value& value) const;
  int64_t bytes(const Value& value) const { return elements(value) * bytes_of(value.dtype()); }
  Shape shape_of(const Value& value) const;
  Layout layout_of_graph() const;
  Place define(const Value& value);
  /// Of a constant, a variable, or a value that a step so far computes.
  Place place_of(const Value& value);
  Place place_of(const Variable& variable);
  Access access_of(const Step& step);

  // emitter.cpp
  void add_step(const Step& step);
  void add_input(const Step& step);
  void add_output(const Step& step);
  void add_all_reduce(const Step& step);
  void add_product(const Step& step);
  void add_convolution(const Step& step);
  void add_layout_change(const Step& step);
  /// With zeros, unless the bytes of an `element` are given.
  void add_fill(Place target, int64_t bytes, std::span<const std::byte> element = {});

  // emit_arithmetic.cpp
  void add_elementwise(const Step& step);
  void add_reduction(const Step& step);
  void add_indexing(const Step& step);
  void add_pool(const Step& step);
  void add_resample(const Step& step);

  // emit_effects.cpp
  void add_measure(const Step& step);
  void add_verdict();
  void add_update(const Step& step);
  void add_assign(const Step& step);
  void add_totals(const Step& step);

  Context& context_;
  Sequence& sequence_;
  const LoweredGraph& graph_;
  Range share_;
  Rounding rounding_;
  Communicator* communicator_;
  Layout layout_;
  Place state_;
  /// Holds nothing. The tasks that may halt a step write it, so that others can follow them.
  Place verdict_;
  bool results_last_ = false;
  std::unordered_map<Value, Place> places_;
  std::unordered_map<const void*, Place> variable_places_;
  std::vector<std::shared_ptr<Mirror>> mirrors_;
  Values constants_;
};

}  // namespace cnnkit::cuda
