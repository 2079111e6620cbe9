#include "base/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <iomanip>

#include "base/arithmetic.h"
#include "base/check.h"
#include "base/fork.h"

namespace cnnkit {
namespace {

constexpr int64_t kHugePageBytes = int64_t{2} << 20;

[[noreturn]] void fail_allocation(int64_t bytes) {
  throw OutOfMemoryError(join_text("cannot allocate ", std::fixed, std::setprecision(2),
                                   static_cast<double>(bytes) / (1 << 30), " GiB (", bytes,
                                   " bytes). Use a smaller batch_size or a smaller model"));
}

}  // namespace

void check_fits_in_memory(int64_t bytes, int64_t parts) {
  // The system may promise more than it has, and then kill the process when the pages are used.
  const int64_t physical_bytes =
      made_once([] { return int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE); });
  if (bytes / parts > physical_bytes) fail_allocation(bytes);
}

std::shared_ptr<std::byte> allocate_bytes(int64_t count) {
  check_fits_in_memory(count);
  const int64_t bytes = round_up(count, kLineBytes) + kLineBytes;

  const bool huge = bytes >= kHugePageBytes;
  void* memory = nullptr;
  if (posix_memalign(&memory, huge ? kHugePageBytes : kLineBytes, bytes) != 0) {
    fail_allocation(bytes);
  }
#ifdef MADV_HUGEPAGE
  if (huge) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return {static_cast<std::byte*>(memory), std::free};
}

std::shared_ptr<std::byte> allocate_pages(int64_t count) {
  constexpr int64_t kWorthReturning = 256 << 10;
  std::shared_ptr<std::byte> memory = allocate_bytes(count);
  if (count < kWorthReturning) return memory;
  const auto discard = [memory, count](void* start) mutable {
    const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    auto bytes = static_cast<size_t>(count);
    if (std::align(page, page, start, bytes) != nullptr)
      madvise(start, bytes / page * page, MADV_DONTNEED);
    memory = nullptr;
  };
  return {memory.get(), discard};
}

}  // namespace cnnkit
