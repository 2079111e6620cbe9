// Runs an elementwise program block by block, so that its intermediate values stay in L1.
#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "backend/cpu/kernels/kernel.h"
#include "backend/cpu/kernels/typed_loops.h"
#include "base/memory.h"
#include "base/random.h"

namespace cnnkit::cpu {
namespace {

constexpr int64_t kBlock = 512;
/// A shorter period is written out to a whole block once a call; a longer one is walked in place.
constexpr int64_t kLongPeriod = 256;
constexpr size_t kMostSlots = 4 * kMaxFusedOps;

using Load = ElementwiseProgram::Load;
using Instruction = ElementwiseProgram::Instruction;

int64_t floats_for(int64_t count, DType dtype) {
  return ceil_div(count * bytes_of(held_as(dtype)), sizeof(float));
}

/// Element `at` of a buffer. Slots are all passed as float*, whatever they hold.
float* element_of(const Operands& buffers, int index, DType dtype, int64_t at) {
  return reinterpret_cast<float*>(buffers.as<std::byte>(index) + at * bytes_of(dtype));
}

bool is_read_in_place(const Load& load) {
  return load.repetition.is_plain() && load.dtype != DType::kBool;
}

bool is_written_in_place(const Instruction& instruction) {
  return instruction.output >= 0 && instruction.dtype != DType::kBool;
}

bool is_short(const Load& load) {
  return load.dtype == DType::kFloat32 && load.repetition.periodic &&
         load.repetition.inner < kLongPeriod;
}

/// Such as a factor for each channel of each sample. It is written out once for many blocks.
bool is_short_for_long(const Load& load) {
  const auto& [repeat, inner, periodic] = load.repetition;
  return load.dtype == DType::kFloat32 && !periodic && inner < kLongPeriod &&
         repeat * inner >= 4 * kBlock;
}

/// A mask that is cast to float32 is already held as that.
ElementwiseProgram without_idle_copies(ElementwiseProgram program) {
  std::vector<int> renumbered(program.loads.size());
  std::iota(renumbered.begin(), renumbered.end(), 0);
  std::vector<Instruction> kept;
  for (Instruction instruction : program.instructions) {
    for (int& operand : instruction.operands) operand = operand < 0 ? operand : renumbered[operand];
    const bool is_idle = instruction.output < 0 && only_copies(instruction);
    renumbered.push_back(is_idle ? instruction.operands[0]
                                 : static_cast<int>(program.loads.size() + kept.size()));
    if (!is_idle) kept.push_back(instruction);
  }
  for (auto& sum : program.sums) sum.operand = renumbered[sum.operand];
  program.instructions = std::move(kept);
  return program;
}

class Elementwise final : public Kernel {
 public:
  Elementwise(const Step& step, const KernelContext& context)
      : routines_(context.routines),
        program_(without_idle_copies(compile_elementwise(step))),
        row_size_(program_.size / context.batch_rows),
        by_rows_(works_by_rows(step.nodes[0])) {
    sum_copies = context.threads;

    const int64_t block = smaller(kBlock, row_size_ * context.most_rows);
    for (const auto& load : program_.loads) {
      const int64_t phases = is_short(load) || is_short_for_long(load) ? load.repetition.inner : 0;
      spreaders_.push_back(spreader(load.dtype));
      places_.push_back(is_read_in_place(load) ? 0
                                               : reserve(floats_for(block + phases, load.dtype)));
    }
    DType widest = DType::kFloat32;
    for (const Instruction& instruction : program_.instructions) {
      loops_.push_back(loop_of(instruction, routines_));
      if (instruction.dtype == DType::kInt64) widest = DType::kInt64;
    }
    assign_registers(floats_for(block, widest));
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
        slots[slot] = fetch(load, spreaders_[slot], call, call.scratch + places_[slot], at, count,
                            at == own.begin);
        ++slot;
      }
      const Routines::Map* loop = loops_.data();
      for (const Instruction& instruction : program_.instructions) {
        float* result = is_written_in_place(instruction)
                            ? element_of(call.outputs, instruction.output, instruction.dtype, at)
                            : call.scratch + places_[slot];
        const auto& [a, b, c] = instruction.operands;
        if (*loop != nullptr) {
          (*loop)(result, slots[a], slots[b], slots[c], count);
        } else {
          draw(instruction, call, slots[a], result, at, count);
        }
        if (instruction.output >= 0 && !is_written_in_place(instruction)) {
          store_bools_(result, call.outputs.as<bool>(instruction.output) + at, count);
        }
        slots[slot++] = result;
        ++loop;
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
      if (!is_read_in_place(load) || writer == instructions.end() || load.dtype != writer->dtype ||
          std::cmp_greater(last_reader_[slot], writer - instructions.begin()))
        return false;
    }
    return true;
  }

