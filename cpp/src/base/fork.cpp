#include "base/fork.h"

#include <pthread.h>

namespace cnnkit {
namespace {

std::atomic<uint32_t> generation = 1;

[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { ++generation; });

}  // namespace

uint32_t process_generation() { return generation.load(std::memory_order_relaxed); }

}  // namespace cnnkit
