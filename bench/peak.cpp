// Prints the float32 GFLOP/s of multiply-adds that never leave the registers.
// peak.py builds it for the machine at hand. Its argument is the number of threads.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

namespace {

// Enough independent sums to hide the latency of every FMA unit, and few enough for the registers.
#if defined(__AVX512F__)
constexpr int kLanes = 16, kSums = 24;
#elif defined(__AVX__)
constexpr int kLanes = 8, kSums = 12;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kSums = 24;
#else
constexpr int kLanes = 4, kSums = 12;
#endif
constexpr int kRepeats = 5'000'000;
constexpr int kTrials = 20;

using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));

void multiply_and_add() {
  // Volatile values keep the compiler from working out the loop, or dropping it.
  volatile float unknown = 0.5F;
  const Vector factor = Vector{} + unknown;
  Vector sums[kSums];
  for (Vector& sum : sums) sum = Vector{} + unknown;
  for (int repeat = 0; repeat < kRepeats; ++repeat) {
#pragma GCC unroll 24
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
  for (const Vector& sum : sums) {
    for (int lane = 0; lane < kLanes; ++lane) unknown = sum[lane];
  }
}

}  // namespace

int main(int argc, char** argv) {
  const int threads = argc > 1 ? std::stoi(argv[1]) : 1;
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> team(threads);
    for (std::thread& thread : team) thread = std::thread(multiply_and_add);
    for (std::thread& thread : team) thread.join();
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    best = std::max(best, 2e-9 * kLanes * kSums * kRepeats * threads / seconds.count());
  }
  std::printf("%f\n", best);
}
