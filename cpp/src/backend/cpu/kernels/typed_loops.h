// The loops of an elementwise pass over dtypes other than float32.
#pragma once

#include "backend/cpu/routines.h"
#include "base/conversion.h"
#include "plan/elementwise_program.h"

namespace cnnkit::cpu {

/// Inside a pass, a bool is a float that is 0 or 1, so that masks cost the float loops nothing.
inline DType held_as(DType dtype) { return dtype == DType::kBool ? DType::kFloat32 : dtype; }

/// Null for a draw. Operands and result are as they are held, and are passed as float* whatever
/// that is.
Routines::Map loop_of(const ElementwiseProgram::Instruction& instruction, const Routines& routines);

/// Whether the result, as it is held, is the operand.
bool only_copies(const ElementwiseProgram::Instruction& instruction);

/// Writes elements first .. first + count of an operand as they are held.
using Spreader = void (*)(void* held, const void* stored, int64_t first, int64_t count,
                          const Repetition& repetition);
Spreader spreader(DType dtype);

}  // namespace cnnkit::cpu
