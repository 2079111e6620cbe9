// Runs a loop. Each thread takes its own rows through all the turns, and meets no other. Only where
// rows are too few, or weights too many, does the team share each kernel of each turn.
#include <array>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "backend/cpu/kernels/loop_layout.h"
#include "backend/cpu/loops.h"
#include "base/memory.h"

namespace cnnkit::cpu {
namespace {

using Memory = LoopLayout::Memory;
using Phase = LoopLayout::Phase;
using Span = LoopLayout::Span;

constexpr int64_t kFloatBytes = sizeof(float);

/// A buffer, as the current group and block see it.
struct View {
  std::byte* first_turn;
  int64_t turn_stride;
  int64_t bytes;

  std::byte* at(int64_t turn) const { return first_turn + turn * turn_stride; }
};

/// One thread's way through a loop.
class Walker {
 public:
  /// All of `team` take the same rows, and use the buffers in the scratch at `buffers`.
  Walker(const LoopLayout& layout, const Routines& routines, const Call& call, const Team& team,
         float* buffers)
      : layout_(layout),
        routines_(routines),
        call_(call),
        team_(team),
        buffers_(reinterpret_cast<std::byte*>(buffers)),
        views_(reinterpret_cast<View*>(call.scratch + tables_offset(layout))),
        pointers_(reinterpret_cast<std::byte**>(views_ + layout.buffers.size())) {}

  static int64_t scratch_floats(const LoopLayout& layout) {
    const size_t bytes =
        layout.buffers.size() * sizeof(View) + layout.most_operands * sizeof(std::byte*);
    return tables_offset(layout) + static_cast<int64_t>(bytes) / kFloatBytes;
  }

  /// The piece's progress counts blocks. Returns false if it has paused.
  bool run(Range own, Piece& piece) {
    if (piece.progress == 0) {
      look_at({}, {});
      for (const int sum : layout_.sums) clear(sum);
    }
    const int64_t groups = ceil_div(own.size(), layout_.group_rows);
    const int64_t blocks = ceil_div(layout_.length, layout_.block_turns);
    while (piece.progress < groups * blocks) {
      const auto [group, block] = std::div(piece.progress, blocks);
      is_first_ = piece.progress == 0;
      is_last_ = ++piece.progress == groups * blocks;
      const Range part = share_of(own.size(), group, groups);
      look_at({own.begin + part.begin, own.begin + part.end},
              share_of(layout_.length, layout_.is_reversed ? blocks - 1 - block : block, blocks));
      if (block == 0) start_group();
      run_block(block == 0);
      if (!is_last_ && piece.should_pause()) return false;
    }
    return true;
  }

 private:
  static int64_t tables_offset(const LoopLayout& layout) {
    return layout.inner_scratch_offset / kFloatBytes +
           round_up(layout.inner_scratch_floats, kLineFloats);
  }

  void look_at(Range rows, Range turns) {
    rows_ = rows;
    turns_ = turns;
    View* view = views_;
    for (const LoopLayout::Buffer& buffer : layout_.buffers) {
      const int64_t bytes = buffer.bytes(rows.size());
      std::byte* first_turn = buffers_ + buffer.place;
      if (buffer.memory != Memory::kScratch) {
        const Operands& operands = buffer.memory == Memory::kInput ? call_.inputs : call_.outputs;
        int64_t before = rows.begin * buffer.row_bytes;
        if (buffer.span == Span::kAll) before = before * layout_.length + turns.begin * bytes;
        first_turn = operands.as<std::byte>(buffer.place) + before;
      }
      *view++ = {first_turn, buffer.span == Span::kOne ? 0 : bytes, bytes};
    }
  }

  Range own_bytes(int buffer) const { return team_.share(views_[buffer].bytes, kLineBytes); }

  void clear(int buffer) const {
    const Range own = own_bytes(buffer);
    std::memset(views_[buffer].first_turn + own.begin, 0, own.size());
  }

  void copy(int from, int64_t from_turn, int to, int64_t to_turn) const {
    const Range own = own_bytes(to);
    std::memcpy(views_[to].at(to_turn) + own.begin, views_[from].at(from_turn) + own.begin,
                own.size());
  }

  void add(LoopLayout::Move move, int64_t turn) const {
    const Range own = own_bytes(move.to);
    auto* sum = reinterpret_cast<float*>(views_[move.to].first_turn + own.begin);
    const auto* term = reinterpret_cast<const float*>(views_[move.from].at(turn) + own.begin);
    routines_.map[static_cast<int>(Function::kAdd)](sum, sum, term, nullptr,
                                                    own.size() / kFloatBytes);
  }

  void start_group() const {
    for (const auto& [from, to] : layout_.repeats) {
      for (int64_t turn = 0; turn < layout_.block_turns; ++turn) copy(from, 0, to, turn);
    }
    for (const LoopLayout::Total& total : layout_.totals) {
      if (layout_.buffers[total.move.to].row_bytes > 0) clear(total.move.to);
    }
  }

  template <bool kGathers>
  void transfer(const LoopLayout::Transfer& transfer) const {
    const View block = views_[transfer.block];
    const int64_t bytes = transfer.line_bytes;
    const int64_t turns = turns_.size();
    std::byte* first_line = views_[transfer.operand].at(-turns_.begin);
    const Range own = team_.share(transfer.lines_per_row * rows_.size());
    for (int64_t line = own.begin; line < own.end; ++line) {
      std::byte* inside = block.first_turn + line * bytes;
      std::byte* outside = first_line + (line * layout_.length + turns_.begin) * bytes;
      for (int64_t turn = 0; turn < turns; ++turn, inside += block.turn_stride, outside += bytes)
        std::memcpy(kGathers ? inside : outside, kGathers ? outside : inside, bytes);
    }
  }

