#include "backend/cpu/kernels/kernel.h"

#include "backend/cpu/kernels/pairs.h"
#include "base/check.h"

namespace cnnkit::cpu {

std::unique_ptr<Kernel> make_kernel(const Step& step, const KernelContext& context) {
  // Depthwise and bfloat16 come before the other products, which would also take their ops.
  for (KernelFactory* family :
       {make_elementwise, make_normalizing,   make_staged_depthwise, make_depthwise_block,
        make_fused_dense, make_per_channel,   make_rounded,          make_dense,
        make_direct_conv, make_winograd_conv, make_winograd_filter,  make_pack,
        make_reduction,   make_resample,      make_indexing,         make_ordering,
        make_fold,        make_attention,     make_standardize,      make_effect,
        make_loop,        make_clipped_conv,  make_small_tiles,      make_movement}) {
    if (std::unique_ptr<Kernel> kernel = family(step, context)) return kernel;
  }
  fail("the CPU has no kernel for '", step.nodes[0].op(), "'");
}

}  // namespace cnnkit::cpu
