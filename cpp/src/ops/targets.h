// How losses and accuracies pair targets with predictions.
#pragma once

#include <utility>

#include "graph/op.h"

namespace cnnkit {

/// An axis of the predictions `x`, counted from the front.
int64_t checked_axis(int64_t axis, const Value& x);

/// Targets and predictions in one shape. Broadcasting would compare each sample with every other.
std::pair<Value, Value> aligned(const Value& y_true, const Value& y_pred);

/// Class numbers, shaped as `y_pred` without `axis`.
Value aligned_labels(const Value& y_true, const Value& y_pred, int64_t axis = -1);

/// The extent of the last axis, which must be known and above 1.
int64_t class_count(const Value& output);

/// A macro of (y_true, y_pred).
constexpr Op target_macro(std::string_view name, std::string_view options,
                          decltype(Op::define) define) {
  return {.name = name, .min_inputs = 2, .max_inputs = 2, .options = options, .define = define};
}

template <Value (*Function)(const Value&, const Value&)>
constexpr Op plain_macro(std::string_view name) {
  return target_macro(name, "",
                      [](const Values& in, const Attributes&) { return Function(in[0], in[1]); });
}

}  // namespace cnnkit
