// BatchNormalization in training with a max pool behind it.
//
// The layer keeps or reverses the order of each channel, as the sign of its gamma says. So the pool
// goes first, while the image is in the cache, and only its winners are normalized. They also give
// the gradient's sums, which leaves one pass over the whole image: its own gradient.
#pragma once

#include "graph/node.h"

namespace cnnkit::opcode {

/// (x, signs), with a pool's attributes. Its results are the element of each window that is largest
/// times its channel's sign, and that one's "max_pool_index". It passes over NaN.
extern const Op signed_max_pool;
/// The operands of a "denormalize" and an index, with the attributes of a "max_pool_gradient". The
/// upstream gradient is that of the pool's result.
extern const Op unpooling_denormalize;

}  // namespace cnnkit::opcode

namespace cnnkit::cpu {

/// Call it before the layer's passes are matched, which it leaves as elementwise ops.
Values pool_before_normalizing(const Values& roots);

/// Takes the gradient of such a pool into the "denormalize" that reads it.
Value fuse_unpooling(const Value& denormalize);

}  // namespace cnnkit::cpu
