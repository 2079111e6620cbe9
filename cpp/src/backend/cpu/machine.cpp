#include "backend/cpu/machine.h"

#include <unistd.h>

#include <algorithm>

#include "base/fork.h"

namespace cnnkit::cpu {

int64_t cache_floats() {
  return made_once([] {
    int64_t bytes = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    return std::clamp<int64_t>(bytes > 0 ? bytes : 1 << 20, 256 << 10, 2 << 20) /
           int64_t{sizeof(float)};
  });
}

}  // namespace cnnkit::cpu
