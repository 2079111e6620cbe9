// Runs an elementwise program block by block, so that its intermediate values stay in L1.
#include <algorithm>
#include <array>
#include <utility>

#include "backend/cpu/kernels/kernel.h"
#include "base/memory.h"
#include "base/random.h"
#include "plan/elementwise_program.h"

namespace cnnkit::cpu {
namespace {

constexpr int64_t kBlock = 512;
/// A shorter period is written out to a whole block once a call; a longer one is walked in place.
constexpr int64_t kLongPeriod = 256;
constexpr size_t kMostSlots = 4 * kMaxFusedOps;

class Elementwise final : public Kernel {
 public:
  Elementwise(const Step& step, const KernelContext& context)
      : routines_(context.routines),
        program_(compile_elementwise(step)),
        row_size_(program_.size / context.batch_rows),
        by_rows_(works_by_rows(step.nodes[0])) {
    sum_copies = context.threads;

    const int64_t block = smaller(kBlock, row_size_ * context.most_rows);
    for (const auto& load : program_.loads) {
      const Repetition& repetition = load.repetition;
      const int64_t phases = is_short(repetition) ? repetition.inner : 0;
      places_.push_back(repetition.is_plain() ? 0 : reserve(block + phases));
    }
    assign_registers(block);
    for (const auto& sum : program_.sums) {
      total_places_.push_back(state_floats / 2);
      if (sum.columns < kLongPeriod) state_floats += 2 * sum.columns;
      sum_places_.push_back(sum.columns < kLongPeriod ? reserve(block + 3 * sum.columns) : 0);
    }
  }

  void run(const Call& call) const override {
    const Range own = call.team.share(row_size_ * call.rows, kLineFloats);
    const int64_t block = smaller(kBlock, own.size());
    begin(call, own, block);
    // The slot before the first is the null operand, number -1.
    std::array<const float*, kMostSlots + 1> storage;
    storage[0] = nullptr;
    const float** slots = storage.data() + 1;
    for (int64_t at = own.begin; at < own.end; at += kBlock) {
      const int64_t count = smaller(kBlock, own.end - at);

      size_t slot = 0;
      for (const auto& load : program_.loads) {
        slots[slot] = fetch(load, call, call.scratch + places_[slot], at, count);
        ++slot;
      }
      for (const auto& instruction : program_.instructions) {
        float* result = instruction.output >= 0 ? call.outputs[instruction.output] + at
                                                : call.scratch + places_[slot];
        const auto& [a, b, c] = instruction.operands;
        if (instruction.function < Function::kDropout) {
          routines_.map[static_cast<int>(instruction.function)](result, slots[a], slots[b],
                                                                slots[c], count);
        } else {
          const int64_t row = by_rows_ ? call.job->share.begin + call.first_row : 0;
          const uint64_t key = random_key(instruction.seed, call.job->random_step + call.step);
          routines_.draw(result, slots[a], count, row * row_size_ + at, key, instruction.rate);
        }
        slots[slot++] = result;
      }
      for (size_t i = 0; i < program_.sums.size(); ++i) {
        add_to_columns(i, call, slots[program_.sums[i].operand], at, count);
      }
    }
    for (size_t i = 0; i < program_.sums.size(); ++i) fold_columns(i, call, block);
  }

  bool can_overwrite(int64_t input, int64_t output) const override {
    const auto& instructions = program_.instructions;
    const auto writer = std::find_if(instructions.begin(), instructions.end(),
                                     [output](const auto& each) { return each.output == output; });
    for (size_t slot = 0; slot < program_.loads.size(); ++slot) {
      const auto& load = program_.loads[slot];
      if (load.input != input) continue;
      if (!load.repetition.is_plain() ||
          std::cmp_greater(last_reader_[slot], writer - instructions.begin()))
        return false;
    }
    return true;
  }

 private:
  static bool is_short(const Repetition& repetition) {
    return repetition.periodic && repetition.inner < kLongPeriod;
  }

  /// Where element `at` falls in a period. Most periods are powers of two, and division is slow.
  static int64_t phase(int64_t at, int64_t period) {
    if ((period & (period - 1)) == 0) return at & (period - 1);
    return at < period ? at : at % period;
  }

  static int64_t partial_sums_size(int64_t block, int64_t columns) {
    return round_up(block + columns - 1, columns);
  }

  int64_t reserve(int64_t floats) {
    return std::exchange(scratch_floats,
                         scratch_floats + round_up(floats, kLineFloats) + kLineFloats);
  }

