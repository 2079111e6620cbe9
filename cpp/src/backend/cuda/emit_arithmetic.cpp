// Emits the steps that the back end's own kernels compute.
#include <algorithm>
#include <bit>
#include <numeric>

#include "backend/cuda/emitter.h"
#include "graph/typing.h"
#include "ops/image.h"
#include "ops/indexing.h"
#include "ops/normalization.h"
#include "ops/reduction.h"
#include "plan/elementwise_program.h"

namespace cnnkit::cuda {
namespace {

static_assert(kMaxFusedOps <= Elementwise::kMostInstructions);

constexpr int64_t kFloatBytes = sizeof(float);
constexpr int64_t kInt64Bytes = sizeof(int64_t);

int64_t power_of_two_from(int64_t number) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(number)));
}

/// One or two tasks, with about as many threads as keep each to kTermsPerThread elements.
template <class Accumulator>
void add_reduce(Sequence& sequence, const Reduction& shape, Place input, Place result) {
  constexpr int64_t kTermsPerThread = 32;
  const int64_t outputs = shape.outer * shape.inner;
  // A block reads at least a cache line of neighbouring columns, if there are so many.
  const int64_t deepest = kThreads / power_of_two_from(smaller(shape.inner, 32));
  const auto add = [&](int64_t length, int64_t pieces, bool merges, Place from, Place to) {
    const int64_t terms = ceil_div(length, pieces);
    const int64_t for_length = power_of_two_from(ceil_div(terms, kTermsPerThread));
    const int64_t for_idle_threads = kThreads / power_of_two_from(outputs * pieces);
    const int64_t depth =
        std::min({larger(for_length, for_idle_threads), power_of_two_from(terms), deepest});
    const Reduce<Accumulator> kernel{static_cast<Index>(outputs * pieces),
                                     static_cast<Index>(length),
                                     shape.inner,
                                     pieces,
                                     static_cast<Index>(depth),
                                     static_cast<Index>(shape.length),
                                     merges};
    sequence.add(kernel, blocks_for(kernel.results * depth), {{from}, {to}});
  };
  const int64_t pieces = smaller(ceil_div(shape.length, deepest * kTermsPerThread),
                                 kMostSummingBlocks / blocks_for(outputs * deepest));
  if (pieces <= 1) return add(shape.length, 1, false, input, result);
  const Place partial = sequence.temporary(outputs * pieces * int64_t{sizeof(Accumulator)});
  add(shape.length, pieces, false, input, partial);
  add(pieces, 1, true, partial, result);
}

template <class T>
void add_reducer(Sequence& sequence, const Reduction& shape, Place input, Place result) {
  switch (shape.reducer) {
    case Reducer::kSum:
      return add_reduce<Sum<T>>(sequence, shape, input, result);
    case Reducer::kMax:
      return add_reduce<Maximum<T>>(sequence, shape, input, result);
    case Reducer::kProduct:
      return add_reduce<Product<T>>(sequence, shape, input, result);
    case Reducer::kArgmax:
      return add_reduce<Argmax<T>>(sequence, shape, input, result);
  }
}

/// Returns where the sorted keys are.
Place add_sort(Sequence& sequence, Place keys, Index size, int64_t count) {
  for (int64_t run = 1; run < count; run *= MergeKeys::kWays) {
    const Place merged = sequence.temporary(size * kInt64Bytes);
    sequence.add(MergeKeys{size, count, static_cast<Index>(run)}, blocks_for(size),
                 {{keys}, {merged}});
    keys = merged;
  }
  return keys;
}

Elementwise::Load load_of(const ElementwiseProgram::Load& load) {
  using Pattern = Elementwise::Pattern;
  const auto& [repeat, inner, periodic] = load.repetition;
  Pattern pattern = inner % 4 == 0 ? Pattern::kAdjacent : Pattern::kScattered;
  if (inner == 1 && (periodic || repeat % 4 == 0)) pattern = Pattern::kSame;
  if (load.repetition.is_plain()) pattern = Pattern::kPlain;
  return {static_cast<uint8_t>(load.input), pattern, load.dtype, inner,
          periodic ? INT32_MAX : repeat * inner};
}

/// Registers are in the thread's local memory, so the fewer are used, the more stay in the cache.
/// Returns the operand that holds each slot of the program.
std::vector<Elementwise::Operand> assign_registers(const ElementwiseProgram& program) {
  const size_t loads = program.loads.size();
  const size_t count = program.instructions.size();
  std::vector<size_t> last_reader(loads + count);
  for (size_t i = 0; i < count; ++i) {
    for (const int slot : program.instructions[i].operands) {
      if (slot >= 0) last_reader[slot] = i;
    }
  }
  for (const auto& sum : program.sums) last_reader[sum.operand] = count;

  std::vector<Elementwise::Operand> operands(loads);
  std::iota(operands.begin(), operands.end(), Elementwise::kMostInstructions);
  std::vector<size_t> busy_until(count);
  for (size_t i = 0; i < count; ++i) {
    const auto idle = std::ranges::find_if(busy_until, [i](size_t end) { return end <= i; });
    *idle = last_reader[loads + i];
    operands.push_back(static_cast<Elementwise::Operand>(idle - busy_until.begin()));
  }
  return operands;
}

