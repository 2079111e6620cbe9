// Runs jobs on a GPU.
#include "backend/executable.h"

#include "backend/cuda/feed.h"

namespace cnnkit {
namespace cuda {
namespace {

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(const Computation& computation, LoweredGraph graph, int gpu)
      : computation_(computation),
        graph_(std::move(graph)),
        // A rank waits for the others in the middle of a step, and so must not keep them waiting
        // for a context if they are threads of this process.
        context_(computation.communicator ? std::make_shared<Context>(gpu) : Context::of(gpu)) {
    const Context::Lock lock = context_->lock();
    plan_ = std::make_unique<Plan>(*context_, computation_, graph_);
    context_->finish();
  }

  bool run(const Job& job) override {
    const Context::Lock lock = context_->lock();
    if (!plan_->is_current()) {
      plan_->publish();
      plan_ = std::make_unique<Plan>(*context_, computation_, graph_);
    }
    Feed feed(*context_, graph_, plan_->layout(), job, computation_.communicator != nullptr);
    scratch_ = context_->scratch(plan_->workspace_floats(), feed.ring_floats());
    plan_->begin_job(job, scratch_->workspace.memory.get(), feed.bind(*scratch_));
    const Optimizer* optimizer = computation_.optimizer.get();
    // Steps before a bad label have changed the variables all the same.
    try {
      feed.run(*plan_, optimizer ? static_cast<float>(optimizer->options.learning_rate) : 0.0F);
    } catch (...) {
      plan_->end_job(job);
      throw;
    }
    return plan_->end_job(job);
  }

  void publish() override {
    const Context::Lock lock = context_->lock();
    plan_->publish();
  }

  std::string describe(bool timed) const override { return plan_->describe(timed); }
  void start_timing() override { plan_->start_timing(); }

 private:
  Computation computation_;
  LoweredGraph graph_;
  std::shared_ptr<Context> context_;
  std::shared_ptr<Scratch> scratch_;
  std::unique_ptr<Plan> plan_;
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Executable> compile_for_cuda(const Computation& computation, LoweredGraph graph,
                                             int gpu) {
  return std::make_unique<cuda::CudaExecutable>(computation, std::move(graph), gpu);
}

}  // namespace cnnkit
