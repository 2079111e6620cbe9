// What NVIDIA's own libraries can confirm without a GPU.
#include "../harness.h"
#include "backend/cuda/nvidia/cublas.h"
#include "backend/cuda/nvidia/cudnn_descriptor.h"

namespace cnnkit::cuda {
namespace {

Convolution convolution(const Shape& image, const Shape& kernel, const Attributes& options = {}) {
  return convolution_of(apply_op("conv", {input(image), constant(Tensor(kernel))}, options));
}

TEST(cublas_is_found_with_every_function) {
  EXPECT(std::string(cublas().status_string(CUBLAS_STATUS_SUCCESS)) == "success");
}

TEST(cudnn_accepts_every_kind_of_convolution) {
  const Attributes same = {{"padding", "same"}};
  const std::vector<Convolution> all = {
      convolution({2, 9, 8, 1}, {3, 3, 1, 32}),
      convolution({2, 8, 8, 3}, {3, 4, 3, 8}, {{"padding", "same"}, {"strides", Integers{2, 3}}}),
      convolution({2, 9, 9, 6}, {3, 3, 2, 12}, {{"groups", 3}, {"dilations", Integers{2, 1}}}),
      convolution({2, 9, 9, 8}, {3, 3, 1, 16}, {{"groups", 8}, {"padding", "same"}}),
      convolution({1, 2, 2, 4}, {2, 2, 4, 4},
                  {{"padding", "explicit"}, {"pads", Integers{3, 0, 5, 1}}}),
      convolution({2, 10, 3}, {3, 3, 4}, {{"padding", "causal"}}),
      convolution({1, 4, 5, 6, 2}, {2, 3, 3, 2, 7}, same)};
  for (const Convolution& conv : all) {
    for (const Direction direction :
         {Direction::kForward, Direction::kInputGradient, Direction::kKernelGradient}) {
      for (const Precision precision : {Precision::kFloat32, Precision::kBfloat16}) {
        const ConvolutionCall call = convolution_call(conv, direction, precision);
        const std::string error = testing::error_of([&call] { describe_convolution(call); });
        EXPECT_THAT(error == "no error", error);
      }
    }
  }
}

TEST(cudnn_would_notice_a_wrong_extent) {
  ConvolutionCall call = convolution_call(convolution({2, 9, 8, 4}, {3, 3, 4, 8}),
                                          Direction::kForward, Precision::kFloat32);
  ++call.padding[0];
  EXPECT_ERROR("CUDNN_STATUS_BAD_PARAM", describe_convolution(call));
}

TEST(cudnn_accepts_the_list_of_buffers) {
  Tensor memory({64});
  const std::vector<float*> buffers = {memory.data(), memory.data() + 16, memory.data() + 32,
                                       memory.data() + 48};
  EXPECT(testing::error_of([&buffers] { describe_buffers(buffers); }) == "no error");
}

}  // namespace
}  // namespace cnnkit::cuda
