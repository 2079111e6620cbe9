// Attention over blocks of scores, with a running softmax (Milakov and Gimelshein; Dao et al.).
//
// A block is held as keys by queries. With the queries along the vectors, no sum or maximum crosses
// lanes, and heads of any depth fill them.
#include "backend/cpu/attention_head.h"
#include "backend/cpu/simd/math.h"
#include "base/random.h"

namespace cnnkit::cpu::CNNKIT_SET {
namespace {

constexpr float kMasked = -Math::kInfinity;
constexpr int64_t kPanel = int64_t{kRegisters / 8} * kLanes;

struct Lines {
  float* first;
  int64_t stride;

  float* operator[](int64_t index) const { return first + index * stride; }
  Lines from(int64_t index) const { return {(*this)[index], stride}; }
};

/// Writes the columns of `source`, times `factor`, as lines of `written` elements, which end in
/// zeros past the `count` lines of the source.
void copy_transposed(const float* source, int64_t stride, int64_t count, int64_t columns,
                     Lines target, int64_t written, float factor = 1) {
  for (int64_t line = 0; line < count; line += kLanes) {
    for (int64_t column = 0; column < columns; column += kLanes) {
      Vector square[kLanes];
      CNNKIT_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        square[i] = line + i < count ? load(source + (line + i) * stride + column) : Vector{};
      }
      transpose(square);
      const LaneCount lanes(smaller(kLanes, written - line));
      CNNKIT_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        if (column + i < columns) lanes.store(target[column + i] + line, square[i] * factor);
      }
    }
  }
}

/// Writes `written` elements of each of these lines, and zeros past the source's `columns`.
template <class Factor>
CNNKIT_SHARED void copy_lines(const float* source, int64_t stride, Range lines, int64_t columns,
                              Lines target, int64_t written, Factor factor) {
  for (int64_t at = 0; at < columns; at += kLanes) {
    const LaneCount lanes(smaller(kLanes, written - at));
    for (int64_t i = lines.begin; i < lines.end; ++i) {
      lanes.store(target[i] + at,
                  keep_first(load(source + i * stride + at), columns - at) * factor(i));
    }
  }
}

void copy_lines(const float* source, int64_t stride, Range lines, int64_t columns, Lines target,
                int64_t written) {
  copy_lines(source, stride, lines, columns, target, written, [](int64_t) { return 1.0F; });
}

void fill(float* target, int64_t count, float value) {
  for (int64_t at = 0; at < count; at += kLanes) store(target + at, splat(value));
}

/// `c` gets `a` times `b`, where `a` has these strides along its rows and its depth.
void multiply_into(Lines c, bool adds, int64_t rows, int64_t columns, int64_t depth, const float* a,
                   int64_t row_stride, int64_t depth_stride, Lines b) {
  multiply({rows,
            columns,
            depth,
            a,
            {row_stride},
            {depth_stride},
            b.first,
            b.stride,
            kPanel,
            kPanel,
            c.first,
            {c.stride},
            adds});
}

CNNKIT_SHARED Vector with_term(Vector score, Vector term) {
  return term == kMasked ? term : score + term;
}

/// Calls `visit` for even parts of `all`, of at most `most`, which are cut at multiples of `grain`.
template <class Visit>
CNNKIT_SHARED void for_blocks(Range all, int64_t most, int64_t grain, Visit visit) {
  const int64_t blocks = ceil_div(all.size(), most);
  for (int64_t block = 0; block < blocks; ++block) {
    const Range part = share_of(all.size(), block, blocks, grain);
    visit(Range{all.begin + part.begin, all.begin + part.end});
  }
}

/// What both passes do with a head.
class Blocks {
 protected:
  explicit Blocks(const AttentionHead& head)
      : head_(head),
        key_stride_(head.heads * head.depth),
        value_stride_(head.heads * head.value_depth),
        free_(head.scratch),
        unmasked_(unmasked_keys()),
        keys_(take(head.keys, head.depth)),
        values_(take(head.keys, head.value_depth)),
        across_queries_(take(head.depth, kBlockQueries)),
        scores_(take(kBlockKeys, kBlockQueries)),
        spare_(take(kBlockKeys, kBlockQueries)) {
    // Where they are, the lines of a head would crowd into a few of the cache's sets.
    copy_lines(head.key, key_stride_, unmasked_, head.depth, keys_, keys_.stride);
    copy_lines(head.value, value_stride_, unmasked_, head.value_depth, values_, values_.stride);
  }

