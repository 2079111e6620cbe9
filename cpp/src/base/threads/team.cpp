#include "base/threads/team.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "base/check.h"
#include "base/fork.h"
#include "base/per_thread.h"
#include "base/settings.h"
#include "base/system/system.h"
#include "base/threads/affinity.h"

namespace cnnkit::cpu {
namespace {

using Clock = Piece::Clock;
using std::chrono::microseconds;

/// A microsecond or two. A thread that has not taken its piece by then is probably not running.
constexpr int kSpins = 64;
/// A thread yields this often, when it holds no piece. That is sooner than the system would take
/// the core for another program, which would leave the piece undone for milliseconds.
constexpr microseconds kTurn(1200);
/// A yield forfeits the rest of the turn, so a waiting thread spins it out. But it yields after
/// this if others may need its core: in a team that outnumbers the cores, or when it has no part to
/// play.
constexpr microseconds kPatience(300);
/// How long a worker stays awake between runs. It outlasts the Python between two batches.
constexpr microseconds kWakefulness(3000);
/// Pieces report their ends in clusters, so that no counter has many writers.
constexpr int kCluster = 8;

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

template <class Condition>
bool holds_soon(const Condition& condition) {
  for (int spins = 0; spins < kSpins; ++spins) {
    if (condition()) return true;
    pause_briefly();
  }
  return false;
}

/// A phase, in one word. Its number never repeats in a crew. Between runs it has no pieces.
struct Phase {
  uint64_t word = 0;

  static Phase of(uint64_t number, int pieces) { return {number << 16U | pieces}; }
  uint64_t number() const { return word >> 16U; }
  int pieces() const { return static_cast<int>(word & 0xFFFFU); }
  /// The ticket of a piece that is running or done. Any lower one is free to take.
  uint64_t taken() const { return 2 * number(); }
  uint64_t paused() const { return taken() - 1; }
  bool operator==(const Phase&) const = default;
};

/// A piece's state, and the thread that has the first right to it and so has its data in cache.
struct Seat {
  alignas(64) std::atomic<uint64_t> ticket = 0;
  std::atomic<int64_t> progress = 0;
  /// For the cluster that starts here.
  alignas(64) std::atomic<int> pieces_done = 0;
  alignas(64) std::atomic<bool> is_asleep = false;
  std::mutex mutex;
  std::condition_variable called;
  std::thread thread;

  void wake() {
    if (!is_asleep || !is_asleep.exchange(false)) return;
    // Waits out the gap between the thread's last look and its sleep.
    {
      const std::scoped_lock lock(mutex);
    }
    called.notify_one();
  }

  template <class Condition>
  void sleep_until(const Condition& condition) {
    std::unique_lock lock(mutex);
    for (is_asleep = true; !condition(); is_asleep = true) called.wait(lock);
    is_asleep = false;
  }
};

/// Whether this is the last of `count` arrivals, which readies the counter for its next use.
bool arrives_last(std::atomic<int>& arrived, int count) {
  if (count == 1) return true;
  if (arrived.fetch_add(1, std::memory_order_acq_rel) < count - 1) return false;
  arrived.store(0, std::memory_order_relaxed);
  return true;
}

/// A calling thread and its workers. They are not OpenMP's, whose pool is shared with other
/// libraries and hangs all of them after a fork.
///
/// Whoever ends a phase's last piece begins the next, so none waits for a thread that holds no
/// piece. A worker may thus be many runs behind, and touches the work only once it has a piece.
class Crew {
 public:
  /// The workers are dismissed when the result goes. They share the crew, since they may end later.
  static std::shared_ptr<Crew> hire(int threads) {
    const std::shared_ptr<Crew> crew(new Crew(threads));
    std::shared_ptr<Crew> hired(crew.get(), [crew](Crew* /*same*/) { crew->dismiss(); });
    const Cpus cpus = usable_cpus();
    crew->cpu_count_ = std::ssize(cpus);
    try {
      for (int self = 1; self < threads; ++self) {
        crew->seats_[self].thread = std::thread([crew, self] {
          const FlushDenormals flush;
          crew->serve(self);
        });
        system::confine(crew->seats_[self].thread, cpus);
      }
    } catch (const std::system_error& error) {
      fail("cannot start ", threads, " threads (", error.what(),
           "). Ask for fewer with set_num_threads or OMP_NUM_THREADS");
    }
    return hired;
  }