 private:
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
    const auto release_operands = [&](size_t i) {
      for (size_t earlier = 0; earlier < i; ++earlier) {
        const bool ends =
            last_reader_[loads + earlier] == i && !is_written_in_place(instructions[earlier]);
        if (ends) idle.push_back(places_[loads + earlier]);
      }
    };
    for (size_t i = 0; i < instructions.size(); ++i) {
      // A result of another width would overrun its operand.
      const bool may_overwrite = held_as(instructions[i].dtype) == DType::kFloat32 &&
                                 held_as(instructions[i].operand_dtype) == DType::kFloat32;
      if (may_overwrite) release_operands(i);
      if (is_written_in_place(instructions[i])) {
        places_.push_back(0);
      } else {
        if (idle.empty()) idle.push_back(reserve(block));
        places_.push_back(idle.back());
        idle.pop_back();
      }
      if (!may_overwrite) release_operands(i);
    }
  }

  void begin(const Call& call, Range own, int64_t block) const {
    for (size_t slot = 0; slot < program_.loads.size(); ++slot) {
      if (!is_short(program_.loads[slot])) continue;
      const auto& [input, repetition, dtype] = program_.loads[slot];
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

  const float* fetch(const Load& load, Spreader spread, const Call& call, float* place, int64_t at,
                     int64_t count, bool is_first) const {
    const Repetition& repetition = load.repetition;
    const float* source = call.inputs[load.input];
    if (is_read_in_place(load)) return element_of(call.inputs, load.input, load.dtype, at);
    if (load.dtype != DType::kFloat32) {
      spread(place, source, at, count, repetition);
      return place;
    }
    if (is_short_for_long(load)) {
      const auto [group, within] = std::div(at, repetition.repeat * repetition.inner);
      if (within + count <= repetition.repeat * repetition.inner) {
        // The block before has left the same pattern, unless it reached into another group.
        if (is_first || within < kBlock) {
          const int64_t length = kBlock + repetition.inner - 1;
          routines_.repeat(place, source + group * repetition.inner, 0, length, length + 1,
                           repetition.inner);
        }
        return place + phase(within, repetition.inner);
      }
    }
    if (!repetition.periodic) {
      routines_.repeat(place, source, at, count, repetition.repeat, repetition.inner);
      return place;
    }
    const int64_t start = phase(at, repetition.inner);
    if (is_short(load)) return place + start;
    if (start + count <= repetition.inner) return source + start;
    routines_.repeat(place, source, start, count, kBlock, repetition.inner);
    return place;
  }

  void draw(const Instruction& instruction, const Call& call, const float* x, float* result,
            int64_t at, int64_t count) const {
    const int64_t first = (by_rows_ ? call.job->share.begin + call.first_row : 0) * row_size_ + at;
    const uint64_t key = random_key(instruction.seed, call.job->random_step + call.step);
    const Interleaving& held = instruction.interleaving;
    if (held.parts == 1) return routines_.draw(result, x, count, first, key, instruction.rate);
    for (int64_t done = 0, run = 0; done < count; done += run) {
      run = smaller(count - done, held.block - (first + done) % held.block);
      routines_.draw(result + done, x != nullptr ? x + done : x, run, held.true_place(first + done),
                     key, instruction.rate);
    }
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

  /// For each load, and for each instruction.
  std::vector<Spreader> spreaders_;
  std::vector<Routines::Map> loops_;
  Converter store_bools_ = converter(DType::kFloat32, DType::kBool);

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
  if (!is_elementwise(step)) return nullptr;
  return std::make_unique<Elementwise>(step, context);
}

}  // namespace cnnkit::cpu
