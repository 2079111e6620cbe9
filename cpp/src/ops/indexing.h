// What the back ends ask of gather and scatter.
#pragma once

#include "graph/op.h"

namespace cnnkit {

namespace opcode {
extern const Op &gather, &scatter;
}

/// The table is (batches, outer, length, inner), the int64 indices are (batches, count), and the
/// lines that they pick are (batches, outer, count, inner).
struct Indexing {
  int64_t batches;
  int64_t outer;
  int64_t length;
  int64_t count;
  int64_t inner;
  /// The extent that is a multiple of the batch's rows, if the op works by rows.
  int64_t Indexing::* by_rows;
};

/// Of either op.
Indexing indexing_of(const Value& value);

[[noreturn]] void fail_at_index(int64_t index, int64_t length);

}  // namespace cnnkit