  Lines take(int64_t count, int64_t columns) {
    const Lines lines{free_, round_up(columns, kLanes)};
    free_ += count * lines.stride;
    return lines;
  }

  /// Returns the keys that these queries may see.
  Range start(Range queries) {
    queries_ = queries;
    width_ = round_up(queries.size(), kLanes);
    copy_transposed(head_.query + queries.begin * key_stride_, key_stride_, queries.size(),
                    head_.depth, across_queries_, width_, head_.scale);
    const int64_t first = larger(unmasked_.begin, queries.begin - head_.behind);
    return {first, larger(first, smaller(unmasked_.end, queries.end + head_.ahead))};
  }

  void score(Range keys) const {
    multiply_into(scores_, false, keys.size(), width_, head_.depth, keys_[keys.begin], keys_.stride,
                  1, across_queries_);
    for (int64_t i = 0; i < head_.term_count; ++i) add_term(head_.terms[i], keys);
    if (keys.end - 1 - queries_.begin <= head_.ahead &&
        queries_.end - 1 - keys.begin <= head_.behind)
      return;
    const auto ahead = static_cast<int32_t>(head_.ahead);
    const auto behind = static_cast<int32_t>(head_.behind);
    for (int64_t at = 0; at < width_; at += kLanes) {
      Ints lead = static_cast<int32_t>(keys.begin - queries_.begin - at) - lane_numbers();
      for (int64_t k = 0; k < keys.size(); ++k, lead += 1) {
        const Vector score = lead > ahead ? splat(kMasked) : load(scores_[k] + at);
        store(scores_[k] + at, lead < -behind ? splat(kMasked) : score);
      }
    }
  }

  /// The places of the scores of one vector of queries with one key.
  CNNKIT_SHARED Bits places_of(int64_t at, int64_t key) const {
    return reinterpret_cast<Bits>(lane_numbers()) * static_cast<uint32_t>(head_.keys) +
           static_cast<uint32_t>(head_.first_place + (queries_.begin + at) * head_.keys + key);
  }

  CNNKIT_SHARED static Vector bits_at(Bits places, uint64_t key) {
    return __builtin_convertvector(reinterpret_cast<Ints>(random_bits(places, key)), Vector);
  }

  const AttentionHead& head_;
  int64_t key_stride_;
  int64_t value_stride_;
  float* free_;
  Range unmasked_;
  Lines keys_, values_, across_queries_, scores_, spare_;
  Range queries_;
  int64_t width_ = 0;

 private:
  /// Padding at either end of a sequence costs nothing.
  Range unmasked_keys() const {
    Range keys{0, head_.keys};
    for (int64_t i = 0; i < head_.term_count; ++i) {
      const auto& [first, query_stride, key_stride] = head_.terms[i];
      if (query_stride != 0) continue;
      while (keys.size() > 0 && first[keys.begin * key_stride] == kMasked) ++keys.begin;
      while (keys.size() > 0 && first[(keys.end - 1) * key_stride] == kMasked) --keys.end;
    }
    return keys;
  }

  void add_term(const AttentionHead::Term& term, Range keys) const {
    const float* first =
        term.first + queries_.begin * term.query_stride + keys.begin * term.key_stride;
    const auto add = [&](int64_t k, auto term_at) CNNKIT_INLINE_LAMBDA {
      float* scores = scores_[k];
      for (int64_t at = 0; at < width_; at += kLanes)
        store(scores + at, with_term(load(scores + at), term_at(at)));
    };
    if (term.query_stride != 0 && term.key_stride != 0)
      copy_transposed(first, term.query_stride, queries_.size(), keys.size(), spare_, width_);
    for (int64_t k = 0; k < keys.size(); ++k) {
      if (term.query_stride != 0) {
        const float* line = term.key_stride != 0 ? spare_[k] : first;
        add(k, [line](int64_t at) { return load(line + at); });
      } else if (const float number = first[k * term.key_stride]; number != 0) {
        add(k, [number](int64_t) { return splat(number); });
      }
    }
  }
};

CNNKIT_SHARED Vector inverse_of(Vector total) { return total == 0.0F ? total : 1.0F / total; }
CNNKIT_SHARED Vector greater_of(Vector a, Vector b) { return a > b ? a : b; }

class Forward : Blocks {
 public:
  explicit Forward(const AttentionHead& head)
      : Blocks(head),
        sums_(take(head.value_depth, kBlockQueries)),
        largest_(take(1, kBlockQueries).first),
        totals_(take(1, kBlockQueries).first) {}

