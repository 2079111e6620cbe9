#include "cnnkit/initializers.h"

#include <cmath>
#include <numeric>

#include "base/check.h"
#include "base/random.h"

namespace cnnkit::initializers {
namespace {

/// Marsaglia's polar method, which makes two values at a time.
class NormalStream {
 public:
  explicit NormalStream(uint64_t seed) : stream_(random_key(seed, 0)) {}

  double next() {
    has_spare_ = !has_spare_;
    if (!has_spare_) return spare_;
    while (true) {
      const double u = 2 * stream_.uniform() - 1;
      const double v = 2 * stream_.uniform() - 1;
      const double radius = u * u + v * v;
      if (radius >= 1 || radius == 0) continue;
      const double factor = std::sqrt(-2 * std::log(radius) / radius);
      spare_ = v * factor;
      return u * factor;
    }
  }

 private:
  RandomStream stream_;
  double spare_ = 0;
  bool has_spare_ = false;
};

double dot(const double* a, const double* b, int64_t length) {
  return std::transform_reduce(a, a + length, b, 0.0);
}

}  // namespace

Tensor random_uniform(Shape shape, double low, double high, uint64_t seed) {
  Tensor tensor = Tensor::uninitialized(std::move(shape));
  RandomStream stream(random_key(seed, 0));
  for (float& x : tensor.values()) x = static_cast<float>(low + (high - low) * stream.uniform());
  return tensor;
}

Tensor random_normal(Shape shape, double mean, double stddev, bool truncated, uint64_t seed) {
  Tensor tensor = Tensor::uninitialized(std::move(shape));
  NormalStream stream(seed);
  for (float& x : tensor.values()) {
    double drawn = stream.next();
    while (truncated && std::abs(drawn) > 2) drawn = stream.next();
    x = static_cast<float>(mean + stddev * drawn);
  }
  return tensor;
}

Tensor variance_scaling(Shape shape, double scale, std::string_view mode,
                        std::string_view distribution, uint64_t seed) {
  check(scale > 0, "scale must be positive, but got ", scale);
  const auto count = static_cast<double>(element_count(shape));
  const size_t rank = shape.size();
  const double fan_in = rank < 2 ? count : count / static_cast<double>(shape[rank - 1]);
  const double fan_out = rank < 2 ? count : count / static_cast<double>(shape[rank - 2]);
  check(mode == "fan_in" || mode == "fan_out" || mode == "fan_avg",
        "mode must be fan_in, fan_out or fan_avg, but got ", mode);
  double fan = mode == "fan_in" ? fan_in : fan_out;
  if (mode == "fan_avg") fan = (fan_in + fan_out) / 2;
  const double stddev = std::sqrt(scale / std::max(1.0, fan));

  if (distribution == "uniform") {
    const double limit = std::sqrt(3.0) * stddev;
    return random_uniform(std::move(shape), -limit, limit, seed);
  }
  if (distribution == "untruncated_normal") {
    return random_normal(std::move(shape), 0, stddev, false, seed);
  }
  check(distribution == "truncated_normal",
        "distribution must be uniform, truncated_normal or untruncated_normal, but got ",
        distribution);
  constexpr double kTruncatedStddev = 0.87962566;
  return random_normal(std::move(shape), 0, stddev / kTruncatedStddev, true, seed);
}

Tensor orthogonal(Shape shape, double gain, uint64_t seed) {
  check(shape.size() >= 2, "an orthogonal matrix needs two axes or more, but got ", shape);
  Tensor tensor = Tensor::uninitialized(std::move(shape));
  if (tensor.size() == 0) return tensor;
  const int64_t columns = tensor.shape().back();
  const int64_t rows = tensor.size() / columns;
  const int64_t length = larger(rows, columns);

  // Gram-Schmidt on normal vectors is uniform over orthogonal matrices.
  NormalStream stream(seed);
  std::vector<double> basis(tensor.size());
  for (int64_t index = 0; index < smaller(rows, columns); ++index) {
    double* vector = &basis[index * length];
    for (int64_t i = 0; i < length; ++i) vector[i] = stream.next();
    for (const double* earlier = basis.data(); earlier != vector; earlier += length) {
      const double overlap = dot(earlier, vector, length);
      for (int64_t i = 0; i < length; ++i) vector[i] -= overlap * earlier[i];
    }
    const double norm = std::sqrt(dot(vector, vector, length));
    for (int64_t i = 0; i < length; ++i) {
      vector[i] /= norm;
      const int64_t at = rows <= columns ? index * columns + i : i * columns + index;
      tensor.data()[at] = static_cast<float>(gain * vector[i]);
    }
  }
  return tensor;
}

}  // namespace cnnkit::initializers
