// What a kPrepare stage leaves behind, such as packed weights. Plans and threads that need the same
// expression of the same variables share one copy, made once after each change of those variables.
#pragma once

#include <memory>
#include <unordered_map>
#include <utility>
#include <vector>

#include "backend/cpu/routines.h"
#include "plan/schedule.h"

namespace cnnkit::cpu {

/// One plan's part in that. Its values are numbered in the order in which they are added.
class PreparedValues {
 public:
  PreparedValues() = default;
  PreparedValues(const PreparedValues&) = delete;
  PreparedValues& operator=(const PreparedValues&) = delete;
  ~PreparedValues();

  /// No two may be equal expressions.
  int add(const Value& value, int64_t bytes);
  /// Call once, after every add. `threads` has the size of the team that computes each op.
  void share(const Routines& routines, const std::unordered_map<Value, int>& threads);
  int64_t bytes(int index) const { return entries_[index].bytes; }
  int64_t bytes() const;

  struct Form;

  /// For the length of one run, during which the values neither move nor change. It waits for
  /// those that another thread is making.
  class Lease {
   public:
    explicit Lease(PreparedValues& values);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() { values_.release(); }

   private:
    PreparedValues& values_;
  };

  // Under a lease:
  std::byte* address(int index) const { return entries_[index].memory.get(); }
  /// Whether any address has changed since this was last asked.
  bool take_moves() { return std::exchange(have_moved_, false); }
  /// This run has to compute the missing values, and then publish them. Others it must not write.
  bool is_missing(int index) const { return entries_[index].is_missing; }
  bool are_complete() const { return are_complete_; }
  void publish();

 private:
  struct Entry {
    Value value;
    int64_t bytes;
    const Form* form = nullptr;
    std::shared_ptr<std::byte> memory = {};
    const std::byte* last_address = nullptr;
    bool is_missing = false;
  };

  void notice_changes();
  bool try_claim();
  void find_memory();
  void release();

  std::vector<Entry> entries_;
  /// The entries' forms and all that they are made from, each after its operands.
  std::vector<const Form*> forms_;
  std::vector<Variable> variables_;
  uint64_t sum_of_versions_ = 0;
  bool have_moved_ = false;
  bool are_complete_ = true;
};

}  // namespace cnnkit::cpu
