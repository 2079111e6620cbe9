// What the back ends ask of resampling.
#pragma once

#include "graph/op.h"
#include "ops/resampling.h"

namespace cnnkit {

namespace opcode {
extern const Op &resample, &resample_gradient;
}

/// Of either op.
Resampling resampling_of(const Value& value);

}  // namespace cnnkit
