// Keeps the rows of batches that are joined end to end, as a GAN joins its real and its fake ones.
//
// In their true order, such rows belong to no one row of the batch, which would bar depth-first
// stages and ranks. So they are held interleaved: each row's parts lie together. Most ops cannot
// tell, and the true order is restored before any that can.
#pragma once

#include <unordered_map>

#include "graph/node.h"

namespace cnnkit {

class Stacking {
 public:
  /// with_inputs, for operands that have concrete shapes and may be interleaved.
  Value rebuild(const Value& old, Values operands);
  /// Returns `twin`, which has the elements of `value` in the same order.
  Value held_like(const Value& value, Value twin);
  Value in_true_order(const Value& value) const;
  bool empty() const { return stacks_.empty(); }

 private:
  /// Block `b * rows + r` of the true value is held at `r * parts + b`.
  struct Stack {
    int64_t parts;
    int64_t rows;
    bool operator==(const Stack&) const = default;
  };

  const Stack* stack_of(const Value& value) const;
  Value interleaved(const Values& parts);
  Value drawing_in_true_order(const Value& value, Stack stack) const;
  Value sliced(const Value& slice) const;

  std::unordered_map<Value, Stack> stacks_;
};

}  // namespace cnnkit
