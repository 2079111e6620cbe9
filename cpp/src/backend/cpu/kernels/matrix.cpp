#include "backend/cpu/kernels/matrix.h"

#include "base/memory.h"

namespace cnnkit::cpu {
namespace {

constexpr int64_t kPackedDepth = 256;
constexpr int64_t kPackedRows = 384;
/// Off a power of two, so that the rows of a copy of A spread over the cache's sets.
constexpr int64_t kPackedRowStride = kPackedRows + 16;

template <class T>
void skip(T*& matrix, Places& places, int64_t count) {
  if (places.offsets != nullptr) {
    places.offsets += count;
  } else {
    matrix += count * places.stride;
  }
}

Product rows_of(Product product, Range rows) {
  product.rows = rows.size();
  skip(product.a, product.a_rows, rows.begin);
  if (product.addend != nullptr) product.addend += rows.begin * product.c_rows.stride;
  skip(product.c, product.c_rows, rows.begin);
  return product;
}

Product panels_of(Product product, Range panels) {
  const int64_t first = panels.begin * product.panel;
  product.columns = larger(0, smaller(product.columns, panels.end * product.panel) - first);
  product.b += panels.begin * product.b_panel_stride;
  product.c += first;
  if (product.addend != nullptr) product.addend += first;
  if (product.bias != nullptr) product.bias += first;
  return product;
}

int64_t adjacent_taps(const Convolution& conv) {
  const WindowAxis& width = conv.window.axes[2];
  return conv.groups == 1 && width.dilation == 1 ? width.size : 1;
}

class Pack final : public Kernel {
 public:
  Pack(const Value& node, const Routines& routines)
      : weights_(node, parameters_of(node).get<Packing>(), routines) {}

  void run(const Call& call) const override {
    weights_.pack(call.inputs[0], {0, weights_.panels().count()}, call.outputs[0], call.team);
  }

 private:
  PackedWeights weights_;
};

}  // namespace

Matrix matrix_of(const Shape& shape, bool transposed) {
  return transposed ? Matrix{shape[1], shape[0], 1, shape[1]}
                    : Matrix{shape[0], shape[1], shape[1], 1};
}

int64_t panel_width(int64_t columns, const Routines& routines) {
  const int64_t vectors = ceil_div(columns, routines.lanes);
  return ceil_div(vectors, ceil_div(vectors, routines.panel_vectors)) * routines.lanes;
}

Packing forward_packing(const Convolution& conv) {
  const int64_t filters = conv.out_channels / conv.groups;
  return {{conv.window.taps() * conv.in_channels / conv.groups, filters, conv.out_channels, 1},
          conv.groups,
          filters};
}

bool has_narrow_image(const Convolution& conv, const Routines& routines) {
  if (conv.groups > 1 || conv.in_channels >= routines.lanes) return false;
  // Both in cycles for one position.
  const auto products = [&](int64_t taps) {
    const int64_t vectors = ceil_div(taps * conv.in_channels, routines.lanes);
    const int64_t runs = conv.window.taps() / taps;
    return static_cast<double>(runs * vectors * (conv.out_channels + 4)) / 2;
  };
  const auto elements = static_cast<double>(conv.window.taps() * conv.in_channels);
  return products(conv.window.taps()) + elements * kCyclesToAddOne < products(adjacent_taps(conv));
}

Packing backward_packing(const Convolution& conv, const Routines& routines) {
  const int64_t run = has_narrow_image(conv, routines) ? conv.window.taps() : adjacent_taps(conv);
  const int64_t filters = conv.out_channels / conv.groups;
  const int64_t columns = run * conv.in_channels / conv.groups;
  return {{filters, columns, 1, conv.out_channels},
          conv.groups,
          filters,
          conv.window.taps() / run,
          columns * conv.out_channels};
}

PackedWeights::PackedWeights(const Value& weights, const Packing& packing, const Routines& routines)
    : routines_(routines),
      packing_(packing),
      panels_(packing.panels(routines)),
      is_prepared_(weights.is(opcode::pack)) {}

const float* PackedWeights::of(const Call& call) const {
  if (is_prepared_) return call.inputs[1];
  return call.is_first ? of(call, {0, panels_.count()}) : call.state;
}

const float* PackedWeights::of(const Call& call, Range panels) const {
  if (is_prepared_) return call.inputs[1];
  if (call.is_first) pack(call.inputs[1], panels, call.state, {});
  return call.state;
}

void PackedWeights::pack(const float* weights, Range panels, float* packed,
                         const Team& team) const {
  constexpr int64_t kDepth = 64;
  const Matrix& matrix = packing_.matrix;
  const Range own = team.share(matrix.depth, kDepth);
  for (int64_t segment = 0; segment < packing_.segments; ++segment) {
    for (int64_t group = 0; group < packing_.groups; ++group, packed += panels_.size()) {
      const float* source =
          weights + segment * packing_.segment_stride + group * packing_.group_stride;
      for (int64_t depth = own.begin; depth < own.end; depth += kDepth) {
        for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
          const int64_t column = panel * panels_.width;
          routines_.copy_panel(
              {source + depth * matrix.depth_stride + column * matrix.column_stride,
               smaller(kDepth, own.end - depth), smaller(panels_.width, matrix.columns - column),
               matrix.depth_stride, matrix.column_stride,
               packed + (panel * matrix.depth + depth) * panels_.width, panels_.width});
        }
      }
    }
  }
}

