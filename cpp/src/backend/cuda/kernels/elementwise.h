// Runs a fused elementwise program, four elements to a thread, and sums columns on the way.
#pragma once

#include "backend/cuda/kernels/control.h"
#include "base/random.h"
#include "ops/functions.h"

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
    float rate;
    uint64_t seed;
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
  uint32_t first_index;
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
      const uint64_t step = control == kNone ? 0 : control_at(buffers[control]).random_step;
      float* partial = part.shared + 4 * thread;
      for (int i = 0; i < sum_count; ++i) lanes_at<4>(partial + i * kMostSpan) = {};
      Quad registers[kMostInstructions];
      for (Index at = part.number * span + 4 * thread; at < size; at += part.count * span) {
        for (int i = 0; i < instruction_count; ++i) {
          execute(instructions[i], registers, buffers, at, step);
        }
        for (int i = 0; i < sum_count; ++i) {
          const Quad terms = fetch(sums[i].operand, registers, buffers, at);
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
  CNNKIT_KERNEL Quad fetch(Operand operand, const Quad* registers, Buffers buffers,
                           Index at) const {
    if (operand == kNone) return {};
    if (operand < kMostInstructions) return registers[operand];
    const Load& load = loads[operand - kMostInstructions];
    float* source = buffers[load.buffer];
    if (load.pattern == Pattern::kPlain) return lanes_at<4>(source + at);
    const Index place = load.place(at);
    if (load.pattern == Pattern::kAdjacent) return lanes_at<4>(source + place);
    const float first = source[place];
    Quad values = {{first, first, first, first}};
    if (load.pattern == Pattern::kSame) return values;
    for (int l = 1; l < 4; ++l) values.lane[l] = source[load.place(at + l < size ? at + l : at)];
    return values;
  }

  CNNKIT_KERNEL void execute(const Instruction& instruction, Quad* registers, Buffers buffers,
                             Index at, uint64_t step) const {
    const Quad a = fetch(instruction.operands[0], registers, buffers, at);
    const Quad b = fetch(instruction.operands[1], registers, buffers, at);
    const Quad c = fetch(instruction.operands[2], registers, buffers, at);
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
      for (int l = 0; l < 4; ++l) {
        const auto bits = static_cast<float>(random_bits<uint32_t>(first_index + at + l, key));
        result.lane[l] = instruction.function == Function::kDropout
                             ? drop_out<ScalarMath>(a.lane[l], bits, instruction.rate)
                             : uniform_from(bits);
      }
    }
    registers[instruction.target] = result;
    if (instruction.output != kNone) lanes_at<4>(buffers[instruction.output] + at) = result;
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
