// Loops that apply the shared formulas of ops and optimizers to arrays.
#include "backend/cpu/simd/math.h"
#include "base/random.h"

namespace cnnkit::cpu::CNNKIT_SET {
namespace {

template <Function kFunction>
void map(float* result, const float* a, const float* b, const float* c, int64_t count) {
  const auto value_at = [=](int64_t i) CNNKIT_INLINE_LAMBDA {
    constexpr int kOperands = operand_count(kFunction);
    return compute<Math, kFunction>(load(a + i), kOperands > 1 ? load(b + i) : Vector{},
                                    kOperands > 2 ? load(c + i) : Vector{});
  };
  int64_t i = 0;
#pragma GCC unroll 2
  for (; i + kLanes <= count; i += kLanes) store(result + i, value_at(i));
  if (i < count) store_first(result + i, value_at(i), count - i);
}

void draw(float* result, const float* x, int64_t count, int64_t first_index, uint64_t key,
          float rate) {
  Bits index = reinterpret_cast<Bits>(lane_numbers()) + static_cast<uint32_t>(first_index);
  for (int64_t i = 0; i < count; i += kLanes, index += kLanes) {
    const Vector bits =
        __builtin_convertvector(reinterpret_cast<Ints>(random_bits(index, key)), Vector);
    const Vector value =
        x != nullptr ? drop_out<Math>(load(x + i), bits, rate) : uniform_from(bits);
    store_first(result + i, value, count - i);
  }
}

/// `repeat` for an `inner` of at most a quarter of a vector, such as a pixel's channels. One load
/// holds all that a vector of the result needs.
void repeat_few(float* result, const float* source, int64_t phase, int64_t count, int64_t period,
                int32_t inner) {
  constexpr int kLongPeriod = 2 * kLanes;
  const bool is_long = period > kLongPeriod;
  // Where each element comes from, counted from the start of a period.
  int32_t places[kLongPeriod + kLanes];
  for (int32_t i = 0, group = 0, channel = 0, step = 0; i < kLanes + (is_long ? inner : period);
       ++i) {
    places[i] = group + channel;
    if (++channel == inner) channel = 0;
    if (++step == period && !is_long) {
      step = 0;
      group += inner;
    }
  }
  const float* end = result + count;
  if (is_long) {
    const int64_t whole = kLanes / inner * inner;
    for (; result < end; source += inner, phase = 0) {
      const Vector pattern = permute(load(source), load<Ints>(places + phase % inner));
      const int64_t run = smaller(period - phase, end - result);
      for (int64_t i = 0; i < run; i += whole) store(result + i, pattern);
      result += run;
    }
    return;
  }
  const int64_t skipped = kLanes / period * inner;
  const int64_t rest = kLanes % period;
  for (; result < end; result += kLanes, source += skipped) {
    store(result, permute(load(source), load<Ints>(places + phase)));
    phase += rest;
    if (phase >= period) {
      phase -= period;
      source += inner;
    }
  }
}

/// Writes whole vectors, each over the excess of the one before, so `result` needs a spare one.
void repeat(float* result, const float* source, int64_t first, int64_t count, int64_t repeat,
            int64_t inner) {
  const float* end = result + count;
  if (first >= repeat * inner) source += first / (repeat * inner) * inner;
  if (inner == 1 && first == 0 && count <= repeat) {
    for (; result < end; result += kLanes) store(result, splat(*source));
    return;
  }
  if (4 * inner <= kLanes) {
    return repeat_few(result, source, first % (repeat * inner), count, repeat * inner,
                      static_cast<int32_t>(inner));
  }
  int64_t copies = first / inner % repeat;
  for (int64_t skipped = first % inner; result < end; skipped = 0) {
    const int64_t run = smaller(inner - skipped, end - result);
    for (int64_t i = 0; i < run; i += kLanes) store(result + i, load(source + skipped + i));
    result += run;
    if (++copies == repeat) {
      copies = 0;
      source += inner;
    }
  }
}

template <Update kUpdate>
void update(const UpdateSettings& shared_settings, const UpdateFactors& shared_factors,
            const WeightUpdate& shared_arrays) {
  constexpr int kSlots = slot_count(kUpdate);
  // Copies, since the compiler must assume that a store of floats changes the originals.
  const UpdateSettings settings = shared_settings;
  const UpdateFactors factors = shared_factors;
  const WeightUpdate arrays = shared_arrays;
  for (int64_t i = 0; i < arrays.count; i += kLanes) {
    Vector weight = load(arrays.weights.before + i);
    Vector slots[kMaxSlots] = {};
    CNNKIT_UNROLL
    for (int s = 0; s < kSlots; ++s) slots[s] = load(arrays.slots[s].before + i);
    update_weight<Math, kUpdate>(settings, factors, load(arrays.gradient + i), weight, slots);
    store_first(arrays.weights.after + i, weight, arrays.count - i);
    CNNKIT_UNROLL
    for (int s = 0; s < kSlots; ++s)
      store_first(arrays.slots[s].after + i, slots[s], arrays.count - i);
  }
}

template <int... kFunction, int... kUpdate>
void add_all(Routines& routines, Indices<kFunction...> /*functions*/,
             Indices<kUpdate...> /*rules*/) {
  ((routines.map[kFunction] = map<static_cast<Function>(kFunction)>), ...);
  ((routines.update[kUpdate] = update<static_cast<Update>(kUpdate)>), ...);
}

}  // namespace

void add_elementwise(Routines& routines) {
  add_all(routines, count_to<kPureFunctionCount>(), count_to<kUpdateCount>());
  routines.draw = draw;
  routines.repeat = repeat;
}

}  // namespace cnnkit::cpu::CNNKIT_SET
