// Steps of one's own, through the public API.
#include <cmath>

#include "harness.h"

namespace cnnkit::testing {
namespace {

/// As in docs/cpp.md.
Program duel(const Variable& maker, const Variable& critic) {
  const Value x = input({kUnknown, 4});
  const auto score = [&](const Value& judge) {
    return ops::mean(ops::tanh(ops::dense(ops::dense(x, read(maker)), judge)), {0, 1});
  };
  const auto lower = [](const Value& loss, const Variable& weight) {
    return apply_gradients(std::make_shared<Optimizer>(), {weight}, {read(weight)},
                           gradients(loss, {read(weight)}));
  };
  const Value critic_loss = score(read(critic));
  const Value first = lower(critic_loss, critic);
  const Value maker_loss = -score(first.results()[0]);
  return Program({.inputs = {x},
                  .totals = {critic_loss, maker_loss},
                  .training = true,
                  .updates = {first, lower(maker_loss, maker)},
                  .finite = {critic_loss, maker_loss}});
}

TEST(the_maker_learns_against_the_new_critic) {
  const Variable maker(Tensor({4, 1}, 0.25F));
  const Variable critic(Tensor({1, 1}, 0.5F));
  const Tensor ones({3, 4}, 1.0F);
  const RunResult result = duel(maker, critic).run(Arrays{ones});

  // Every row makes 1, and Adam's first step is as long as its learning rate.
  const double rate = OptimizerOptions().learning_rate;
  const auto near = [](double a, double b) { return std::abs(a - b) < 1e-6; };
  EXPECT(near(*critic.tensor().data(), 0.5 - rate));
  EXPECT(near(*maker.tensor().data(), 0.25 + rate));
  EXPECT(near(result.totals[0][0], std::tanh(0.5)));
  EXPECT(near(result.totals[1][0], -std::tanh(0.5 - rate)));
}

TEST(outputs_are_floats_unless_they_keep_their_dtypes) {
  const int32_t odd = (1 << 24) + 1;
  const Value x = input({kUnknown}, "x", DType::kInt32);
  const Arrays arrays = {ArrayView(&odd, {1})};
  const Program exact({.inputs = {x}, .outputs = {x + x}, .keeps_dtypes = true});
  const Tensor twice = exact.run(arrays).outputs[0];
  EXPECT(twice.int32s()[0] == 2 * odd);
  EXPECT_ERROR("holds int32", twice.data());
  EXPECT(*Program({.inputs = {x}, .outputs = {x}}).run(arrays).outputs[0].data() == 0x1p24F);
}

TEST(bad_steps_name_their_fault) {
  const Variable weight(Tensor({2}));
  const Value now = read(weight);
  const auto optimizer = std::make_shared<Optimizer>();
  const Value update = apply_gradients(optimizer, {weight}, {now}, {now});
  EXPECT_ERROR("empty", gradients(Value(), {now}));
  EXPECT_ERROR("empty", apply_gradients(optimizer, {weight}, {now}, gradients(1.0, {now})));
  EXPECT_ERROR("needs an optimizer", apply_gradients(nullptr, {weight}, {now}, {now}));
  EXPECT_ERROR("several results", update + 1.0);
  EXPECT_ERROR("several results", Program({.outputs = {update}}));
  EXPECT_ERROR("from apply_gradients", Program({.updates = {now}}));
  EXPECT_ERROR("empty", Program({.assignments = {{weight, Value()}}}));
  EXPECT_ERROR("cannot take a value", Program({.assignments = {{weight, 1.0}}}).run({}));
  EXPECT_ERROR("empty", PlanCache(1).run({.outputs = {Value()}}));
  EXPECT_ERROR("one step", PlanCache(1).run({.outputs = {now}}, {.batch_size = 1}));
}

}  // namespace
}  // namespace cnnkit::testing