  /// A result takes the block of one that is no longer needed, which may be its own operand.
  void assign_registers(int64_t block) {
    const size_t loads = program_.loads.size();
    const auto& instructions = program_.instructions;
    last_reader_.resize(loads + instructions.size());
    for (size_t i = 0; i < instructions.size(); ++i) {
      for (const int operand : instructions[i].operands) {
        if (operand >= 0) last_reader_[operand] = i;
      }
    }
    for (const auto& sum : program_.sums) last_reader_[sum.operand] = instructions.size();
    std::vector<int64_t> idle;
    for (size_t i = 0; i < instructions.size(); ++i) {
      for (size_t earlier = 0; earlier < i; ++earlier) {
        const bool ends = last_reader_[loads + earlier] == i && instructions[earlier].output < 0;
        if (ends) idle.push_back(places_[loads + earlier]);
      }
      if (instructions[i].output >= 0) {
        places_.push_back(0);
        continue;
      }
      if (idle.empty()) idle.push_back(reserve(block));
      places_.push_back(idle.back());
      idle.pop_back();
    }
  }

  void begin(const Call& call, Range own, int64_t block) const {
    for (size_t slot = 0; slot < program_.loads.size(); ++slot) {
      const auto& [input, repetition] = program_.loads[slot];
      if (!is_short(repetition)) continue;
      const int64_t length = block + (own.end > block ? repetition.inner - 1 : 0);
      routines_.repeat(call.scratch + places_[slot], call.inputs[input], 0, length, length + 1,
                       repetition.inner);
    }
    for (size_t i = 0; i < program_.sums.size(); ++i) {
      const auto& sum = program_.sums[i];
      if (call.is_first) std::fill_n(call.outputs[sum.output], sum.columns, 0.0F);
      if (sum.columns >= kLongPeriod) continue;
      std::fill_n(call.scratch + sum_places_[i], partial_sums_size(block, sum.columns), 0.0F);
    }
  }

  const float* fetch(const ElementwiseProgram::Load& load, const Call& call, float* place,
                     int64_t at, int64_t count) const {
    const Repetition& repetition = load.repetition;
    const float* source = call.inputs[load.input];
    if (repetition.is_plain()) return source + at;
    if (!repetition.periodic) {
      routines_.repeat(place, source, at, count, repetition.repeat, repetition.inner);
      return place;
    }
    const int64_t start = phase(at, repetition.inner);
    if (is_short(repetition)) return place + start;
    if (start + count <= repetition.inner) return source + start;
    routines_.repeat(place, source, start, count, kBlock, repetition.inner);
    return place;
  }

  void add(float* sums, const float* values, int64_t count) const {
    routines_.map[static_cast<int>(Function::kAdd)](sums, sums, values, nullptr, count);
  }

  void add_to_columns(size_t index, const Call& call, const float* values, int64_t at,
                      int64_t count) const {
    const auto& sum = program_.sums[index];
    int64_t column = phase(at, sum.columns);
    if (sum.columns < kLongPeriod)
      return add(call.scratch + sum_places_[index] + column, values, count);
    for (int64_t run = 0; count > 0; count -= run, values += run, column = 0) {
      run = smaller(count, sum.columns - column);
      add(call.outputs[sum.output] + column, values, run);
    }
  }

  void fold_columns(size_t index, const Call& call, int64_t block) const {
    const auto& sum = program_.sums[index];
    if (sum.columns >= kLongPeriod || block == 0) return;
    float* partial = call.scratch + sum_places_[index];
    const int64_t size = partial_sums_size(block, sum.columns);
    routines_.reduce({Reducer::kSum, 1, size / sum.columns, sum.columns}, partial, partial + size);
    // In float64, since a large batch may come in thousands of calls.
    double* totals = reinterpret_cast<double*>(call.state) + total_places_[index];
    for (int64_t column = 0; column < sum.columns; ++column) {
      totals[column] = (call.is_first ? 0.0 : totals[column]) + partial[size + column];
    }
    if (call.is_last) std::copy_n(totals, sum.columns, call.outputs[sum.output]);
  }

  const Routines& routines_;
  ElementwiseProgram program_;
  int64_t row_size_;
  bool by_rows_;

  /// For each slot, the last instruction that reads it. Sums come after all of them.
  std::vector<size_t> last_reader_;
  /// Offsets in the scratch, for each slot and for each sum.
  std::vector<int64_t> places_;
  std::vector<int64_t> sum_places_;
  /// Offsets in the state, in doubles.
  std::vector<int64_t> total_places_;
};

}  // namespace

std::unique_ptr<Kernel> make_elementwise(const Step& step, const KernelContext& context) {
  return std::make_unique<Elementwise>(step, context);
}

}  // namespace cnnkit::cpu
