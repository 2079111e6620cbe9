// State that each thread keeps from one call to the next.
#pragma once

namespace cnnkit {

/// This thread's one T, or `spare` once that has been destroyed. A plain thread_local goes before
/// the program's static objects and exit handlers, which may still run a model.
template <class T>
T& kept_by_thread(T& spare) {
  thread_local bool is_destroyed = false;
  struct Kept {
    T value;
    ~Kept() { is_destroyed = true; }
  };
  if (is_destroyed) return spare;
  thread_local Kept kept;
  return kept.value;
}

}  // namespace cnnkit
