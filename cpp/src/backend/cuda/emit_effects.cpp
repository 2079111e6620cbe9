// Emits the steps that judge a step, and that change variables and totals.
#include "backend/cuda/emitter.h"
#include "ops/effects.h"

namespace cnnkit::cuda {
namespace {

constexpr int64_t kDoubleBytes = sizeof(double);

/// Here a "measure" holds one double for each block that measures an operand. Returns where those
/// of each operand start, and where the last end.
std::vector<Index> measure_starts(const Value& measure) {
  std::vector<Index> starts = {0};
  for (const Value& value : measure.inputs()) {
    starts.push_back(starts.back() + blocks_for(ceil_div(size_of(value), 8), kMostSummingBlocks));
  }
  return starts;
}

}  // namespace

void Emitter::add_measure(const Step& step) {
  const Value& node = step.nodes[0];
  const std::vector<Index> starts = measure_starts(node);
  const Place result = sequence_.temporary(starts.back() * kDoubleBytes);
  places_.emplace(node, result);
  // Side by side in one wave: any earlier, they would each hold up the backward pass.
  Access access{.avoids_tail = node.inputs().size() > 1};
  for (const Value& value : node.inputs()) access.follows.push_back(place_of(value));
  const int64_t gradients = measure_layout(node).gradients;
  for (int64_t i = 0; i < std::ssize(node.inputs()); ++i) {
    access.reads = {access.follows[i]};
    access.writes = {result + starts[i] * kDoubleBytes};
    sequence_.add(Measure{elements(node.input(i)), i < gradients}, starts[i + 1] - starts[i],
                  access);
  }
}

void Emitter::add_verdict() {
  sequence_.set_label("finite check");
  for (const Value& measure : graph_.gate) {
    sequence_.add(Judge{measure_starts(measure).back()}, 1,
                  {{state_, place_of(measure)}, {verdict_}});
  }
  // Variables change only once everything has read them.
  if (!graph_.changing.empty()) sequence_.end_wave();
}

void Emitter::add_update(const Step& step) {
  const Value& node = step.nodes[0];
  const UpdateOperands operands(node.attributes());
  const std::vector<Index> starts = measure_starts(node.input(operands.measure()));
  const bool is_in_place = node.is(opcode::update_in_place);
  const Access all = access_of(step);
  for (int64_t i = 0; i < operands.weights(); ++i) {
    Access access{.reads = {state_, all.reads[operands.measure()], all.reads[operands.gradient(i)]},
                  .avoids_tail = operands.weights() > 1};
    const auto add_operand = [&](int64_t place) {
      access.reads.push_back(all.reads[place]);
      access.writes.push_back((is_in_place ? all.reads : all.writes)[place]);
    };
    add_operand(i);
    for (int64_t slot = 0; slot < operands.slots(); ++slot) add_operand(operands.slot(i, slot));
    const UpdateWeights kernel{.quads = (elements(node.input(i)) + 3) / 4,
                               .turn = static_cast<int>(operands.turn),
                               .rule = operands.rule,
                               .decays = operands.decays[i] != 0,
                               .is_in_place = is_in_place,
                               .own_measures = {starts[i], starts[i + 1]},
                               .measures = starts.back()};
    sequence_.add(kernel, blocks_for(kernel.quads), access);
  }
}

void Emitter::add_assign(const Step& step) {
  const Values& operands = step.nodes[0].inputs();
  const size_t count = operands.size() / 2;
  for (size_t i = 0; i < count; ++i) {
    const Assign kernel{static_cast<Index>(ceil_div(bytes(operands[i]), kQuadBytes))};
    sequence_.add(kernel, blocks_for(kernel.quads),
                  {{state_, place_of(operands[count + i])}, {place_of(operands[i])}});
  }
}

void Emitter::add_totals(const Step& step) {
  Place total = state_ + layout_.totals_offset();
  for (const Value& value : step.nodes[0].inputs()) {
    // Listed as a read, since no task waits for a total.
    sequence_.add(AddToTotal{elements(value), value.dtype()}, blocks_for(size_of(value)),
                  {.reads = {state_, place_of(value), total}, .follows = {verdict_}});
    total = total + size_of(value) * kDoubleBytes;
  }
}

}  // namespace cnnkit::cuda
