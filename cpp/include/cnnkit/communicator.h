// All that the core knows of training on several machines.
#pragma once

#include <span>

namespace cnnkit {

class Communicator {
 public:
  virtual ~Communicator() = default;
  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// Replaces `values` with their sum over all ranks, which must be the same bits on each.
  virtual void all_reduce(std::span<float> values) = 0;
};

}  // namespace cnnkit