  int size() const { return static_cast<int>(seats_.size()); }
  bool is_inherited() const { return generation_ != process_generation(); }

  /// A crew that has thrown is of no further use.
  void run(PhasedWork& work) {
    work_ = &work;
    first_number_ = current().number() + 1;
    advance(0);
    serve(0);
    if (error_) std::rethrow_exception(error_);
  }

 private:
  static constexpr int kNone = -1;

  explicit Crew(int threads) : seats_(threads), barriers_(threads), cpus_(threads) {
    for (std::atomic<int>& cpu : cpus_) cpu = kNone;
  }

  Phase current() const { return {phase_.load()}; }

  void dismiss() {
    // A parent's threads are gone and their locks may be held. Their shares keep the crew for good.
    if (is_inherited()) return;
    is_dismissed_ = true;
    for (Seat& seat : seats_) seat.wake();
    for (Seat& seat : seats_) {
      if (seat.thread.joinable()) system::let_end(seat.thread);
    }
  }

  template <class Action>
  void attempt(const Action& action) {
    if (has_failed_) return;
    try {
      action();
    } catch (...) {
      if (!has_failed_.exchange(true)) error_ = std::current_exception();
      for (Barrier& barrier : barriers_) barrier.abandon();
    }
  }

  int64_t number_in_work(Phase phase) const {
    return static_cast<int64_t>(phase.number() - first_number_);
  }

  void advance(int64_t first) {
    PhasedWork::Phase next{first};
    attempt([&] { next = work_->advance(first); });
    phase_ = Phase::of(first_number_ + std::max(first, next.number), next.pieces).word;
  }

  bool take(Phase phase, int piece) {
    std::atomic<uint64_t>& ticket = seats_[piece].ticket;
    uint64_t found = ticket.load(std::memory_order_relaxed);
    return found < phase.taken() && ticket.compare_exchange_strong(found, phase.taken());
  }

  /// The free piece that is furthest behind. Of equals, the first from the thread's own on.
  int neediest_piece(Phase phase, int self) const {
    int best = kNone;
    int64_t least = INT64_MAX;
    for (int piece = self, left = phase.pieces(); left > 0 && least > 0; --left) {
      const Seat& seat = seats_[piece];
      if (seat.ticket < phase.taken() && seat.progress < least) {
        best = piece;
        least = seat.progress;
      }
      if (++piece == phase.pieces()) piece = 0;
    }
    return best;
  }

  int take_piece(Phase phase, int self, bool takes_any) {
    if (self >= phase.pieces()) return kNone;
    if (!takes_any) return take(phase, self) ? self : kNone;
    int piece = neediest_piece(phase, self);
    while (piece != kNone && !take(phase, piece)) piece = neediest_piece(phase, self);
    return piece;
  }

  /// Returns false if it has paused.
  bool run_piece(Phase phase, int index, Clock::time_point end_of_turn) {
    // Each piece wakes the owners of two more, so that no one thread pays for waking all.
    for (const int next : {2 * index + 1, 2 * index + 2}) {
      if (next < phase.pieces()) seats_[next].wake();
    }
    Seat& seat = seats_[index];
    Piece piece{index, seat.progress, barriers_.data(), end_of_turn};
    bool is_done = true;
    attempt([&] { is_done = work_->run(number_in_work(phase), piece); });
    if (piece.progress > 0) seat.progress = is_done ? 0 : piece.progress;
    if (!is_done) {
      seat.ticket = phase.paused();
      return false;
    }
    const int first = index - index % kCluster;
    if (arrives_last(seats_[first].pieces_done, std::min(kCluster, phase.pieces() - first)) &&
        arrives_last(clusters_done_, static_cast<int>(ceil_div(phase.pieces(), kCluster))))
      advance(number_in_work(phase) + 1);
    return true;
  }

  /// Beside a busy program, Linux is as content with two of these threads on one core as with any
  /// other pair, though the team then has less. So a worker leaves the core of an earlier thread.
  void keep_apart(int self) {
    const int cpu = system::current_cpu();
    if (cpus_[self] != cpu) cpus_[self] = cpu;
    const int pieces = current().pieces();
    const auto team = std::span(cpus_).first(pieces);
    if (cpu < 0 || self >= pieces || pieces > cpu_count_ ||
        std::count(team.begin(), team.begin() + self, cpu) == 0)
      return;
    system::move_off(team);
    cpus_[self] = system::current_cpu();
  }

