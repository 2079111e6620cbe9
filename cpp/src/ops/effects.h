// The ops by which a step changes variables and totals. plan/effects.cpp puts them in order.
#pragma once

#include "cnnkit/optimizer.h"
#include "graph/node.h"
#include "ops/update_rules.h"

namespace cnnkit {

/// What an "apply_gradients" acts on.
struct UpdateTarget {
  std::shared_ptr<Optimizer> optimizer;
  std::vector<Variable> variables;
};

inline const UpdateTarget& update_target(const Value& update) {
  return parameters_of(update).get<UpdateTarget>();
}

namespace opcode {
/// (weights..., gradients...), as the caller's graph has it. The planner replaces it by a
/// "measure" and an "update" or "update_in_place".
extern const Op& apply_gradients;
/// (gradients..., others...; gradients). Its float64 result has a row for each part of the work,
/// as the back end divides it. A row has the sum of the squares of each gradient, and then of all
/// of them, or NaN unless the others are finite too. Rows may be padded.
extern const Op& measure;
/// Operands as in UpdateOperands. Its results are the new weights and then the new slots.
extern const Op& update;
/// The same, where the operands are the variables themselves and nothing reads the results.
extern const Op& update_in_place;
/// (variables..., values...)
extern const Op& assign;
/// (one value for each total...)
extern const Op& add_to_totals;
}  // namespace opcode

struct MeasureLayout {
  int64_t parts;
  int64_t stride;
  int64_t gradients;

  /// Over all the parts, in their order.
  CNNKIT_SHARED double sum(const double* measure, int64_t gradient) const {
    double found = 0;
    for (int64_t part = 0; part < parts; ++part) found += measure[part * stride + gradient];
    return found;
  }
  CNNKIT_SHARED double total(const double* measure) const { return sum(measure, gradients); }
};

inline MeasureLayout measure_layout(const Value& measure) {
  return {measure.shape()[0], measure.shape()[1], measure.attributes().integer("gradients")};
}

/// The places of an update's operands: weights, each weight's slots, gradients, and the measure.
/// The results of an "update" are in the places of the operands that they replace.
struct UpdateOperands {
  /// Which of the step's updates it is, for its settings and factors in a Job.
  int64_t turn;
  Update rule;
  /// For each weight, whether weight decay applies.
  Integers decays;

  explicit UpdateOperands(const Attributes& attributes)
      : turn(attributes.integer("turn")),
        rule(static_cast<Update>(attributes.integer("rule"))),
        decays(attributes.integers("decays")) {}

  int64_t weights() const { return std::ssize(decays); }
  int64_t slots() const { return slot_count(rule); }
  int64_t slot(int64_t weight, int64_t number) const {
    return weights() + weight * slots() + number;
  }
  int64_t gradient(int64_t weight) const { return weights() * (1 + slots()) + weight; }
  int64_t measure() const { return gradient(weights()); }
};

}  // namespace cnnkit
