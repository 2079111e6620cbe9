// Runs a fused elementwise program, four elements to a thread, and sums columns on the way.
#pragma once

#include <type_traits>

#include "backend/cuda/kernels/control.h"
#include "base/conversion.h"
#include "base/random.h"
#include "ops/functions.h"
#include "plan/elementwise_program.h"

namespace cnnkit::cuda {

struct Elementwise {
  static constexpr int kMostInstructions = 32;
  static constexpr int kMostLoads = 3 * kMostInstructions;
  static constexpr Index kMostSpan = 4 * kThreads;
  static constexpr int kMostSums = kSharedFloats / kMostSpan;

  /// Below kMostInstructions a register; from there on a load.
  using Operand = uint8_t;
  static constexpr uint8_t kNone = 255;

  /// How the four elements of a thread lie in an operand.
  enum class Pattern : uint8_t { kPlain, kAdjacent, kSame, kScattered };

  struct Load {
    uint8_t buffer;
    Pattern pattern;
    DType dtype;
    Divisor inner;
    Divisor run;  ///< how many elements read the same `inner` numbers

    CNNKIT_KERNEL Index place(Index element) const {
      const Index first = run.quotient(element) * inner.value();
      return first + inner.split(element);
    }
  };
  struct Instruction {
    Function function;
    Operand operands[3];
    uint8_t target;  ///< a register
    uint8_t output;  ///< a buffer, or kNone
    DType dtype;
    bool takes_wholes;
    float rate;
    uint64_t seed;
    Interleaving interleaving;
  };
  /// Each part writes one row of `columns` sums.
  struct Sum {
    Operand operand;
    uint8_t output;
    Index columns;
  };

  Index size;
  /// The elements that a block takes at a time. A multiple of four and of each sum's columns, so a
  /// thread meets the same columns every time.
  Index span;
  /// The place of the first element in the batch of all ranks, which keys random bits.
  int64_t first_index;
  uint8_t control;  ///< a buffer, or kNone if nothing is drawn
  int instruction_count;
  int sum_count;
  Sum sums[kMostSums];
  Instruction instructions[kMostInstructions];
  Load loads[kMostLoads];

  template <class Part>
  CNNKIT_KERNEL void run(const Part& part, Buffers buffers) const {
    part.each([&](int thread) {
      if (4 * thread >= span) return;
      const uint64_t step = control == kNone ? 0 : buffers.as<Control>(control)->random_step;
      float* partial = part.shared + 4 * thread;
      for (int i = 0; i < sum_count; ++i) lanes_at<4>(partial + i * kMostSpan) = {};
      Registers registers;
      for (Index at = part.number * span + 4 * thread; at < size; at += part.count * span) {
        for (int i = 0; i < instruction_count; ++i) {
          if (instructions[i].takes_wholes) {
            execute_on_wholes(instructions[i], registers, buffers, at);
          } else {
            execute(instructions[i], registers, buffers, at, step);
          }
        }
        for (int i = 0; i < sum_count; ++i) {
          const Quad terms = fetch<float>(sums[i].operand, registers, buffers, at);
          Quad total = lanes_at<4>(partial + i * kMostSpan);
          for (int l = 0; l < 4; ++l) total.lane[l] += at + l < size ? terms.lane[l] : 0.0F;
          lanes_at<4>(partial + i * kMostSpan) = total;
        }
      }
    });
    for (int i = 0; i < sum_count; ++i) {
      fold_rows(part, part.shared + i * kMostSpan, sums[i].columns, buffers[sums[i].output]);
    }
  }

 private:
  /// Registers hold whole numbers as int64, and all else as floats.
  template <class T>
  using Held =
      std::conditional_t<std::is_integral_v<T> && !std::is_same_v<T, bool>, int64_t, float>;
  using Wholes = Lanes<4, int64_t>;

  struct Registers {
    Quad floats[kMostInstructions];
    Wholes wholes[kMostInstructions];

    template <class T>
    CNNKIT_KERNEL Lanes<4, T>& at(int number) {
      if constexpr (std::is_integral_v<T>) {
        return wholes[number];
      } else {
        return floats[number];
      }
    }
  };

  template <class To, class From>
  CNNKIT_KERNEL static Lanes<4, To> convert(const Lanes<4, From>& values) {
    Lanes<4, To> result;
    for (int l = 0; l < 4; ++l) result.lane[l] = converted<To>(values.lane[l]);
    return result;
  }

  template <class T>
  CNNKIT_KERNEL Lanes<4, T> read(const Load& load, T* source, Index at) const {
    if (load.pattern == Pattern::kPlain) return lanes_at<4>(source + at);
    const Index place = load.place(at);
    if (load.pattern == Pattern::kAdjacent) return lanes_at<4>(source + place);
    const T first = source[place];
    Lanes<4, T> values = {{first, first, first, first}};
    if (load.pattern == Pattern::kSame) return values;
    for (int l = 1; l < 4; ++l) values.lane[l] = source[load.place(at + l < size ? at + l : at)];
    return values;
  }

