#include "ops/targets.h"

#include "ops/logits.h"
#include "ops/rules.h"

namespace cnnkit {
namespace {

void check_prediction(const Value& y_pred) {
  check(y_pred.rank() > 0, "predictions need at least one axis, but are a scalar.");
  const Value source = before_rearranging(y_pred);
  check(!source.is(opcode::softmax) || source.shape().back() != 1,
        "softmax over one unit is always 1. Use sigmoid, or one unit for each class.");
}

// Whether the target is one number, or one fixed row for a batch of any size.
bool serves_all_rows(const Value& y_true, const Value& y_pred) {
  if (y_true.rank() == 0) return true;
  Shape row = y_true.shape();
  if (y_true.rank() == y_pred.rank() && row[0] == 1) row.erase(row.begin());
  return y_pred.shape()[0] == kUnknown && element_count(row) != kUnknown &&
         row == Shape(y_pred.shape().begin() + 1, y_pred.shape().end());
}

constexpr Op kOps[] = {
    target_macro("aligned_targets", "",
                 [](const Values& in, const Attributes&) {
                   const Value target = aligned(in[0], in[1]).first;
                   return target.rank() > in[1].rank() ? ops::squeeze(target, -1) : target;
                 }),
};

}  // namespace

int64_t checked_axis(int64_t axis, const Value& x) {
  check(axis >= -x.rank() && axis < x.rank(), "axis ", axis,
        " is out of range for predictions of shape ", x.shape(), ".");
  return axis < 0 ? axis + x.rank() : axis;
}

std::pair<Value, Value> aligned(const Value& y_true, const Value& y_pred) {
  check_prediction(y_pred);
  Value target = serves_all_rows(y_true, y_pred) ? ops::broadcast_like(y_true, y_pred) : y_true;
  Value output = y_pred;
  if (target.rank() + 1 == y_pred.rank() && y_pred.shape().back() == 1) {
    target = ops::expand_dims(y_true, -1);
  } else if (y_true.rank() == y_pred.rank() + 1 && y_true.shape().back() == 1) {
    if (y_pred.rank() == 1) {
      output = ops::expand_dims(y_pred, -1);
    } else {
      target = ops::squeeze(y_true, -1);
    }
  }
  const bool has_no_classes = target.rank() < output.rank() || target.shape().back() == 1;
  check(same_extents(target.shape(), output.shape()), "targets of shape ", y_true.shape(),
        " do not match predictions of shape ", y_pred.shape(), ".",
        has_no_classes ? " If they are class numbers, use a sparse loss or metric, or "
                         "to_categorical; if not, give the last layer one unit."
                       : " Give the last layer one unit for each target.");
  return {target, output};
}

int64_t class_count(const Value& output) {
  const int64_t classes = output.shape().back();
  check(classes != kUnknown, "the class axis of ", output.shape(), " needs a known size.");
  check(classes > 1, "predictions of shape ", output.shape(),
        " have one class. Use a binary loss or metric, or one unit for each class.");
  return classes;
}

Value aligned_labels(const Value& y_true, const Value& y_pred, int64_t axis) {
  check_prediction(y_pred);
  axis = checked_axis(axis, y_pred);
  Value labels = y_true;
  if (y_true.rank() == y_pred.rank() && y_true.shape()[axis] == 1) {
    labels = ops::squeeze(y_true, axis);
  } else if (y_true.rank() == y_pred.rank() && y_true.shape().back() == 1) {
    labels = ops::squeeze(y_true, -1);
  }
  Shape expected = y_pred.shape();
  expected.erase(expected.begin() + axis);
  check(same_extents(labels.shape(), expected), "expected class numbers of shape ", expected,
        " for predictions of shape ", y_pred.shape(), ", but got ", y_true.shape(),
        ". For one-hot targets, use the loss or metric without \"sparse\" in its name.");
  return labels;
}

std::span<const Op> target_ops() { return kOps; }

}  // namespace cnnkit
