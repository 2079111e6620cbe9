#include "backend/cpu/kernels/typed_loops.h"

#include <algorithm>
#include <array>
#include <utility>

namespace cnnkit::cpu {
namespace {

template <class T>
using Held = std::conditional_t<std::is_same_v<T, bool>, float, T>;

template <Function kFunction, class T>
void map_whole(void* result, const void* a, const void* b, const void* c, int64_t count) {
  using Result = std::conditional_t<is_comparison(kFunction), float, T>;
  using First = std::conditional_t<kFunction == Function::kWhere, float, T>;
  constexpr int kOperands = operand_count(kFunction);
  for (int64_t i = 0; i < count; ++i) {
    const First first = static_cast<const First*>(a)[i];
    static_cast<Result*>(result)[i] = static_cast<Result>(compute_whole<kFunction, T>(
        kFunction == Function::kWhere ? first != 0 : static_cast<T>(first),
        kOperands > 1 ? static_cast<const T*>(b)[i] : T{},
        kOperands > 2 ? static_cast<const T*>(c)[i] : T{}));
  }
}

template <class T, int... kNumber>
constexpr auto whole_loops(std::integer_sequence<int, kNumber...> /*functions*/) {
  const auto loop = []<Function kFunction>() -> TypedLoop {
    if constexpr (has_whole_form(kFunction)) return map_whole<kFunction, T>;
    return nullptr;
  };
  return std::array{loop.template operator()<static_cast<Function>(kNumber)>()...};
}

template <class From, class To>
void cast(void* result, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  const auto* from = static_cast<const Held<From>*>(a);
  auto* to = static_cast<Held<To>*>(result);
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

TypedLoop typed_loop(const ElementwiseProgram::Instruction& instruction) {
  const DType from = held_as(instruction.operand_dtype);
  const DType to = instruction.dtype;
  if (instruction.function == Function::kCopy) {
    const bool only_copies =
        from == DType::kFloat32 && (to == from || to == instruction.operand_dtype);
    if (only_copies) return nullptr;
    return with_element_type(from, [to]<class From>() {
      return with_element_type(to, []<class To>() -> TypedLoop { return cast<From, To>; });
    });
  }
  if (is_floating(from) || instruction.function >= Function::kDropout) return nullptr;
  return with_whole_type(from, [&instruction]<class T>() {
    constexpr auto kLoops = whole_loops<T>(std::make_integer_sequence<int, kPureFunctionCount>());
    return kLoops[static_cast<int>(instruction.function)];
  });
}

Spreader spreader(DType dtype) {
  return with_element_type(dtype, []<class T>() -> Spreader { return spread<T>; });
}

}  // namespace cnnkit::cpu
