#include "backend/cpu/prepared.h"

#include <algorithm>
#include <chrono>
#include <unordered_set>

#include "backend/cpu/own_ops.h"
#include "base/fork.h"
#include "base/memory.h"
#include "base/random.h"
#include "graph/rewrite.h"
#include "ops/elementwise.h"
#include "ops/layout.h"

namespace cnnkit::cpu {

/// An expression of variables and constants, of which the process has one for each structure.
struct PreparedValues::Form {
  /// From any plan. Only its op counts, and not its inputs.
  Value value;
  std::vector<const Form*> operands;
  /// With the expression, these decide each bit, so it does not matter which plan makes it.
  const Routines* routines;
  int threads;
  /// The largest variable or constant in it.
  mutable const Form* source = nullptr;

  /// Guarded by lock_against_forks(). Times are those of the registry's clock.
  struct State {
    /// The plans that have this form, and those of them in which it outlasts the stage.
    int plans = 0;
    int keepers = 0;
    uint64_t version = 0;
    uint64_t changed_at = 0;
    uint64_t used_at = 0;

    /// Runs hold copies of this pointer. Null while a run makes it.
    std::shared_ptr<std::byte> memory;
    int64_t bytes = 0;
    /// `changed_at` when its making began.
    uint64_t made_for = 0;
    /// The process_generation() of the run that is making it, or 0. A forked child's differs.
    uint32_t maker = 0;

    bool is_idle() const { return memory.use_count() == 1; }
  };
  mutable State state = {};

