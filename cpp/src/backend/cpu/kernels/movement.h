// Lets steps read the caller's arrays where they lie.
#pragma once

#include "backend/executable.h"

namespace cnnkit::cpu {

/// Those rows of a step's input. Null unless they are consecutive floats, and followed by more of
/// the array, since loops read up to a vector past the end.
const std::byte* input_rows(const Job& job, int64_t index, int64_t step, Range rows);

}  // namespace cnnkit::cpu
