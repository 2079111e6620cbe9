#include "backend/cpu/team.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "backend/cpu/machine.h"
#include "base/check.h"
#include "base/settings.h"
#include "cnnkit/config.h"

namespace cnnkit {
namespace cpu {
namespace {

constexpr int kMaxThreads = 1024;
std::atomic<int> chosen_thread_count = 0;

/// Denormal operands can be a hundred times slower, and decaying gradients breed them.
class FlushDenormals {
 public:
  FlushDenormals() { write(saved_ | kFlushBits); }
  ~FlushDenormals() { write(saved_); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
#ifdef __x86_64__
  static constexpr uint64_t kFlushBits = 0x8040;
  static uint64_t read() { return _mm_getcsr(); }
  static void write(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  static constexpr uint64_t kFlushBits = 1U << 24U;
  static uint64_t read() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  static constexpr uint64_t kFlushBits = 0;
  static uint64_t read() { return 0; }
  static void write(uint64_t /*mode*/) {}
#endif
  uint64_t saved_ = read();
};

void pause_briefly() {
#ifdef __x86_64__
  _mm_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

struct Region {
  int threads;
  TeamWork work;
  const void* closure;
  std::exception_ptr error = nullptr;

  void run() noexcept {
    Barrier barrier;
    std::atomic<bool> failed = false;
    const int was_dynamic = omp_get_dynamic();
    omp_set_dynamic(0);
#pragma omp parallel num_threads(threads)
    try {
      check(omp_get_num_threads() == threads, "OpenMP gave fewer than ", threads,
            " threads. Inside a parallel region of your own, call set_num_threads(1)");
      const FlushDenormals flush;
      work(closure, {omp_get_thread_num(), threads, &barrier});
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
      barrier.abandon();
    }
    omp_set_dynamic(was_dynamic);
  }
};

/// The thread that survives a fork believes that it still has its OpenMP workers, and would wait
/// for them forever. A team belongs to the thread that started it, so a new thread stands in.
class StandIn {
 public:
  StandIn() {
    std::thread([this] { serve(); }).detach();
  }

  void run(Region& region) {
    std::unique_lock lock(mutex_);
    region_ = &region;
    changed_.notify_all();
    changed_.wait(lock, [this] { return region_ == nullptr; });
  }

 private:
  [[noreturn]] void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [this] { return region_ != nullptr; });
      region_->run();
      region_ = nullptr;
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  Region* region_ = nullptr;
};

thread_local bool survived_fork = false;
/// Never destroyed: after another fork its thread is gone, and its lock may be held.
StandIn* stand_in = nullptr;

[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] {
  survived_fork = true;
  stand_in = nullptr;
});

}  // namespace

void Barrier::wait(int threads) {
  const uint32_t round = round_.load(std::memory_order_relaxed);
  if (arrived_.fetch_add(1, std::memory_order_acq_rel) == threads - 1) {
    arrived_.store(0, std::memory_order_relaxed);
    round_.store(round + 1, std::memory_order_release);
    return;
  }
  // After a few microseconds, the thread that is awaited may well need this core.
  constexpr int kSpins = 256;
  for (int spins = 0; round_.load(std::memory_order_acquire) == round;) {
    if (abandoned_.load(std::memory_order_acquire)) throw Abandoned{};
    if (spins < kSpins) {
      ++spins;
      pause_briefly();
    } else {
      std::this_thread::yield();
    }
  }
}

void run_team(int threads, TeamWork work, const void* closure) {
  if (threads == 1) {
    const FlushDenormals flush;
    work(closure, {});
    return;
  }
  Region region{threads, work, closure};
  if (survived_fork) {
    if (stand_in == nullptr) stand_in = new StandIn;
    stand_in->run(region);
  } else {
    region.run();
  }
  if (region.error) std::rethrow_exception(region.error);
}

}  // namespace cpu

void set_num_threads(int count) {
  check(count >= 0 && count <= cpu::kMaxThreads, "the number of threads must be from 1 to ",
        cpu::kMaxThreads, ", or 0 for the default, but got ", count);
  cpu::chosen_thread_count = count;
  note_settings_changed();
}

int num_threads() {
  const int chosen = cpu::chosen_thread_count;
  return std::min({chosen > 0 ? chosen : cpu::default_thread_count(), omp_get_thread_limit(),
                   cpu::kMaxThreads});
}

}  // namespace cnnkit