  bool operator==(const Form& other) const {
    return operands == other.operands && routines == other.routines && threads == other.threads &&
           is_same_op(value, other.value);
  }
};

namespace {

using Form = PreparedValues::Form;
using Memories = std::vector<std::shared_ptr<std::byte>>;

/// The most that spare forms may take: those that the last run to read their source did not need,
/// such as a filter's transforms for other image sizes.
constexpr int64_t kSpareBytes = int64_t{256} << 20;
/// A run that allocates less does not repay a look at all the forms.
constexpr int64_t kBytesWorthTrimming = 1 << 20;

struct FormHash {
  size_t operator()(const Form& form) const {
    uint64_t hash = hash_of_op(form.value);
    for (const Form* operand : form.operands)
      hash = scramble(hash) + std::hash<const Form*>{}(operand);
    return hash;
  }
};

struct Registry {
  std::unordered_set<Form, FormHash> forms;
  uint64_t clock = 0;
};

Registry& registry() {
  return *made_once([] { return std::make_unique<Registry>(); });
}

/// Each element is computed by itself, or only moved. The order of a sum depends on the team.
bool is_same_for_any_team(const Value& value) {
  return function_of(value) || value.is(opcode::pack) || value.is(opcode::winograd_filter) ||
         layout_change_of(value);
}

void trim_spare_forms() {
  Memories dropped;
  const std::unique_lock lock = lock_against_forks();
  std::vector<Form::State*> spare;
  for (const Form& form : registry().forms) {
    if (form.state.is_idle() && form.state.used_at < form.source->state.used_at)
      spare.push_back(&form.state);
  }
  std::ranges::sort(spare, std::greater(), &Form::State::used_at);
  int64_t bytes = 0;
  for (Form::State* state : spare) {
    bytes += state->bytes;
    if (bytes > kSpareBytes) dropped.push_back(std::move(state->memory));
  }
}

}  // namespace

int PreparedValues::add(const Value& value, int64_t bytes) {
  entries_.push_back({value, bytes});
  return static_cast<int>(entries_.size()) - 1;
}

int64_t PreparedValues::bytes() const {
  int64_t sum = 0;
  for (const Entry& entry : entries_) sum += entry.bytes;
  return sum;
}

void PreparedValues::share(const Routines& routines,
                           const std::unordered_map<Value, int>& threads) {
  Values roots;
  for (const Entry& entry : entries_) roots.push_back(entry.value);
  const Values order = topological_order(roots);
  std::unordered_map<Value, const Form*> found(order.size());
  forms_.reserve(order.size());
  for (const Value& value : order) {
    const auto team = threads.find(value);
    Form form{value,
              {},
              &routines,
              team == threads.end() || is_same_for_any_team(value) ? 0 : team->second};
    for (const Value& input : value.inputs()) {
      const Form* source = form.operands.emplace_back(found.at(input))->source;
      if (form.source == nullptr || size_of(source->value) > size_of(form.source->value))
        form.source = source;
    }
    if (const Variable* variable = value.variable()) variables_.push_back(*variable);
    const std::unique_lock lock = lock_against_forks();
    const Form& shared = *registry().forms.insert(std::move(form)).first;
    if (shared.source == nullptr) shared.source = &shared;
    ++shared.state.plans;
    forms_.push_back(&shared);
    found.emplace(value, &shared);
  }
  const std::unique_lock lock = lock_against_forks();
  for (Entry& entry : entries_) {
    entry.form = found.at(entry.value);
    entry.form->state.bytes = entry.bytes;
    ++entry.form->state.keepers;
  }
}

PreparedValues::~PreparedValues() {
  const std::unique_lock lock = lock_against_forks();
  for (Entry& entry : entries_) {
    // The entry frees it, after the lock is released.
    if (entry.form != nullptr && --entry.form->state.keepers == 0)
      entry.memory = std::move(entry.form->state.memory);
  }
  auto& all = registry().forms;
  for (const Form* form : forms_) {
    if (--form->state.plans == 0) all.erase(all.find(*form));
  }
}

void PreparedValues::notice_changes() {
  // Versions only grow, so any change shows in their sum.
  uint64_t sum = 0;
  for (const Variable& variable : variables_) sum += variable.version();
  if (std::exchange(sum_of_versions_, sum) == sum) return;
  for (const Form* form : forms_) {
    Form::State& state = form->state;
    if (const Variable* variable = form->value.variable()) {
      const uint64_t version = variable->version();
      if (std::exchange(state.version, version) != version) state.changed_at = ++registry().clock;
    }
    for (const Form* operand : form->operands)
      state.changed_at = std::max(state.changed_at, operand->state.changed_at);
  }
}

/// Takes all or nothing, so that no two runs can wait for each other.
bool PreparedValues::try_claim() {
  const uint32_t generation = process_generation();
  const std::unique_lock lock = lock_against_forks();
  for (const Entry& entry : entries_) {
    if (entry.form->state.maker == generation) return false;
  }
  notice_changes();
  const uint64_t now = ++registry().clock;
  for (Entry& entry : entries_) {
    Form::State& state = entry.form->state;
    state.used_at = entry.form->source->state.used_at = now;
    entry.is_missing = !state.memory || state.made_for != state.changed_at;
    // A stale copy is overwritten, unless a run still reads it.
    if (!entry.is_missing || state.is_idle()) entry.memory = state.memory;
    if (!entry.is_missing) continue;
    state.memory = nullptr;
    state.made_for = state.changed_at;
    state.maker = generation;
    are_complete_ = false;
  }
  return true;
}

void PreparedValues::find_memory() {
  int64_t lacking = 0;
  for (const Entry& entry : entries_) lacking += entry.memory ? 0 : entry.bytes;
  if (lacking >= kBytesWorthTrimming) trim_spare_forms();
  check_fits_in_memory(lacking);
  for (Entry& entry : entries_) {
    if (!entry.memory) entry.memory = allocate_pages(entry.bytes);
  }
}

void PreparedValues::publish() {
  const std::unique_lock lock = lock_against_forks();
  for (Entry& entry : entries_) {
    if (!std::exchange(entry.is_missing, false)) continue;
    entry.form->state.memory = entry.memory;
    entry.form->state.maker = 0;
  }
  are_complete_ = true;
}

void PreparedValues::release() {
  if (entries_.empty()) return;
  const std::unique_lock lock = lock_against_forks();
  for (Entry& entry : entries_) {
    // Its making failed, so the next run that needs it tries again.
    if (entry.is_missing) entry.form->state.maker = 0;
    entry.memory = nullptr;
  }
  are_complete_ = true;
}

PreparedValues::Lease::Lease(PreparedValues& values) : values_(values) {
  if (values.entries_.empty()) return;
  // Not a condition variable, which a fork can strand.
  while (!values.try_claim()) std::this_thread::sleep_for(std::chrono::microseconds(200));
  try {
    if (!values.are_complete_) values.find_memory();
  } catch (...) {
    values.release();
    throw;
  }
  for (Entry& entry : values.entries_) {
    const std::byte* address = entry.memory.get();
    values.have_moved_ |= std::exchange(entry.last_address, address) != address;
  }
}

}  // namespace cnnkit::cpu
