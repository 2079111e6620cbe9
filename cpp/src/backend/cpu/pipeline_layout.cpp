// Builds a pipeline: makes its kernels and decides where each buffer lives.
#include <algorithm>

#include "backend/cpu/chunks.h"
#include "backend/cpu/machine.h"
#include "backend/cpu/pipeline.h"
#include "backend/cpu/policy.h"
#include "backend/cpu/row_slices.h"
#include "backend/cpu/select.h"
#include "base/memory.h"
#include "base/settings.h"
#include "ops/control.h"

namespace cnnkit::cpu {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);

/// Adding fewer bytes than this takes one thread less time than a meeting.
constexpr int64_t kSumBytesWorthSharing = 2048;

}  // namespace

Pipeline::Pipeline(LoweredGraph& graph, int threads, Communicator* communicator)
    : routines_(routines()), threads_(threads), batch_rows_(graph.batch.rows) {
  // Kernels build tables that grow with one row, so a hopeless size is refused before them.
  for (const Value& value : topological_order(graph.roots())) {
    check_fits_in_memory(bytes_of(value), has_rows(value) ? batch_rows_ : 1);
  }
  select_kernels(graph, routines_, threads);
  for (const Value& measure : graph.gate) gate_.push_back({measure, measure_layout(measure)});
  const KernelContext context{routines_, graph.label_classes, communicator};
  for (Stage& stage : schedule(graph, schedule_policy(batch_rows_, threads))) {
    for (ChunkedStage& part : in_chunks(std::move(stage), batch_rows_, threads))
      add_pass(std::move(part.stage), part.chunk_rows, context);
  }
  if (threads > 1) note_updates(graph.effects);
  place_buffers(graph.gate);
  preparing_tasks_ = tasks_of(std::span(passes_).first(1));
  step_tasks_ = tasks_of(std::span(passes_).subspan(1));
  std::unordered_map<Value, int> teams;
  for (const Launch& launch : passes_[0].launches) {
    for (const Value& node : launch.step.nodes) teams.emplace(node, launch.split.members);
  }
  prepared_.share(routines_, teams);
  // A cache line apart, so that threads do not write to the same one.
  pointers_per_piece_ += kLineFloats;
  pointers_.resize(pointers_per_piece_ * threads);
}

void Pipeline::add_pass(Stage stage, int64_t chunk_rows, const KernelContext& plan_context) {
  const bool depth_first = stage.kind == StageKind::kDepthFirst;
  Pass pass{stage.kind, chunk_rows};
  if (depth_first && pass.chunk_rows == 1) pass.slices = slices_per_row(stage, batch_rows_);
  for (Step& step : stage.steps) {
    Launch launch{.by_rows = works_by_rows(step.nodes[0]),
                  .split = depth_first ? depth_first_split(batch_rows_, threads_)
                                       : whole_split(step, batch_rows_, threads_),
                  .cycles = estimated_cycles(step)};
    KernelContext context = plan_context;
    context.batch_rows = launch.by_rows ? batch_rows_ * pass.slices : 1;
    context.most_rows =
        launch.by_rows ? smaller(pass.chunk_rows, ceil_div(batch_rows_, launch.split.groups)) : 1;
    context.threads = launch.split.members;
    context.is_depth_first = depth_first;
    launch.kernel = make_kernel(step, context);
    launch.step = std::move(step);
    pass.launches.push_back(std::move(launch));
  }
  passes_.push_back(std::move(pass));
}

std::vector<Pipeline::Task> Pipeline::tasks_of(std::span<Pass> passes) const {
  using Kind = Task::Kind;
  std::vector<Task> tasks;
  const auto add = [&](Kind kind, Pass& pass, std::span<Launch> launches) {
    int pieces = 1;
    int64_t sum_bytes = 0;
    // MPI may allow calls from one thread only.
    bool needs_caller = false;
    for (const Launch& launch : launches) {
      pieces = std::max(pieces, launch.split.pieces());
      for (const PrivateSum& sum : launch.sums) sum_bytes += sum.copy_stride * (sum.copies - 1);
      needs_caller |= launch.step.nodes[0].is(opcode::all_reduce);
    }
    tasks.push_back({kind, &pass, launches, pieces, pieces == 1 && !needs_caller});
    const bool are_few = sum_bytes < kSumBytesWorthSharing;
    if (sum_bytes > 0)
      tasks.push_back({Kind::kSums, &pass, launches, are_few ? 1 : threads_, are_few});
  };
  for (Pass& pass : passes) {
    if (pass.kind == StageKind::kDepthFirst) {
      add(Kind::kDepthFirst, pass, pass.launches);
    } else if (pass.kind == StageKind::kCommit) {
      add(Kind::kCommit, pass, pass.launches);
    } else {
      for (Launch& launch : pass.launches) add(Kind::kWhole, pass, {&launch, 1});
    }
  }
  return tasks;
}