/// The instructions and loads. The buffers are `inputs`, the last of them the control block, and
/// then the step's outputs.
Elementwise translate(const ElementwiseProgram& program, size_t inputs,
                      const std::vector<Elementwise::Operand>& operands) {
  Elementwise kernel{.control = Elementwise::kNone};
  std::ranges::transform(program.loads, kernel.loads, load_of);
  for (const auto& [function, slots, output, dtype, operand_dtype, rate, seed, interleaving] :
       program.instructions) {
    const size_t slot = program.loads.size() + kernel.instruction_count;
    Elementwise::Instruction& instruction = kernel.instructions[kernel.instruction_count++];
    const uint8_t buffer = output < 0 ? Elementwise::kNone : static_cast<uint8_t>(inputs + output);
    const bool takes_wholes = !is_floating(arithmetic_form(operand_dtype));
    instruction = {function,     {},   operands[slot], buffer,      dtype,
                   takes_wholes, rate, seed,           interleaving};
    if (function >= Function::kDropout) kernel.control = static_cast<uint8_t>(inputs - 1);
    for (int i = 0; i < 3; ++i) {
      instruction.operands[i] = slots[i] < 0 ? Elementwise::kNone : operands[slots[i]];
    }
  }
  return kernel;
}

PoolAxis pool_axis(const WindowAxis& axis) {
  return {axis.image, axis.positions, axis.stride, static_cast<Index>(axis.size),
          static_cast<Index>(axis.pad_before)};
}

}  // namespace

void Emitter::add_elementwise(const Step& step) {
  const ElementwiseProgram program = compile_elementwise(step);
  const Value& first = step.nodes[0];
  const Value& domain = is_column_sum(first) ? first.input(0) : first;
  const std::vector<Elementwise::Operand> operands = assign_registers(program);
  Access access = access_of(step);
  access.reads.push_back(state_);
  Elementwise kernel = translate(program, access.reads.size(), operands);
  kernel.size = elements(domain);
  if (has_rows(domain)) {
    kernel.first_index = size_of(domain) / graph_.batch.rows * share_.begin;
  }
  const auto add_buffer = [&access](Place place) {
    access.writes.push_back(place);
    return static_cast<uint8_t>(access.reads.size() + access.writes.size() - 1);
  };

  // A sum rides along if a block's span can be a whole number of its rows. The others are reduced
  // afterwards, from a copy of their terms.
  struct LaterSum {
    Reduction shape;
    Place terms;
    Place result;
  };
  std::vector<LaterSum> later;
  int64_t period = 4;
  for (const auto& [slot, columns, output] : program.sums) {
    const int64_t common = std::lcm(period, columns);
    if (common <= Elementwise::kMostSpan && kernel.sum_count < Elementwise::kMostSums) {
      period = common;
      kernel.sums[kernel.sum_count++] = {operands[slot],
                                         static_cast<uint8_t>(access.reads.size() + output),
                                         static_cast<Index>(columns)};
      continue;
    }
    Place terms{};
    if (slot < std::ssize(program.loads)) {
      terms = access.reads[program.loads[slot].input];
    } else {
      uint8_t& buffer = kernel.instructions[slot - program.loads.size()].output;
      if (buffer == Elementwise::kNone)
        buffer = add_buffer(sequence_.temporary(kernel.size * kFloatBytes));
      terms = access.writes[buffer - access.reads.size()];
    }
    later.push_back(
        {{Reducer::kSum, 1, kernel.size / columns, columns}, terms, access.writes[output]});
  }
  kernel.span = static_cast<Index>(Elementwise::kMostSpan / period * period);
  const auto parts = static_cast<int>(smaller(
      ceil_div(kernel.size, kernel.span), kernel.sum_count > 0 ? kMostSummingBlocks : kMostBlocks));
  for (int i = 0; parts > 1 && i < kernel.sum_count; ++i) {
    const int64_t columns = kernel.sums[i].columns;
    Place& output = access.writes[kernel.sums[i].output - access.reads.size()];
    const Place partial = sequence_.temporary(parts * columns * kFloatBytes);
    later.push_back({{Reducer::kSum, 1, parts, columns}, partial, output});
    output = partial;
  }

  if (kernel.instruction_count + kernel.sum_count > 0) sequence_.add(kernel, parts, access);
  for (const auto& [shape, terms, result] : later)
    add_reduce<Sum<float>>(sequence_, shape, terms, result);
}

