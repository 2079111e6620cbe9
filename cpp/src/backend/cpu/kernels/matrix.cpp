#include "backend/cpu/kernels/matrix.h"

#include "backend/cpu/kernels/kernel.h"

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
  skip(product.c, product.c_rows, rows.begin);
  return product;
}

Product panels_of(Product product, Range panels) {
  const int64_t first = panels.begin * product.panel;
  product.columns = larger(0, smaller(product.columns, panels.end * product.panel) - first);
  product.b += panels.begin * product.b_panel_stride;
  product.c += first;
  if (product.bias != nullptr) product.bias += first;
  return product;
}

Product depths_of(Product product, Range depths) {
  if (depths.begin > 0) {
    product.accumulate = true;
    product.bias = nullptr;
  }
  product.relu = product.relu && depths.end == product.depth;
  product.depth = depths.size();
  skip(product.a, product.a_depths, depths.begin);
  product.b += depths.begin * product.b_stride;
  return product;
}

class Pack final : public Kernel {
 public:
  Pack(const Value& node, const Routines& routines)
      : routines_(routines),
        packing_(Packing::from(node.attributes())),
        panels_(packing_.matrix.depth, packing_.matrix.columns, routines) {}

  void run(const Call& call) const override {
    constexpr int64_t kDepth = 64;
    const Matrix& matrix = packing_.matrix;
    const int64_t blocks = ceil_div(matrix.depth, kDepth);
    const int64_t panels = panels_.count();
    const Range own = call.team.share(packing_.segments * packing_.groups * panels * blocks);
    for (int64_t piece = own.begin; piece < own.end; ++piece) {
      const int64_t panel = piece / blocks;
      const int64_t number = panel / panels;
      const int64_t depth = piece % blocks * kDepth;
      const int64_t column = panel % panels * panels_.width;
      const float* source = call.inputs[0] + number / packing_.groups * packing_.segment_stride +
                            number % packing_.groups * packing_.group_stride;
      routines_.copy_panel(
          {source + depth * matrix.depth_stride + column * matrix.column_stride,
           smaller(kDepth, matrix.depth - depth), smaller(panels_.width, matrix.columns - column),
           matrix.depth_stride, matrix.column_stride,
           call.outputs[0] + (panel * matrix.depth + depth) * panels_.width, panels_.width});
    }
  }

 private:
  const Routines& routines_;
  Packing packing_;
  Panels panels_;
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

Packing Packing::from(const Attributes& attributes) {
  const Integers n = attributes.integers("packing");
  return {{n[0], n[1], n[2], n[3]}, n[4], n[5], n[6], n[7]};
}

Attributes Packing::attributes() const {
  return {
      {"packing", Integers{matrix.depth, matrix.columns, matrix.depth_stride, matrix.column_stride,
                           groups, group_stride, segments, segment_stride}}};
}

Packing forward_packing(const Convolution& conv) {
  const int64_t filters = conv.out_channels / conv.groups;
  return {{conv.window.taps() * conv.in_channels / conv.groups, filters, conv.out_channels, 1},
          conv.groups,
          filters};
}

Packing backward_packing(const Convolution& conv) {
  const WindowAxis& width = conv.window.axes[2];
  const int64_t run = conv.groups == 1 && width.dilation == 1 ? width.size : 1;
  const int64_t filters = conv.out_channels / conv.groups;
  const int64_t columns = run * conv.in_channels / conv.groups;
  return {{filters, columns, 1, conv.out_channels},
          conv.groups,
          filters,
          conv.window.taps() / run,
          columns * conv.out_channels};
}

Product share_of(const Product& product, const Team& team) {
  if (team.size == 1) return product;
  // Fetching a panel of B costs about as much as using it on this many rows.
  constexpr int64_t kFetchRows = 16;
  const int64_t panels = ceil_div(product.columns, product.panel);
  const auto cost = [&](int64_t across) {
    return ceil_div(panels, across) * (ceil_div(product.rows, team.size / across) + kFetchRows);
  };
  int64_t across = 1;
  for (int64_t candidate = 2; candidate <= team.size; ++candidate) {
    if (team.size % candidate == 0 && cost(candidate) * 20 < cost(across) * 19) across = candidate;
  }
  const Range rows = cnnkit::share_of(product.rows, team.index / across, team.size / across);
  return panels_of(rows_of(product, rows), cnnkit::share_of(panels, team.index % across, across));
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
  return std::make_unique<Pack>(step.nodes[0], context.routines);
}

}  // namespace cnnkit::cpu