  void run(Range queries) {
    const Range seen = start(queries);
    fill(sums_.first, head_.value_depth * kBlockQueries, 0);
    fill(largest_, width_, -__FLT_MAX__);
    fill(totals_, width_, 0);
    for_blocks(seen, kBlockKeys, 1, [&](Range keys) {
      score(keys);
      for (int64_t at = 0; at < width_; at += kLanes)
        head_.rate > 0 ? weigh<true>(at, keys) : weigh<false>(at, keys);
      multiply_into(sums_, true, head_.value_depth, width_, keys.size(), values_[keys.begin], 1,
                    values_.stride, scores_);
    });
    for (int64_t at = 0; at < width_; at += kLanes) {
      float* statistics = head_.statistics + queries.begin + at;
      store_first(statistics, load(largest_ + at), queries.size() - at);
      store_first(statistics + head_.queries, load(totals_ + at), queries.size() - at);
      scale_sums(at, inverse_of(load(totals_ + at)));
    }
    copy_transposed(sums_.first, sums_.stride, head_.value_depth, queries.size(),
                    Lines{head_.output, value_stride_}.from(queries.begin), head_.value_depth);
  }

 private:
  CNNKIT_SHARED void scale_sums(int64_t at, Vector factor) const {
    for (int64_t d = 0; d < head_.value_depth; ++d)
      store(sums_[d] + at, load(sums_[d] + at) * factor);
  }

  /// Turns the scores of one vector of queries into exponentials about the largest so far.
  template <bool kDrops>
  void weigh(int64_t at, Range keys) const {
    float* const scores = scores_.first + at;
    const int64_t end = keys.size() * kBlockQueries;
    const Vector before = load(largest_ + at);
    Vector chains[4] = {before, before, before, before};
    int64_t k = 0;
    for (; k + 4 * kBlockQueries <= end; k += 4 * kBlockQueries) {
      CNNKIT_UNROLL
      for (int c = 0; c < 4; ++c)
        chains[c] = greater_of(load(scores + k + c * kBlockQueries), chains[c]);
    }
    for (; k < end; k += kBlockQueries) chains[0] = greater_of(load(scores + k), chains[0]);
    const Vector largest =
        greater_of(greater_of(chains[0], chains[1]), greater_of(chains[2], chains[3]));

    const float rate = head_.rate;
    const uint64_t key = head_.random_key;
    Bits places = places_of(at, keys.begin);
    Vector total = {};
#pragma GCC unroll 4
    for (k = 0; k < end; k += kBlockQueries, places += 1) {
      const Vector power = Math::quick_exp(load(scores + k) - largest);
      total += power;
      store(scores + k, kDrops ? drop_out<Math>(power, bits_at(places, key), rate) : power);
    }
    const Vector shrink = Math::quick_exp(before - largest);
    store(largest_ + at, largest);
    store(totals_ + at, load(totals_ + at) * shrink + total);
    scale_sums(at, shrink);
  }

  /// The weighted values so far, as depth by queries.
  Lines sums_;
  float* largest_;
  float* totals_;
};

/// Computes the exponentials again. Their totals divide the upstream gradient in place of them.
class Backward : Blocks {
 public:
  explicit Backward(const AttentionHead& head)
      : Blocks(head),
        key_sums_(take(head.keys, head.depth)),
        value_sums_(take(head.keys, head.value_depth)),
        query_lines_(take(kBlockQueries, head.depth)),
        upstream_lines_(take(kBlockQueries, head.value_depth)),
        across_upstream_(take(head.value_depth, kBlockQueries)),
        across_output_(take(head.value_depth, kBlockQueries)),
        query_sums_(take(head.depth, kBlockQueries)),
        inverses_(take(1, kBlockQueries).first),
        expected_(take(1, kBlockQueries).first) {
    fill(key_sums_.first, head.keys * (key_sums_.stride + value_sums_.stride), 0);
  }