void Pipeline::note_updates(const Values& effects) {
  std::unordered_map<Value, Variable> updated;
  for (const Value& effect : effects) {
    if (!effect.is(opcode::update_in_place)) continue;
    const UpdateOperands operands(effect.attributes());
    for (int64_t i = 0; i < operands.weights(); ++i) {
      updated.emplace(storage_of(effect.input(operands.gradient(i))), *effect.input(i).variable());
    }
  }
  for (Pass& pass : passes_) {
    for (Launch& launch : pass.launches) {
      const auto found = updated.find(launch.step.nodes.back());
      if (found != updated.end()) launch.updated = found->second;
    }
  }
}

void Pipeline::place_buffers(const Values& gate) {
  // Time counts launches. Threads drift apart inside a depth-first pass, so a buffer that they
  // share is alive for the whole of any such pass that touches it.
  struct LastUse {
    const Pass* pass;
    int64_t time;
    int64_t shared_time;
  };
  std::unordered_map<Value, LastUse> last_uses;
  int64_t time = 0;
  for (const Pass& pass : passes_) {
    const int64_t end = time + std::ssize(pass.launches) - 1;
    for (const Launch& launch : pass.launches) {
      for (const Value& value : launch.step.inputs) {
        last_uses[value] = {&pass, time, pass.kind == StageKind::kDepthFirst ? end : time};
      }
      ++time;
    }
  }
  for (const Value& measure : gate) last_uses[measure] = {nullptr, time, time};

  time = 0;
  for (Pass& pass : passes_) {
    const int64_t start = time;
    const int64_t end = time + std::ssize(pass.launches) - 1;
    const bool depth_first = pass.kind == StageKind::kDepthFirst;
    for (Launch& launch : pass.launches) {
      Values dying;
      for (const Value& value : launch.step.inputs) {
        launch.buffers.push_back(buffer_of(value));
        if (last_uses.at(value).time == time) dying.push_back(value);
      }
      for (const Value& value : launch.step.outputs) {
        // A result that nothing reads is written all the same.
        const LastUse unread{&pass, time, depth_first ? end : time};
        const LastUse& use = last_uses.try_emplace(value, unread).first->second;
        // A sum has no chunks, and outlasts the calls that add to it.
        const bool stays = use.pass == &pass && (!depth_first || has_rows(value));
        const Range lifetime = stays || !depth_first
                                   ? Range{time, stays ? use.time : use.shared_time}
                                   : Range{start, use.shared_time};
        const Region region = stays && depth_first ? Region::kLocal : Region::kShared;
        const std::optional<Buffer> reused =
            take_over_input(launch, value, region, lifetime, dying);
        launch.buffers.push_back(reused ? *reused
                                        : place_output(pass, launch, value, stays, lifetime));
        buffers_[value] = launch.buffers.back();
      }
      const auto now = static_cast<int>(time++);
      launch.buffers.push_back(
          {Region::kLocal,
           local_layout_.add(launch.kernel->scratch_floats * kFloatBytes, now, now)});
      launch.buffers.push_back(
          {Region::kLocal, local_layout_.add(launch.kernel->state_floats * kFloatBytes,
                                             depth_first ? static_cast<int>(start) : now,
                                             depth_first ? static_cast<int>(end) : now)});
      launch.addresses.resize(launch.buffers.size());
      launch.bases.resize(launch.buffers.size());
      pointers_per_piece_ = std::max(pointers_per_piece_, launch.buffers.size());
    }
  }
  for (ArenaLayout* layout : {&preparing_layout_, &shared_layout_, &local_layout_})
    layout->arrange();
}

Pipeline::Buffer Pipeline::place_output(const Pass& pass, Launch& launch, const Value& value,
                                        bool stays_in_pass, Range lifetime) {
  const bool depth_first = pass.kind == StageKind::kDepthFirst;
  const auto first = static_cast<int>(lifetime.begin);
  const auto last = static_cast<int>(lifetime.end);
  int64_t size = bytes_of(value);
  if (depth_first && stays_in_pass) {
    const int64_t chunk_bytes = size / batch_rows_ / pass.slices * pass.chunk_rows;
    return {Region::kLocal, local_layout_.add(chunk_bytes, first, last)};
  }
  Address address{.row_stride = has_rows(value) ? size / batch_rows_ : 0};
  const int copies = launch.split.groups * (depth_first ? 1 : launch.kernel->sum_copies);
  if (copies > 1 && is_held_in_parts(value)) {
    launch.sums.push_back({launch.buffers.size(), size, value.dtype() == DType::kFloat64, copies,
                           round_up(size, kLineBytes)});
    size = launch.sums.back().copy_stride * copies;
  }
  if (pass.kind != StageKind::kPrepare)
    return {Region::kShared, shared_layout_.add(size, first, last), address};
  if (stays_in_pass) return {Region::kPreparing, preparing_layout_.add(size, first, last), address};
  return {Region::kPrepared, prepared_.add(value, size), address};
}