Rectangle rectangle_of(int64_t rows, int64_t panels, const Team& team) {
  return rectangle_of({.rows = rows, .columns = panels, .panel = 1}, 0, team);
}

Rectangle rectangle_of(const Product& product, int64_t row_cost, const Team& team) {
  // Fetching a panel of B costs about as much as using it on this many rows.
  const int64_t fetch_rows = product.fetches_b ? 8 : 16;
  const int64_t rows = product.rows;
  const int64_t panels = ceil_div(product.columns, product.panel);
  const auto cost = [&](int64_t across) {
    const int64_t columns = smaller(ceil_div(panels, across) * product.panel, product.columns);
    const int64_t own_rows = ceil_div(rows, team.size / across);
    return columns * (own_rows + fetch_rows) + own_rows * row_cost;
  };
  int64_t across = 1;
  for (int64_t candidate = 2; candidate <= team.size; ++candidate) {
    if (team.size % candidate == 0 && cost(candidate) * 20 < cost(across) * 19) across = candidate;
  }
  return {share_of(rows, team.index / across, team.size / across),
          share_of(panels, team.index % across, across)};
}

Product depths_of(Product product, Range depths) {
  if (depths.begin > 0) {
    product.accumulate = true;
    product.bias = nullptr;
    product.addend = nullptr;
  }
  if (depths.end < product.depth) product.activation = Activation::kNone;
  product.depth = depths.size();
  skip(product.a, product.a_depths, depths.begin);
  product.b += depths.begin * product.b_stride;
  return product;
}

Product part_of(const Product& product, const Rectangle& rectangle) {
  return panels_of(rows_of(product, rectangle.rows), rectangle.panels);
}

Product own_part(const Product& product, const Team& team) {
  if (team.size == 1) return product;
  return part_of(product, rectangle_of(product, 0, team));
}

bool suits_lines(const Product& product, const Lines& lines) {
  return lines.length >= kShortestLine && product.columns <= kLineFloats;
}

int64_t multiply_and_pack_scratch(const Routines& routines) {
  return kPackedDepth * (routines.panel_vectors * routines.lanes + kPackedRowStride);
}

void multiply_and_pack(const Product& product, int64_t column_stride, float* scratch,
                       const Routines& routines) {
  float* copy_of_a = scratch + kPackedDepth * product.panel;
  // Elements of A a page or more apart would crowd into a few of the cache's sets.
  const bool copies_a = product.a_depths.stride >= 1024;
  for (int64_t row = 0; row < product.rows; row += kPackedRows) {
    const Product band = rows_of(product, {row, smaller(row + kPackedRows, product.rows)});
    for (int64_t depth = 0; depth < product.depth; depth += kPackedDepth) {
      Product block = depths_of(band, {depth, smaller(depth + kPackedDepth, product.depth)});
      if (copies_a) {
        routines.copy_panel({block.a, block.depth, block.rows, block.a_depths.stride, 1, copy_of_a,
                             kPackedRowStride});
        block.a = copy_of_a;
        block.a_depths.stride = kPackedRowStride;
      }
      for (int64_t panel = 0; panel * product.panel < product.columns; ++panel) {
        Product part = panels_of(block, {panel, panel + 1});

        routines.copy_panel(
            {part.b, part.depth, part.columns, part.b_stride, column_stride, scratch, part.panel});
        part.b = scratch;
        part.b_stride = part.panel;
        routines.multiply(part);
      }
    }
  }
}

std::unique_ptr<Kernel> make_pack(const Step& step, const KernelContext& context) {
  const Value& node = step.nodes[0];
  if (node.is(opcode::pack)) return std::make_unique<Pack>(node, context.routines);
  return nullptr;
}

}  // namespace cnnkit::cpu