  /// The caller leaves at the end of its run, and a worker when it is dismissed.
  void serve(int self) {
    Clock::time_point last_work = Clock::now();
    Clock::time_point end_of_turn = last_work + kTurn;
    keep_apart(self);
    const auto end_turn = [this, self, &end_of_turn] {
      std::this_thread::yield();
      keep_apart(self);
      end_of_turn = Clock::now() + kTurn;
    };
    Phase seen;
    // A thread gives the owners a moment to take their pieces, unless one has just failed to.
    bool takes_any = false;
    bool has_stood_in = false;
    for (Phase phase = current(); self == 0 ? phase.pieces() > 0 : !is_dismissed_;
         phase = current()) {
      if (phase != seen) takes_any = std::exchange(has_stood_in, false);
      seen = phase;
      if (const int piece = take_piece(phase, self, takes_any); piece != kNone) {
        has_stood_in |= piece != self;
        takes_any |= !run_piece(phase, piece, end_of_turn);
        last_work = Clock::now();
        if (last_work > end_of_turn) end_turn();
        continue;
      }
      const auto is_called = [&] {
        const Phase now = current();
        return (now != seen && (self == 0 || self < now.pieces())) || is_dismissed_;
      };
      if (holds_soon(is_called) || !std::exchange(takes_any, true)) continue;
      const Clock::time_point now = Clock::now();
      const bool has_part = self < phase.pieces();
      const bool is_in_the_way = !has_part || phase.pieces() > cpu_count_;
      // Sleep within a phase would make the system move the awaited thread here, for good.
      if (!has_part && now - last_work >= wakefulness_) {
        seats_[self].sleep_until(is_called);
        last_work = Clock::now();
        end_of_turn = last_work + kTurn;
      } else if (now > end_of_turn || (is_in_the_way && now > last_work + kPatience)) {
        end_turn();
      }
    }
  }

  std::vector<Seat> seats_;
  std::vector<Barrier> barriers_;
  /// Where each thread began its last turn.
  std::vector<std::atomic<int>> cpus_;
  int64_t cpu_count_ = 0;
  uint32_t generation_ = process_generation();
  microseconds wakefulness_ =
      keyword(environment("OMP_WAIT_POLICY")) == "passive" ? microseconds() : kWakefulness;
  std::atomic<bool> is_dismissed_ = false;
  std::atomic<bool> has_failed_ = false;
  std::exception_ptr error_;
  alignas(64) std::atomic<uint64_t> phase_ = 0;
  alignas(64) PhasedWork* work_ = nullptr;
  uint64_t first_number_ = 0;
  alignas(64) std::atomic<int> clusters_done_ = 0;
};

}  // namespace

void Barrier::wait(int threads) {
  const uint32_t round = round_.load(std::memory_order_relaxed);
  if (arrives_last(arrived_, threads)) {
    round_.store(round + 1, std::memory_order_release);
    return;
  }
  const auto has_passed = [this, round] { return round_.load(std::memory_order_acquire) != round; };
  // The thread that is awaited may well need this core.
  for (int tries = 1; !holds_soon(has_passed); ++tries) {
    if (abandoned_.load(std::memory_order_acquire)) throw Abandoned{};
    if (tries >= 4) std::this_thread::yield();
  }
}

void run_phases(int threads, PhasedWork& work) {
  const FlushDenormals flush;
  if (threads == 1) {
    for (auto phase = work.advance(0); phase.pieces > 0; phase = work.advance(phase.number + 1)) {
      Piece piece;
      work.run(phase.number, piece);
    }
    return;
  }
  std::shared_ptr<Crew> spare;
  // Empty while it works, so that work inside a piece gets a crew of its own.
  auto& idle_crew = kept_by_thread(spare);
  auto crew = std::move(idle_crew);
  if (!crew || crew->is_inherited() || crew->size() < threads) {
    crew.reset();
    crew = Crew::hire(threads);
  }
  crew->run(work);
  idle_crew = std::move(crew);
}

}  // namespace cnnkit::cpu
