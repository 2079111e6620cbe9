#include "backend/cpu/kernels/kernel.h"

#include <algorithm>
#include <utility>

#include "ops/window.h"

namespace cnnkit::cpu {

std::unique_ptr<Kernel> make_kernel(const Step& step, const KernelContext& context) {
  using Entry = std::pair<std::string_view, KernelFactory*>;
  static constexpr Entry kFactories[] = {
      {"input", make_gather},
      {"output", make_output},
      {"all_reduce", make_all_reduce},
      {"pack", make_pack},
      {"reduce", make_reduce},
      {"moment_sums", make_moment_sums},
      {"moments_from_sums", make_moments_from_sums},
      {"dense", make_dense},
      {"packed_dense", make_dense},
      {"dense_input_gradient", make_dense},
      {"dense_kernel_gradient", make_dense_kernel_gradient},
      {"batch_matmul", make_batch_matmul},
      {"direct_conv", make_direct_conv},
      {"direct_input_gradient", make_direct_input_gradient},
      {"conv_kernel_gradient", make_direct_kernel_gradient},
      {"winograd_conv", make_winograd_conv},
      {"winograd_input_gradient", make_winograd_gradients},
      {"winograd_kernel_gradient", make_winograd_gradients},
      {"winograd_filter", make_winograd_filter},

      {"max_pool", make_pool},
      {"max_pool_index", make_pool},
      {"max_pool_gradient", make_pool},
      {"average_pool", make_pool},
      {"average_pool_gradient", make_pool},
      {"resample", make_resample},
      {"resample_gradient", make_resample},
  };
  const Value& node = step.nodes[0];
  if (is_elementwise(step)) return make_elementwise(step, context);
  if (node.op().starts_with("conv") && convolution_of(node).is_depthwise())
    return make_depthwise(step, context);
  const auto* found = std::ranges::find(kFactories, node.op(), &Entry::first);
  return (found != std::end(kFactories) ? found->second : make_layout_change)(step, context);
}

}  // namespace cnnkit::cpu
