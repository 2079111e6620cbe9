// Turns the scheduler's steps into tasks and library calls.
#pragma once

#include <unordered_map>

#include "backend/cuda/select.h"
#include "backend/cuda/sequence.h"
#include "ops/layout.h"

namespace cnnkit::cuda {

/// The floats that each input has in a row, and each output in a step.
struct RecordLayout {
  Integers row_floats;  ///< 0 for an input that nothing reads
  Integers output_floats;
};

class Emitter {
 public:
  /// `share` is this rank's rows, which may be fewer than the graph was lowered for.
  Emitter(Context& context, Sequence& sequence, Place control, const LoweredGraph& graph,
          Range share, Rounding rounding, Communicator* communicator);

  void add_stage(const Stage& stage);
  /// Of a constant, a variable, or a value that a step so far computes.
  Place place_of(const Value& value);
  Place place_of(const Variable& variable);

  const RecordLayout& layout() const { return layout_; }
  const std::vector<std::shared_ptr<Mirror>>& mirrors() const { return mirrors_; }
  /// Call once the sequence is arranged.
  void upload_constants() const;

 private:
  /// An extent of `value` that is a multiple of the batch, for this rank's rows.
  int64_t scaled(const Value& value, int64_t extent) const;
  Index elements(const Value& value) const;
  Shape shape_of(const Value& value) const;
  Place define(const Value& value);
  Access access_of(const Step& step);

  // emitter.cpp
  void add_step(const Step& step);
  void add_gather(const Step& step);
  void add_output(const Step& step);
  void add_all_reduce(const Step& step);
  void add_product(const Step& step);
  void add_convolution(const Step& step);
  void add_conversion(const Step& step);
  void add_layout_change(const Step& step);
  void add_copy(const StridedCopy& copy, Place source, Place target, bool follows_fill);
  void add_fill(Place target, int64_t floats, float value);

  // emit_arithmetic.cpp
  void add_elementwise(const Step& step);
  void add_reduction(const Step& step);
  void add_pool(const Step& step);
  void add_resample(const Step& step);

  Context& context_;
  Sequence& sequence_;
  Place control_;
  int64_t planned_rows_;
  Range share_;
  Rounding rounding_;
  Communicator* communicator_;
  RecordLayout layout_;
  bool results_last_ = false;
  std::unordered_map<Value, Place> places_;
  std::unordered_map<const void*, Place> variable_places_;
  std::vector<std::shared_ptr<Mirror>> mirrors_;
  Values constants_;
};

}  // namespace cnnkit::cuda
