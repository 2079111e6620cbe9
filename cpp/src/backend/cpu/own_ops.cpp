#include "backend/cpu/own_ops.h"

#include "graph/typing.h"
#include "ops/rules.h"

namespace cnnkit::opcode {
namespace {

constexpr Op own(std::string_view name, decltype(Op::batching) batching = nullptr,
                 Trait traits = {},
                 decltype(Op::typing) typing = fixed_type<DType::kFloat32>) noexcept {
  return {
      .name = name, .traits = traits, .typing = typing, .shape = given_shape, .batching = batching};
}

/// In bfloat16 or in small tiles, a product with rows may have a residual after its bias.
Batching rows_with_residual(const Node& node) {
  return node.inputs.size() > 3 ? Batching::kRows : rows_of_first(node);
}

/// A kernel is one sample, even if it is made of the batch's rows.
Batching rows_if_samples(const Node& node) {
  const int64_t samples = node.parameters.get<cpu::Folding>().samples;
  return samples == node.shape[0] && samples % node.batch.rows == 0 ? Batching::kRows
                                                                    : Batching::kWhole;
}

std::vector<ResultType> summed_lines(const Values& inputs, const Attributes& attributes) {
  return {{inputs[0].shape()}, {{attributes.integer("size")}, DType::kInt32}};
}

}  // namespace

constinit const Op pack = own("pack");
constinit const Op packed_dense = own("packed_dense", rows_with_residual, Trait::kDense);
constinit const Op partial_dense =
    own("partial_dense", rows_of_first, Trait::kDense | Trait::kAccumulates);
constinit const Op direct_conv = own("direct_conv", rows_with_residual, Trait::kConvolution);
constinit const Op direct_input_gradient =
    own("direct_input_gradient", rows_of_first, Trait::kConvolution);
constinit const Op winograd_filter = own("winograd_filter");
constinit const Op winograd_conv = own("winograd_conv", rows_of_first, Trait::kConvolution);
constinit const Op winograd_input_gradient =
    own("winograd_input_gradient", rows_of_first, Trait::kConvolution);
constinit const Op winograd_kernel_gradient =
    own("winograd_kernel_gradient", summed_over_all, Trait::kConvolution | Trait::kAccumulates);
constinit const Op small_tile_conv =
    own("small_tile_conv", rows_with_residual, Trait::kConvolution);
constinit const Op small_tile_input_gradient =
    own("small_tile_input_gradient", rows_of_first, Trait::kConvolution);
constinit const Op small_tile_kernel_gradient =
    own("small_tile_kernel_gradient", summed_over_all, Trait::kConvolution | Trait::kAccumulates);
constinit const Op clipped_conv = own("clipped_conv", rows_of_first, Trait::kConvolution);
constinit const Op clipped_input_gradient =
    own("clipped_input_gradient", rows_of_first, Trait::kConvolution);
constinit const Op clipped_kernel_gradient =
    own("clipped_kernel_gradient", summed_over_all, Trait::kConvolution | Trait::kAccumulates);
constinit const Op fold = own("fold", rows_if_samples);
constinit const Op unfold = own("unfold", rows_if_samples);
constinit const Op moment_sums =
    own("moment_sums", summed_over_all, Trait::kAccumulates, fixed_type<DType::kFloat64>);
constinit const Op moments_from_sums = own("moments_from_sums");
constinit const Op strided_matmul = own("strided_matmul", rows_of_all);
constinit const Op sum_lines = {.name = "sum_lines", .typing = first_type, .results = summed_lines};

}  // namespace cnnkit::opcode
