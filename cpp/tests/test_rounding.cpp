// The attribute "bfloat16" must reach exactly the products that stem from an op that has it.
#include "harness.h"
#include "plan/lower.h"
#include "train/shorthand.h"

namespace cnnkit::testing {
namespace {

TEST(gradients_and_rewritten_products_keep_the_attribute) {
  for (const bool bfloat16 : {false, true}) {
    const Value x = input({kUnknown, 6, 6, 2});
    const Integers border = {0, 1, 1, 0};
    Value y = apply_op("pad", {x}, {{"before", border}, {"after", border}});
    y = layers::conv(y, {.filters = 4, .kernel_size = {3, 3}, .bfloat16 = bfloat16});
    y = layers::batch_normalization(y);
    y = layers::conv(y, {.filters = 3, .kernel_size = {1, 1}, .bfloat16 = bfloat16});
    y = apply_op("conv_transpose", {y, read(Variable(Tensor({2, 2, 5, 3}, 1)))},
                 {{"bfloat16", bfloat16 ? 1 : 0}});
    y = layers::dense(layers::flatten(y), {.units = 2, .bfloat16 = bfloat16});

    Computation step{.inputs = {x},
                     .loss = ops::sum(ops::square(y), {0, 1}),
                     .optimizer = std::make_shared<Optimizer>(OptimizerOptions{})};
    for (const Value& value : topological_order({y})) {
      const Variable* weight = value.variable();
      if (weight != nullptr && weight->shape().size() > 1) step.variables.push_back(*weight);
    }
    int products = 0;
    for (const Value& value :
         topological_order(lower(spelt_out(step), {{4, 6, 6, 2}}, {4, 4}).roots())) {
      if (!has_trait(value, Trait::kConvolution | Trait::kDense)) continue;
      EXPECT_THAT(value.attributes().flag("bfloat16") == bfloat16, std::string(value.op()));
      ++products;
    }
    // Three for each layer, less the gradient of the input.
    EXPECT(products == 11);
  }
}

}  // namespace
}  // namespace cnnkit::testing
