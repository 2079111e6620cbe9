// The one launcher. A launch runs many kernels, since even in a graph each launch costs as much
// time as a small kernel does.
#pragma once

#include <cstring>
#include <type_traits>

#include "backend/cuda/kernels/effects.h"
#include "backend/cuda/kernels/elementwise.h"
#include "backend/cuda/kernels/image.h"
#include "backend/cuda/kernels/indexing.h"
#include "backend/cuda/kernels/movement.h"
#include "backend/cuda/kernels/pooling.h"
#include "backend/cuda/kernels/reduction.h"

namespace cnnkit::cuda {

template <class... Kernel>
struct KernelList {
  template <class Wanted>
  static constexpr int number_of() {
    static_assert((std::is_same_v<Wanted, Kernel> || ...));
    int number = 0;
    static_cast<void>(((std::is_same_v<Wanted, Kernel> || (++number, false)) || ...));
    return number;
  }

  template <class Part>
  CNNKIT_KERNEL static void run(int number, const void* kernel, const Part& part, Buffers buffers) {
    ((number-- == 0 ? static_cast<const Kernel*>(kernel)->run(part, buffers) : void()), ...);
  }
};

using Kernels =
    KernelList<Elementwise, Reduce<Sum<float>>, Reduce<Maximum<float>>, Reduce<Product<float>>,
               Reduce<Argmax<float>>, Reduce<Moments>, Reduce<LargestMagnitude>, Pool<1>, Pool<4>,
               PoolGradient<1>, PoolGradient<4>, Input, Output, Fill, Copy, Resample,
               ScatterGradient, FinishGradient, Measure, Judge, UpdateWeights, Assign, AddToTotal,
               Advance, Gather, MakeKeys, MergeKeys, Scatter<float>, Scatter<int64_t>,
               Reduce<Sum<int64_t>>, Reduce<Maximum<int64_t>>, Reduce<Product<int64_t>>,
               Reduce<Argmax<int64_t>>>;

/// A kernel with its parameters and buffers.
struct alignas(Quad) Task {
  static constexpr int kMostBuffers = Elementwise::kMostLoads + Elementwise::kMostInstructions + 1;

  int kernel;
  int parts;
  std::byte* buffers[kMostBuffers];
  alignas(Quad) unsigned char parameters[sizeof(Elementwise)];

  template <class Kernel>
  static Task of(const Kernel& kernel, int parts) {
    static_assert(std::is_trivially_copyable_v<Kernel> && sizeof(Kernel) <= sizeof(parameters));
    Task task{Kernels::number_of<Kernel>(), parts, {}, {}};
    std::memcpy(task.parameters, &kernel, sizeof(Kernel));
    return task;
  }
};

/// What one block does.
struct Duty {
  int task;
  int part;
};

/// The head is tasks that do not depend on each other, a block for each of their parts. The tail is
/// tasks of one part, which the block that finishes last then runs in order. Pointers are the
/// device's.
struct Launch {
  const Task* tasks;
  const Duty* head;
  int blocks;
  int first_of_tail;
  int tail_length;
  /// Counts the blocks that have finished, and is zero between launches.
  unsigned* arrivals;
};

struct SharedMemory {
  Task task;
  alignas(Quad) float scratch[kSharedFloats];
};

/// A block as a kernel sees it: one of the `count` that share a task.
template <class Block>
struct Part : Block {
  int number;
  int count;
  float* shared;
};

/// `Block` supplies each(), the atomic add() and raise(), and arrives_last().
template <class Block>
CNNKIT_KERNEL void run_block(const Launch& launch, int number, const Block& block,
                             SharedMemory& shared) {
  static_assert(sizeof(Task) <= kThreads * sizeof(Quad));
  Duty duty = launch.head[number];
  for (int done = 0;; duty = {launch.first_of_tail + done++, 0}) {
    // In one round trip, where reading it field by field would take many.
    block.each([&](int thread) {
      if (thread * sizeof(Quad) >= sizeof(Task)) return;
      reinterpret_cast<Quad*>(&shared.task)[thread] =
          reinterpret_cast<const Quad*>(launch.tasks + duty.task)[thread];
    });
    const Task& task = shared.task;
    const Part<Block> part{block, duty.part, task.parts, shared.scratch};
    Kernels::run(task.kernel, task.parameters, part, Buffers{task.buffers});
    // No thread may still be reading the task when the next one is copied over it.
    block.each([](int /*thread*/) {});
    if (done == launch.tail_length) return;
    if (done == 0 && !block.arrives_last(launch.arrivals, launch.blocks)) return;
  }
}

}  // namespace cnnkit::cuda
