#include "backend/cpu/kernels/typed_loops.h"

#include <algorithm>
#include <array>
#include <utility>

namespace cnnkit::cpu {
namespace {

template <class T>
using Held = std::conditional_t<std::is_same_v<T, bool>, float, T>;

template <Function kFunction, class T>
void map_whole(float* result, const float* a, const float* b, const float* c, int64_t count) {
  using Result = std::conditional_t<is_comparison(kFunction), float, T>;
  using First = std::conditional_t<kFunction == Function::kWhere, float, T>;
  constexpr int kOperands = operand_count(kFunction);
  for (int64_t i = 0; i < count; ++i) {
    const First first = reinterpret_cast<const First*>(a)[i];
    reinterpret_cast<Result*>(result)[i] = static_cast<Result>(compute_whole<kFunction, T>(
        kFunction == Function::kWhere ? first != 0 : static_cast<T>(first),
        kOperands > 1 ? reinterpret_cast<const T*>(b)[i] : T{},
        kOperands > 2 ? reinterpret_cast<const T*>(c)[i] : T{}));
  }
}

template <class T, int... kNumber>
constexpr auto whole_loops(std::integer_sequence<int, kNumber...> /*functions*/) {
  const auto loop = []<Function kFunction>() -> Routines::Map {
    if constexpr (has_whole_form(kFunction)) return map_whole<kFunction, T>;
    return nullptr;
  };
  return std::array{loop.template operator()<static_cast<Function>(kNumber)>()...};
}

template <class From, class To>
void cast(float* result, const float* a, const float* /*b*/, const float* /*c*/, int64_t count) {
  const auto* from = reinterpret_cast<const Held<From>*>(a);
  auto* to = reinterpret_cast<Held<To>*>(result);
  for (int64_t i = 0; i < count; ++i) to[i] = converted<Held<To>>(converted<To>(from[i]));
}

template <class T>
void spread(void* held, const void* stored, int64_t first, int64_t count,
            const Repetition& repetition) {
  // Compilers vectorise a bool that is read as a byte.
  const auto* source =
      static_cast<const std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>*>(stored);
  auto* target = static_cast<Held<T>*>(held);
  const auto [repeat, inner, periodic] = repetition;
  for (int64_t at = first, run = 0; at < first + count; at += run, target += run) {
    const int64_t left = first + count - at;
    if (repetition.is_plain()) {
      run = left;
      std::copy_n(source + at, run, target);
    } else if (inner == 1) {
      run = periodic ? left : smaller(left, repeat - at % repeat);
      std::fill_n(target, run, source[periodic ? 0 : at / repeat]);
    } else {
      run = smaller(left, inner - at % inner);
      std::copy_n(source + (periodic ? 0 : at / (repeat * inner) * inner) + at % inner, run,
                  target);
    }
  }
}

}  // namespace

bool only_copies(const ElementwiseProgram::Instruction& instruction) {
  const DType to = instruction.dtype;
  return instruction.function == Function::kCopy &&
         (to == instruction.operand_dtype || to == held_as(instruction.operand_dtype));
}

Routines::Map loop_of(const ElementwiseProgram::Instruction& instruction,
                      const Routines& routines) {
  if (instruction.function >= Function::kDropout) return nullptr;
  const Routines::Map of_floats = routines.map[static_cast<int>(instruction.function)];
  const DType from = held_as(instruction.operand_dtype);
  const DType to = instruction.dtype;
  if (instruction.function == Function::kCopy) {
    if (from == DType::kFloat32 && only_copies(instruction)) return of_floats;
    return with_element_type(from, [to]<class From>() {
      return with_element_type(to, []<class To>() -> Routines::Map { return cast<From, To>; });
    });
  }
  if (is_floating(from)) return of_floats;
  return with_whole_type(from, [&instruction]<class T>() {
    constexpr auto kLoops = whole_loops<T>(std::make_integer_sequence<int, kPureFunctionCount>());
    return kLoops[static_cast<int>(instruction.function)];
  });
}

Spreader spreader(DType dtype) {
  return with_element_type(dtype, []<class T>() -> Spreader { return spread<T>; });
}

}  // namespace cnnkit::cpu
