// Places values, and emits the steps that move data or call a library.
#include "backend/cuda/emitter.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/check.h"
#include "ops/control.h"
#include "ops/effects.h"
#include "ops/image.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/normalization.h"
#include "ops/reduction.h"

namespace cnnkit::cuda {
namespace {

/// Wider elements go first, which aligns them all, in any number of rows. Returns the bytes of all.
int64_t pack(std::vector<Field>& fields) {
  int64_t end = 0;
  for (int64_t width = sizeof(int64_t); width > 0; width /= 2) {
    for (Field& field : fields) {
      if (bytes_of(field.dtype) == width) field.offset = std::exchange(end, end + field.bytes);
    }
  }
  return end;
}

int element_bytes(const Value& value) { return static_cast<int>(bytes_of(value.dtype())); }

/// Whether it moves adjacent elements, in aligned groups of `lanes`, which is a power of two.
bool moves_groups(const StridedCopy& copy, int64_t lanes) {
  int64_t bits = copy.extents.back() | copy.source_offset | copy.target_offset;
  for (size_t axis = 0; axis + 1 < copy.extents.size(); ++axis) {
    bits |= copy.source_strides[axis] | copy.target_strides[axis];
  }
  return bits % lanes == 0 && copy.source_strides.back() == 1 && copy.target_strides.back() == 1;
}

Copy copy_kernel(const StridedCopy& copy, DType dtype) {
  static_assert(kMaxRank <= Copy::kMostAxes);
  const int64_t in_quad = kQuadBytes / bytes_of(dtype);
  const int64_t lanes = moves_groups(copy, in_quad) ? in_quad : 1;
  Copy kernel{
      static_cast<Index>(element_count(copy.extents) / lanes),
      static_cast<int>(lanes * bytes_of(dtype)), static_cast<Index>(copy.source_offset / lanes),
      static_cast<Index>(copy.target_offset / lanes), static_cast<int>(copy.extents.size())};
  for (int axis = 0; axis < kernel.rank; ++axis) {
    const int64_t along = axis + 1 == kernel.rank ? lanes : 1;
    kernel.axes[axis] = {copy.extents[axis] / along,
                         static_cast<Index>(copy.source_strides[axis] * along / lanes),
                         static_cast<Index>(copy.target_strides[axis] * along / lanes)};
  }
  return kernel;
}

}  // namespace

Emitter::Emitter(Context& context, Sequence& sequence, const LoweredGraph& graph, Range share,
                 Rounding rounding, Communicator* communicator)
    : context_(context),
      sequence_(sequence),
      graph_(graph),
      share_(share),
      rounding_(rounding),
      communicator_(communicator),
      layout_(layout_of_graph()),
      state_(sequence.lasting(layout_.state_bytes)),
      verdict_(sequence.temporary(0)) {}

Layout Emitter::layout_of_graph() const {
  Layout layout{std::vector<Field>(graph_.label_classes.size())};
  for (const Value& value : topological_order(graph_.roots())) {
    if (value.is(opcode::gather) || value.is(opcode::scatter)) layout.lookups.push_back(value);
    if (!value.is(opcode::input)) continue;
    layout.inputs[value.attributes().integer("index")] = {value.dtype(),
                                                          bytes_of(value) / graph_.batch.rows};
  }
  for (const Value& output : graph_.outputs)
    layout.outputs.push_back({output.dtype(), bytes(output)});
  layout.row_bytes = pack(layout.inputs);
  layout.result_bytes = round_up(pack(layout.outputs), sizeof(int64_t));
  layout.state_bytes = layout.totals_offset();
  for (const Shape& shape : graph_.total_shapes) {
    layout.state_bytes += element_count(shape) * bytes_of(DType::kFloat64);
  }
  return layout;
}

int64_t Emitter::scaled(const Value& value, int64_t extent) const {
  return has_rows(value) ? extent / graph_.batch.rows * share_.size() : extent;
}

Index Emitter::elements(const Value& value) const {
  if (size_of(value) > kMostElements) {
    throw OutOfMemoryError(join_text("a GPU takes tensors of under 2^31 elements, but '",
                                     value.op(), "' has the shape ", value.shape(),
                                     ". Use a smaller batch_size"));
  }
  return static_cast<Index>(scaled(value, size_of(value)));
}

Shape Emitter::shape_of(const Value& value) const {
  Shape shape = value.shape();
  if (has_rows(value)) shape[0] = scaled(value, shape[0]);
  return shape;
}

Place Emitter::define(const Value& value) {
  const Place place =
      results_last_ ? sequence_.lasting(bytes(value)) : sequence_.temporary(bytes(value));
  places_.insert_or_assign(value, place);
  return place;
}

Place Emitter::place_of(const Variable& variable) {
  const auto found = variable_places_.find(variable.id());
  if (found != variable_places_.end()) return found->second;
  mirrors_.push_back(context_.mirror_of(variable));
  return variable_places_[variable.id()] = sequence_.external(mirrors_.back()->memory.get());
}

Place Emitter::place_of(const Value& value) {
  const Value& storage = storage_of(value);
  const int64_t size = bytes(storage);
  if (const Variable* variable = storage.variable()) return place_of(*variable);
  if (storage.constant() != nullptr && !places_.contains(storage)) {
    places_.emplace(storage, sequence_.lasting(size));
    constants_.push_back(storage);
  }
  return places_.at(storage);
}

void Emitter::upload_constants() const {
  for (const Value& value : constants_) {
    context_.upload(sequence_.address_of(places_.at(value)), value.constant()->bytes().data(),
                    bytes_of(value));
  }
}

Access Emitter::access_of(const Step& step) {
  Access access;
  for (const Value& input : step.inputs) access.reads.push_back(place_of(input));
  for (const Value& output : step.outputs) access.writes.push_back(define(output));
  return access;
}

void Emitter::add_stage(const Stage& stage) {
  results_last_ = stage.kind == StageKind::kPrepare;
  if (stage.kind == StageKind::kCommit) add_verdict();
  for (const Step& step : stage.steps) {
    sequence_.set_label(describe(step));
    add_step(step);
  }
}

void Emitter::add_step(const Step& step) {
  static const std::unordered_map<const Op*, void (Emitter::*)(const Step&)> kEmitters = {
      {&opcode::input, &Emitter::add_input},
      {&opcode::output, &Emitter::add_output},
      {&opcode::all_reduce, &Emitter::add_all_reduce},
      {&opcode::batch_matmul, &Emitter::add_product},
      {&opcode::reduce, &Emitter::add_reduction},
      {&opcode::moments, &Emitter::add_reduction},
      {&opcode::gather, &Emitter::add_indexing},
      {&opcode::scatter, &Emitter::add_indexing},
      {&opcode::max_pool, &Emitter::add_pool},
      {&opcode::max_pool_index, &Emitter::add_pool},
      {&opcode::max_pool_gradient, &Emitter::add_pool},
      {&opcode::average_pool, &Emitter::add_pool},
      {&opcode::average_pool_gradient, &Emitter::add_pool},
      {&opcode::resample, &Emitter::add_resample},
      {&opcode::resample_gradient, &Emitter::add_resample},
      {&opcode::measure, &Emitter::add_measure},
      {&opcode::update, &Emitter::add_update},
      {&opcode::update_in_place, &Emitter::add_update},
      {&opcode::assign, &Emitter::add_assign},
      {&opcode::add_to_totals, &Emitter::add_totals},
  };
  const Value& node = step.nodes[0];
  if (share_.size() == 0 && works_by_rows(node)) {
    // A rank without rows adds zeros to the sums of the others.
    for (const Value& output : step.outputs) add_fill(define(output), bytes(output));
  } else if (is_elementwise(step)) {
    add_elementwise(step);
  } else if (has_trait(node, Trait::kDense)) {
    add_product(step);
  } else if (has_trait(node, Trait::kConvolution)) {
    add_convolution(step);
  } else {
    const auto found = kEmitters.find(&op_of(node));
    (this->*(found != kEmitters.end() ? found->second : &Emitter::add_layout_change))(step);
  }
}

void Emitter::add_input(const Step& step) {
  const Value& node = step.nodes[0];
  const Input kernel{elements(node), size_of(node) / graph_.batch.rows, element_bytes(node),
                     layout_.inputs[node.attributes().integer("index")].offset};
  sequence_.add(kernel, blocks_for(kernel.size), {{state_}, {define(node)}});
}

void Emitter::add_output(const Step& step) {
  const Value& node = step.nodes[0];
  const Output kernel{elements(node), element_bytes(node),
                      layout_.outputs[node.attributes().integer("index")].offset};
  sequence_.add(kernel, blocks_for(kernel.size), {{state_, place_of(step.inputs[0])}});
}

/// Through the host, which is why a plan with a communicator is not captured.
void Emitter::add_all_reduce(const Step& step) {
  const Value& node = step.nodes[0];
  const auto bind = [&context = context_, &communicator = *communicator_,
                     size = elements(node)](std::span<std::byte* const> buffers) -> Work {
    return [&context, &communicator, state = buffers[0], source = buffers[1], target = buffers[2],
            values = Tensor::uninitialized({size})](int /*branch*/) mutable {
      Control control;
      context.download(values.data(), source, std::ssize(values.bytes()));
      context.download(&control, state, sizeof(control));
      context.finish();
      // After an index out of range, this rank has nothing that the others may use.
      if (!control.halted) communicator.all_reduce(values.values());
      context.upload(target, values.data(), std::ssize(values.bytes()));
    };
  };
  sequence_.end_wave();
  sequence_.add({.bind = bind}, {{state_, place_of(step.inputs[0])}, {define(node)}});
  sequence_.end_wave();
}

void Emitter::add_product(const Step& step) {
  const Value& node = step.nodes[0];
  const Access access = access_of(step);
  const GemmCall call = gemm_call(op_of(node), shape_of(node.input(0)), shape_of(node.input(1)),
                                  precision_of_product(node, rounding_));
  sequence_.add(context_.runtime().gemm(call), access);
}

void Emitter::add_convolution(const Step& step) {
  const Value& node = step.nodes[0];
  const Access access = access_of(step);
  auto [conv, direction, precision] = parameters_of(node).get<CudnnParameters>();
  conv.samples = scaled(node.input(0), conv.samples);
  sequence_.add(context_.runtime().convolution(convolution_call(conv, direction, precision)),
                access);
}

void Emitter::add_layout_change(const Step& step) {
  const Value& node = step.nodes[0];
  const auto* given = parameters_of(node).find<LayoutChange>();
  std::optional<LayoutChange> change = given != nullptr ? *given : layout_change_of(node);
  if (!change) fail("the GPU has no kernel for '", node.op(), "'");
  for (StridedCopy& copy : change->copies) copy.extents[0] = scaled(node, copy.extents[0]);

  // An aligned run of a buffer, such as a row of the moments, needs no copy. A run of a variable
  // does, because it may be read while the variable is updated.
  const StridedCopy& first = change->copies[0];
  const Place source = place_of(step.inputs[first.input]);
  const int64_t offset = first.source_offset * element_bytes(node);
  if (!change->fill && change->copies.size() == 1 && first.extents.size() == 1 &&
      first.source_strides[0] == 1 && first.source_offset % 4 == 0 && offset % kQuadBytes == 0 &&
      !sequence_.is_external(source)) {
    places_.insert_or_assign(node, source + offset);
    return;
  }
  const Place target = define(node);
  if (change->fill) add_fill(target, bytes(node), change->fill->bytes());
  for (const StridedCopy& copy : change->copies) {
    Access access{{place_of(step.inputs[copy.input])}, {target}};
    if (change->fill) access.follows = {target};
    const Copy kernel = copy_kernel(copy, node.dtype());
    sequence_.add(kernel, blocks_for(kernel.count), access);
  }
}

void Emitter::add_fill(Place target, int64_t bytes, std::span<const std::byte> element) {
  Fill kernel{static_cast<Index>(ceil_div(bytes, kQuadBytes)), {}};
  for (size_t at = 0; !element.empty() && at < kQuadBytes; at += element.size()) {
    std::memcpy(reinterpret_cast<std::byte*>(&kernel.pattern) + at, element.data(), element.size());
  }
  sequence_.add(kernel, blocks_for(kernel.quads), {.writes = {target}});
}

}  // namespace cnnkit::cuda