void Emitter::add_reduction(const Step& step) {
  const Value& node = step.nodes[0];
  const Access access = access_of(step);
  const Place input = access.reads[0];
  const Place result = access.writes[0];
  if (node.is(opcode::moments)) {
    const int64_t channels = node.shape()[1];
    const Reduction shape{Reducer::kSum, 1, elements(node.input(0)) / channels, channels};
    return add_reduce<Moments>(sequence_, shape, input, result);
  }
  Reduction shape = reduction_of(node);
  shape.outer = scaled(node, shape.outer);
  if (is_summed(node)) shape.length = scaled(node.input(0), shape.length);
  if (is_floating(node.input(0).dtype()))
    return add_reducer<float>(sequence_, shape, input, result);
  add_reducer<int64_t>(sequence_, shape, input, result);
}

void Emitter::add_indexing(const Step& step) {
  const Value& node = step.nodes[0];
  Indexing geometry = indexing_of(node);
  geometry.*geometry.by_rows =
      scaled(is_summed(node) ? node.input(0) : node, geometry.*geometry.by_rows);
  const IndexingShape shape{elements(node), geometry.outer, geometry.length, geometry.count,
                            geometry.inner};
  const Place fault = state_ + Layout::fault_offset(std::ranges::find(layout_.lookups, node) -
                                                    layout_.lookups.begin());
  const Place source = place_of(node.input(0));
  const Place indices = place_of(node.input(1));
  const Place result = define(node);
  const int blocks = blocks_for(shape.size);
  if (node.is(opcode::gather)) {
    return sequence_.add(Gather{shape, static_cast<int>(bytes_of(node.dtype()))}, blocks,
                         {{state_, fault, indices, source}, {result, verdict_}});
  }

  MakeKeys make_keys{shape};
  make_keys.size = elements(node.input(1));
  const Place keys = sequence_.temporary(make_keys.size * kInt64Bytes);
  sequence_.add(make_keys, blocks_for(make_keys.size),
                {{state_, fault, indices}, {keys, verdict_}});
  const Access access{{add_sort(sequence_, keys, make_keys.size, geometry.count), source},
                      {result}};
  if (is_floating(node.dtype())) return sequence_.add(Scatter<float>{shape}, blocks, access);
  sequence_.add(Scatter<int64_t>{shape}, blocks, access);
}

void Emitter::add_pool(const Step& step) {
  const Value& node = step.nodes[0];
  const Pooling pool = pooling_of(node);
  const int lanes = pool.channels % 4 == 0 ? 4 : 1;
  const auto& [z, y, x] = pool.window.axes;
  const bool averages = node.is(opcode::average_pool) || node.is(opcode::average_pool_gradient);
  const PoolShape shape{pool_axis(z),          pool_axis(y),           pool_axis(x),
                        pool.channels / lanes, elements(node) / lanes, averages};
  Access access = access_of(step);
  const auto add = [&](const auto& kernel) {
    sequence_.add(kernel, blocks_for(shape.count), access);
  };
  if (node.is(opcode::max_pool_gradient) || node.is(opcode::average_pool_gradient)) {
    return lanes == 4 ? add(PoolGradient<4>{shape}) : add(PoolGradient<1>{shape});
  }
  access.reads.resize(1);
  // When only the taps are wanted, they are written over the maxima.
  if (node.is(opcode::max_pool_index)) access.writes.push_back(access.writes[0]);
  const bool keeps_taps = access.writes.size() == 2;
  lanes == 4 ? add(Pool<4>{shape, keeps_taps}) : add(Pool<1>{shape, keeps_taps});
}

void Emitter::add_resample(const Step& step) {
  const Value& node = step.nodes[0];
  const bool is_forward = node.is(opcode::resample);
  const Resampling geometry = resampling_of(node);
  const ResampleShape shape{geometry, elements(is_forward ? node : node.input(0)),
                            geometry.channels, geometry.out_width, geometry.out_height};
  const Access access = access_of(step);
  if (is_forward) return sequence_.add(Resample{shape}, blocks_for(shape.count), access);

  const Place upstream = access.reads[0];
  const Place largest = sequence_.temporary(kFloatBytes);
  add_reduce<LargestMagnitude>(sequence_, {Reducer::kMax, 1, shape.count, 1}, upstream, largest);
  const FinishGradient finish{elements(node), geometry.out_height * geometry.out_width};
  const int64_t sum_bytes = finish.count * kInt64Bytes;
  const Place sums = sequence_.temporary(sum_bytes);
  add_fill(sums, sum_bytes);
  sequence_.add(ScatterGradient{shape}, blocks_for(shape.count),
                {{upstream, access.reads[1], largest}, {sums}, {sums}});
  sequence_.add(finish, blocks_for(finish.count), {{sums, largest}, access.writes});
}

}  // namespace cnnkit::cuda