  void run_phase(Phase phase, int64_t turn, int64_t turns, bool is_first, bool is_last) {
    // Every other turn goes backwards, and so starts with the weights that are still in the cache.
    const bool goes_back = phase == Phase::kEachTurn && (turns_.begin + turn) % 2 == 1;
    const int64_t rows = rows_.size() * turns;
    const bool is_resized = std::exchange(latest_rows_[static_cast<int>(phase)], rows) != rows;
    Call call{.inputs = {pointers_},
              .scratch = call_.scratch + layout_.inner_scratch_offset / kFloatBytes,
              .job = call_.job,
              .step = call_.step};
    for (const LoopLayout::Wave& wave : layout_.phases[static_cast<int>(phase)]) {
      for (size_t i = 0; i < wave.size(); ++i) {
        const LoopLayout::Launch& launch = wave[goes_back ? wave.size() - 1 - i : i];
        if (launch.alone && team_.index > 0) continue;
        std::byte** pointer = pointers_;
        for (const int operand : launch.operands) *pointer++ = views_[operand].at(turn);
        call.outputs = {pointers_ + launch.inputs};
        call.state = call_.scratch + launch.state_offset / kFloatBytes;
        call.rows = launch.rows * rows;
        call.is_first = is_first || !launch.continues || (launch.packs_its_share && is_resized);
        call.is_last = is_last || !launch.continues;
        call.team = launch.alone ? Team{} : team_;
        launch.kernel->run(call);
      }
      team_.wait();
    }
  }

  void run_block(bool starts) {
    const int64_t count = turns_.size();
    const int64_t step = layout_.is_reversed ? -1 : 1;
    const int64_t first = layout_.is_reversed ? count - 1 : 0;
    const int64_t last = count - 1 - first;
    for (const LoopLayout::Transfer& gather : layout_.gathers) transfer<true>(gather);
    for (const LoopLayout::Carry& carry : layout_.carries)
      copy(starts ? carry.first : carry.latest, 0, carry.each, first);
    team_.wait();
    run_phase(Phase::kBeforeBlock, 0, count, is_first_, is_last_);
    for (int64_t turn = first;; turn += step) {
      run_phase(Phase::kEachTurn, turn, 1, is_first_ && turn == first, is_last_ && turn == last);
      if (turn == last) break;
      for (const LoopLayout::Carry& carry : layout_.carries)
        copy(carry.next, turn, carry.each, turn + step);
      team_.wait();
    }
    for (const auto& [from, to] : layout_.lasts) copy(from, last, to, 0);
    run_phase(Phase::kAfterBlock, 0, count, is_first_, is_last_);
    for (const LoopLayout::Transfer& scatter : layout_.scatters) transfer<false>(scatter);
    for (const auto& [from, to] : layout_.copies) {
      for (int64_t turn = 0; turn < count; ++turn) copy(from, turn, to, turn);
    }
    for (const LoopLayout::Total& total : layout_.totals) {
      for (int64_t turn = 0; turn < (total.is_per_turn ? count : 1); ++turn) add(total.move, turn);
    }
    team_.wait();
  }

  const LoopLayout& layout_;
  const Routines& routines_;
  const Call& call_;
  Team team_;
  std::byte* buffers_;
  View* views_;
  std::byte** pointers_;
  Range rows_;
  Range turns_;
  /// Of the latest calls in each phase.
  std::array<int64_t, 3> latest_rows_ = {};
  /// Of this thread's blocks.
  bool is_first_ = true;
  bool is_last_ = false;
};

class LoopKernel final : public Kernel {
 public:
  LoopKernel(const Step& step, const KernelContext& context)
      : routines_(context.routines), layout_(step, context) {
    scratch_floats = Walker::scratch_floats(layout_);
    sum_copies = layout_.by_rows && !layout_.is_shared ? context.threads : 1;
    details = layout_.description;
  }

  void run(const Call& call) const override {
    Piece never_paused;
    run_or_pause(call, never_paused);
  }

  bool run_or_pause(const Call& call, Piece& piece) const override {
    if (layout_.is_shared) {
      if (call.team.index == 0) shared_scratch_ = call.scratch;
      call.team.wait();
      // The others would wait for it at their next barrier.
      Piece never_paused;
      return Walker(layout_, routines_, call, call.team, shared_scratch_)
          .run({0, call.rows}, never_paused);
    }
    if (!layout_.by_rows && call.team.index > 0) return true;
    return Walker(layout_, routines_, call, {}, call.scratch)
        .run(layout_.by_rows ? call.team.share(call.rows) : Range{0, 1}, piece);
  }

 private:
  const Routines& routines_;
  LoopLayout layout_;
  /// The first thread's, which it shows to the others. One team at a time runs a pipeline.
  mutable float* shared_scratch_ = nullptr;
};

}  // namespace

std::unique_ptr<Kernel> make_loop(const Step& step, const KernelContext& context) {
  if (!step.nodes[0].is(opcode::closed_loop)) return nullptr;
  return std::make_unique<LoopKernel>(step, context);
}

}  // namespace cnnkit::cpu