  template <class T>
  CNNKIT_KERNEL_APART Lanes<4, T> read_converted(const Load& load, Buffers buffers,
                                                 Index at) const {
    return with_element_type(load.dtype, [&]<class Element>() {
      // The padding of a buffer of bools may hold any byte.
      using Stored = std::conditional_t<std::is_same_v<Element, bool>, uint8_t, Element>;
      return convert<T>(read(load, buffers.as<Stored>(load.buffer), at));
    });
  }

  template <class T>
  CNNKIT_KERNEL Lanes<4, T> fetch(Operand operand, Registers& registers, Buffers buffers,
                                  Index at) const {
    if (operand == kNone) return {};
    if (operand < kMostInstructions) return registers.at<T>(operand);
    const Load& load = loads[operand - kMostInstructions];
    if constexpr (std::is_same_v<T, float>) {
      if (load.dtype == DType::kFloat32) return read(load, buffers[load.buffer], at);
    }
    return read_converted<T>(load, buffers, at);
  }

  template <class T>
  CNNKIT_KERNEL static void keep(const Instruction& instruction, const Lanes<4, T>& result,
                                 Registers& registers, Buffers buffers, Index at) {
    registers.at<Held<T>>(instruction.target) = convert<Held<T>>(result);
    if (instruction.output != kNone) lanes_at<4>(buffers.as<T>(instruction.output) + at) = result;
  }

  template <class T>
  CNNKIT_KERNEL_APART static void keep_converted(const Instruction& instruction, Lanes<4, T> result,
                                                 Registers& registers, Buffers buffers, Index at) {
    with_element_type(instruction.dtype, [&]<class Element>() {
      keep(instruction, convert<Element>(result), registers, buffers, at);
    });
  }

  CNNKIT_KERNEL void execute(const Instruction& instruction, Registers& registers, Buffers buffers,
                             Index at, uint64_t step) const {
    const Quad a = fetch<float>(instruction.operands[0], registers, buffers, at);
    const Quad b = fetch<float>(instruction.operands[1], registers, buffers, at);
    const Quad c = fetch<float>(instruction.operands[2], registers, buffers, at);
    Quad result;
    if (instruction.function < Function::kDropout) {
      with_constant<kPureFunctionCount>(static_cast<int>(instruction.function), [&]<int kNumber>() {
        constexpr auto kFunction = static_cast<Function>(kNumber);
        for (int l = 0; l < 4; ++l) {
          result.lane[l] = compute<ScalarMath, kFunction>(a.lane[l], b.lane[l], c.lane[l]);
        }
      });
    } else {
      const uint64_t key = random_key(instruction.seed, step);
      const Interleaving& held = instruction.interleaving;
      for (int l = 0; l < 4; ++l) {
        int64_t place = first_index + at + l;
        if (held.parts > 1) place = held.true_place(place);
        const auto bits = static_cast<float>(random_bits(static_cast<uint32_t>(place), key));
        result.lane[l] = instruction.function == Function::kDropout
                             ? drop_out<ScalarMath>(a.lane[l], bits, instruction.rate)
                             : uniform_from(bits);
      }
    }
    if (instruction.dtype == DType::kFloat32)
      return keep(instruction, result, registers, buffers, at);
    keep_converted(instruction, result, registers, buffers, at);
  }

  /// In int64, whose low bits are what a narrower type would give.
  CNNKIT_KERNEL_APART void execute_on_wholes(const Instruction& instruction, Registers& registers,
                                             Buffers buffers, Index at) const {
    const Operand first = instruction.operands[0];
    const Wholes a =
        instruction.function == Function::kWhere
            ? convert<int64_t>(convert<bool>(fetch<float>(first, registers, buffers, at)))
            : fetch<int64_t>(first, registers, buffers, at);
    const Wholes b = fetch<int64_t>(instruction.operands[1], registers, buffers, at);
    const Wholes c = fetch<int64_t>(instruction.operands[2], registers, buffers, at);
    Wholes result = {};
    with_constant<kPureFunctionCount>(static_cast<int>(instruction.function), [&]<int kNumber>() {
      constexpr auto kFunction = static_cast<Function>(kNumber);
      for (int l = 0; l < 4; ++l)
        result.lane[l] = compute_whole<kFunction>(a.lane[l], b.lane[l], c.lane[l]);
    });
    keep_converted(instruction, result, registers, buffers, at);
  }

  /// Adds the lower half of the rows to the upper until one is left.
  template <class Part>
  CNNKIT_KERNEL void fold_rows(const Part& part, float* table, Index columns, float* output) const {
    for (Index rows = span / columns; rows > 1; rows = (rows + 1) / 2) {
      const Index moved = rows / 2 * columns;
      const Index kept = (rows + 1) / 2 * columns;
      part.each([&](int thread) {
        for (Index i = thread; i < moved; i += kThreads) table[i] += table[kept + i];
      });
    }
    part.each([&](int thread) {
      for (Index i = thread; i < columns; i += kThreads) {
        output[part.number * columns + i] = table[i];
      }
    });
  }
};

}  // namespace cnnkit::cuda