  void run(Range queries) {
    const Range seen = start(queries);
    read_upstream();
    fill(query_sums_.first, head_.depth * kBlockQueries, 0);
    for_blocks(seen, kBlockKeys, 1, [&](Range keys) {
      score(keys);
      multiply_into(spare_, false, keys.size(), width_, head_.value_depth, values_[keys.begin],
                    values_.stride, 1, across_upstream_);
      for (int64_t at = 0; at < width_; at += kLanes)
        head_.rate > 0 ? differentiate<true>(at, keys) : differentiate<false>(at, keys);
      multiply_into(value_sums_.from(keys.begin), true, keys.size(), value_sums_.stride,
                    queries.size(), scores_.first, kBlockQueries, 1, upstream_lines_);
      multiply_into(key_sums_.from(keys.begin), true, keys.size(), key_sums_.stride, queries.size(),
                    spare_.first, kBlockQueries, 1, query_lines_);
      multiply_into(query_sums_, true, head_.depth, width_, keys.size(), keys_[keys.begin], 1,
                    keys_.stride, spare_);
    });
    copy_transposed(query_sums_.first, kBlockQueries, head_.depth, queries.size(),
                    Lines{head_.query_gradient, key_stride_}.from(queries.begin), head_.depth,
                    head_.scale);
  }

  void finish() const {
    copy_lines(key_sums_.first, key_sums_.stride, {0, head_.keys}, head_.depth,
               {head_.key_gradient, key_stride_}, head_.depth);
    copy_lines(value_sums_.first, value_sums_.stride, {0, head_.keys}, head_.value_depth,
               {head_.value_gradient, value_stride_}, head_.value_depth);
  }

 private:
  void read_upstream() const {
    const int64_t count = queries_.size(), depth = head_.value_depth;
    const float* upstream = head_.upstream + queries_.begin * value_stride_;
    copy_transposed(upstream, value_stride_, count, depth, across_upstream_, width_);
    copy_transposed(head_.output + queries_.begin * value_stride_, value_stride_, count, depth,
                    across_output_, width_);
    for (int64_t at = 0; at < width_; at += kLanes) {
      const Vector inverse =
          inverse_of(load(head_.statistics + head_.queries + queries_.begin + at));
      Vector expected = {};
      for (int64_t d = 0; d < depth; ++d) {
        const Vector scaled = load(across_upstream_[d] + at) * inverse;
        store(across_upstream_[d] + at, scaled);
        expected += scaled * load(across_output_[d] + at);
      }
      store(inverses_ + at, inverse);
      store(expected_ + at, expected);
    }
    copy_lines(upstream, value_stride_, {0, count}, depth, upstream_lines_, upstream_lines_.stride,
               [inverses = inverses_](int64_t i) { return inverses[i]; });
    copy_lines(head_.query + queries_.begin * key_stride_, key_stride_, {0, count}, head_.depth,
               query_lines_, query_lines_.stride, [scale = head_.scale](int64_t) { return scale; });
  }

  /// Turns the scores into weights, and the gradient of those, in `spare_`, into that of the
  /// scores.
  template <bool kDrops>
  void differentiate(int64_t at, Range keys) const {
    float* const scores = scores_.first + at;
    float* const gradients = spare_.first + at;
    const Vector largest = load(head_.statistics + queries_.begin + at);
    const Vector expected = load(expected_ + at);
    const float rate = head_.rate;
    const uint64_t key = head_.random_key;
    Bits places = places_of(at, keys.begin);
    const int64_t end = keys.size() * kBlockQueries;
#pragma GCC unroll 4
    for (int64_t k = 0; k < end; k += kBlockQueries, places += 1) {
      const Vector power = Math::quick_exp(load(scores + k) - largest);
      const Vector kept = kDrops ? drop_out<Math>(splat(1), bits_at(places, key), rate) : splat(1);
      store(scores + k, power * kept);
      store(gradients + k, power * (load(gradients + k) * kept - expected));
    }
  }

  Lines key_sums_, value_sums_, query_lines_, upstream_lines_;
  /// These three are depth by queries.
  Lines across_upstream_, across_output_, query_sums_;
  float* inverses_;
  /// For each query, the weighted mean of its weights' gradients.
  float* expected_;
};

void attend(const AttentionHead& head, Range queries) {
  Forward forward(head);
  for_blocks(queries, kBlockQueries, kLanes, [&](Range block) { forward.run(block); });
}

void attend_gradient(const AttentionHead& head) {
  Backward backward(head);
  for_blocks({0, head.queries}, kBlockQueries, kLanes, [&](Range block) { backward.run(block); });
  backward.finish();
}

}  // namespace

void add_attention(Routines& routines) {
  routines.attend = attend;
  routines.attend_gradient = attend_gradient;
}

}  // namespace cnnkit::cpu::CNNKIT_SET