/// An output that replaces an input finds its cache lines already there.
std::optional<Pipeline::Buffer> Pipeline::take_over_input(const Launch& launch, const Value& output,
                                                          Region region, Range lifetime,
                                                          Values& dying) {
  if (!has_rows(output) || !is_enabled(Optimization::kMemoryReuse)) return {};
  const Step& step = launch.step;
  for (auto value = dying.begin(); value != dying.end(); ++value) {
    const auto input =
        std::find(step.inputs.begin(), step.inputs.end(), *value) - step.inputs.begin();
    const Buffer& buffer = launch.buffers[input];
    if (buffer.region != region || !has_rows(*value) || value->dtype() != output.dtype() ||
        !launch.kernel->can_overwrite(input, std::ssize(launch.buffers) - std::ssize(step.inputs)))
      continue;
    (region == Region::kLocal ? local_layout_ : shared_layout_)
        .extend(buffer.index, static_cast<int>(lifetime.end));
    dying.erase(value);
    return buffer;
  }
  return {};
}

Pipeline::Buffer Pipeline::buffer_of(const Value& value) const {
  if (const Variable* variable = value.variable()) return {.address = {variable->mutable_bytes()}};
  // Kernels take every operand as writable, and write only to outputs.
  if (const Tensor* elements = value.constant())
    return {.address = {const_cast<std::byte*>(elements->bytes().data())}};
  return buffers_.at(value);
}

int64_t Pipeline::local_start(bool prepares) const {
  return larger(shared_layout_.size(), prepares ? preparing_layout_.size() : 0);
}

int64_t Pipeline::workspace_bytes(bool prepares) const {
  return local_start(prepares) + local_layout_.size() * threads_;
}

std::byte* Pipeline::base_of(const Buffer& buffer) const {
  switch (buffer.region) {
    case Region::kPrepared:
      return prepared_.address(buffer.index);
    case Region::kPreparing:
      return is_bound_to_prepare_ ? workspace_ + preparing_layout_.offset(buffer.index) : nullptr;
    case Region::kShared:
      return workspace_ + shared_layout_.offset(buffer.index);
    case Region::kLocal:
      return workspace_ + local_start(is_bound_to_prepare_) + local_layout_.offset(buffer.index);
    default:
      return buffer.address.base;
  }
}

void Pipeline::bind(std::byte* workspace) {
  workspace_ = workspace;
  is_bound_to_prepare_ = !prepared_.are_complete();
  for (Pass& pass : passes_) {
    for (Launch& launch : pass.launches) {
      for (size_t i = 0; i < launch.buffers.size(); ++i) {
        const Buffer& buffer = launch.buffers[i];
        launch.addresses[i] = buffer.address;
        launch.addresses[i].row_stride /= pass.slices;
        launch.bases[i] = launch.addresses[i].base = base_of(buffer);
        if (buffer.region == Region::kLocal)
          launch.addresses[i].piece_stride = local_layout_.size();
      }
    }
    if (pass.kind == StageKind::kDepthFirst) find_streams(pass);
  }
  for (Verdict& verdict : gate_) {
    verdict.address = reinterpret_cast<const double*>(base_of(buffer_of(verdict.measure)));
  }
}

void Pipeline::find_streams(Pass& pass) {
  pass.streams.clear();
  int64_t chunk_bytes = 0;
  for (Launch& launch : pass.launches) {
    for (const Address& address : launch.addresses) {
      const auto is_same = [&address](const Address& other) { return other.base == address.base; };
      const bool is_large = address.row_stride * pass.chunk_rows >= 64 * kLineBytes;
      if (!is_large || pass.streams.size() == kMaxStreams ||
          std::any_of(pass.streams.begin(), pass.streams.end(), is_same))
        continue;
      pass.streams.push_back(address);
      chunk_bytes += address.row_stride * pass.chunk_rows;
    }
    launch.streams_begun = pass.streams.size();
  }
  // What overflows the core's own cache lands in the shared one, which is still nearer than memory.
  if (chunk_bytes <= 8 * cache_floats() * kFloatBytes) return;
  pass.streams.clear();
  for (Launch& launch : pass.launches) launch.streams_begun = 0;
}

}  // namespace cnnkit::cpu
