// Places values, and emits the steps that move data or call a library.
#include "backend/cuda/emitter.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/check.h"

namespace cnnkit::cuda {
namespace {

int64_t sum_before(const Integers& sizes, int64_t index) {
  return std::accumulate(sizes.begin(), sizes.begin() + index, int64_t{0});
}

LayoutChange crop_of(const Value& crop) {
  const Shape& source = crop.input(0).shape();
  const Integers before = crop.attributes().integers("before");
  StridedCopy copy{0, crop.shape(), Integers(source.size()), Integers(source.size())};
  int64_t source_stride = 1;
  int64_t target_stride = 1;
  for (size_t axis = source.size(); axis-- > 0;) {
    copy.source_offset += before[axis] * source_stride;
    copy.source_strides[axis] = std::exchange(source_stride, source_stride * source[axis]);
    copy.target_strides[axis] = std::exchange(target_stride, target_stride * copy.extents[axis]);
  }
  return {.copies = {copy}};
}

/// Whether every address and the length of the last axis are multiples of four floats.
bool moves_quads(const StridedCopy& copy) {
  int64_t bits = copy.extents.back() | copy.source_offset | copy.target_offset;
  for (size_t axis = 0; axis + 1 < copy.extents.size(); ++axis) {
    bits |= copy.source_strides[axis] | copy.target_strides[axis];
  }
  return bits % 4 == 0 && copy.source_strides.back() == 1 && copy.target_strides.back() == 1;
}

template <int kLanes>
Copy<kLanes> copy_kernel(const StridedCopy& copy) {
  static_assert(kMaxRank <= Copy<kLanes>::kMostAxes);
  Copy<kLanes> kernel{static_cast<Index>(element_count(copy.extents) / kLanes),
                      static_cast<Index>(copy.source_offset),
                      static_cast<Index>(copy.target_offset),
                      static_cast<int>(copy.extents.size())};
  for (int axis = 0; axis < kernel.rank; ++axis) {
    const int lanes = axis + 1 == kernel.rank ? kLanes : 1;
    kernel.axes[axis] = {copy.extents[axis] / lanes,
                         static_cast<Index>(copy.source_strides[axis] * lanes),
                         static_cast<Index>(copy.target_strides[axis] * lanes)};
  }
  return kernel;
}

}  // namespace

Emitter::Emitter(Context& context, Sequence& sequence, Place control, const LoweredGraph& graph,
                 Range share, Rounding rounding, Communicator* communicator)
    : context_(context),
      sequence_(sequence),
      control_(control),
      planned_rows_(graph.batch.rows),
      share_(share),
      rounding_(rounding),
      communicator_(communicator),
      layout_{Integers(graph.label_classes.size())} {
  for (const Value& value : topological_order(graph.roots())) {
    if (value.op() != "input") continue;
    layout_.row_floats[value.attributes().integer("index")] = size_of(value) / planned_rows_;
  }
  for (const Value& output : graph.outputs) layout_.output_floats.push_back(elements(output));
}

int64_t Emitter::scaled(const Value& value, int64_t extent) const {
  return has_rows(value) ? extent / planned_rows_ * share_.size() : extent;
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
  const Index floats = elements(value);
  const Place place = results_last_ ? sequence_.lasting(floats) : sequence_.temporary(floats);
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
  const Index floats = elements(storage);
  if (const Variable* variable = storage.variable()) return place_of(*variable);
  if (storage.constant() != nullptr && !places_.contains(storage)) {
    places_.emplace(storage, sequence_.lasting(floats));
    constants_.push_back(storage);
  }
  return places_.at(storage);
}

void Emitter::upload_constants() const {
  for (const Value& value : constants_) {
    context_.upload(sequence_.address_of(places_.at(value)), value.constant()->data(),
                    size_of(value));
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
  for (const Step& step : stage.steps) {
    sequence_.set_label(describe(step));
    add_step(step);
  }
}

void Emitter::add_step(const Step& step) {
  static const std::unordered_map<std::string_view, void (Emitter::*)(const Step&)> kEmitters = {
      {"input", &Emitter::add_gather},
      {"output", &Emitter::add_output},
      {"all_reduce", &Emitter::add_all_reduce},
      {"dense", &Emitter::add_product},
      {"dense_input_gradient", &Emitter::add_product},
      {"dense_kernel_gradient", &Emitter::add_product},
      {"batch_matmul", &Emitter::add_product},
      {"cudnn_convolution", &Emitter::add_convolution},
      {"to_bfloat16", &Emitter::add_conversion},
      {"from_bfloat16", &Emitter::add_conversion},
      {"reduce", &Emitter::add_reduction},
      {"moments", &Emitter::add_reduction},
      {"max_pool", &Emitter::add_pool},
      {"max_pool_index", &Emitter::add_pool},
      {"max_pool_gradient", &Emitter::add_pool},
      {"average_pool", &Emitter::add_pool},
      {"average_pool_gradient", &Emitter::add_pool},
      {"resample", &Emitter::add_resample},
      {"resample_gradient", &Emitter::add_resample},
  };
  const Value& node = step.nodes[0];
  if (share_.size() == 0 && works_by_rows(node)) {
    // A rank without rows adds zeros to the sums of the others.
    for (const Value& output : step.outputs) add_fill(define(output), elements(output), 0.0F);
  } else if (is_elementwise(step)) {
    add_elementwise(step);
  } else {
    const auto found = kEmitters.find(node.op());
    (this->*(found != kEmitters.end() ? found->second : &Emitter::add_layout_change))(step);
  }
}

void Emitter::add_gather(const Step& step) {
  const Value& node = step.nodes[0];
  const int64_t index = node.attributes().integer("index");
  const Gather kernel{elements(node), layout_.row_floats[index],
                      sum_before(layout_.row_floats, index)};
  sequence_.add(kernel, blocks_for(kernel.size), {{control_}, {define(node)}});
}

void Emitter::add_output(const Step& step) {
  const Value& node = step.nodes[0];
  const Output kernel{elements(node),
                      sum_before(layout_.output_floats, node.attributes().integer("index"))};
  sequence_.add(kernel, blocks_for(kernel.size), {{control_, place_of(step.inputs[0])}});
}

/// Through the host, which is why a plan with a communicator is not captured.
void Emitter::add_all_reduce(const Step& step) {
  const auto bind = [&context = context_, &communicator = *communicator_,
                     size = elements(step.nodes[0])](std::span<float* const> buffers) -> Work {
    return [&context, &communicator, source = buffers[0], target = buffers[1],
            values = Tensor::uninitialized({size})](int /*branch*/) mutable {
      context.download(values.data(), source, values.size());
      context.finish();
      communicator.all_reduce(values.values());
      context.upload(target, values.data(), values.size());
    };
  };
  sequence_.end_wave();
  sequence_.add({.bind = bind}, access_of(step));
  sequence_.end_wave();
}

void Emitter::add_product(const Step& step) {
  const Value& node = step.nodes[0];
  const Access access = access_of(step);
  const GemmCall call = gemm_call(node.op(), shape_of(node.input(0)), shape_of(node.input(1)),
                                  precision_of_product(node, rounding_));
  sequence_.add(context_.runtime().gemm(call), access);
}

void Emitter::add_convolution(const Step& step) {
  const Value& node = step.nodes[0];
  const Access access = access_of(step);
  Convolution conv = convolution_of(node);
  conv.samples = scaled(node.input(0), conv.samples);
  const ConvolutionCall call =
      convolution_call(conv, static_cast<Direction>(node.attributes().integer("direction")),
                       static_cast<Precision>(node.attributes().integer("precision")));
  sequence_.add(context_.runtime().convolution(call), access);
}

void Emitter::add_conversion(const Step& step) {
  const Value& node = step.nodes[0];
  const Convert kernel{static_cast<Index>(ceil_div(elements(node), 4)), node.op() == "to_bfloat16"};
  sequence_.add(kernel, blocks_for(kernel.quads), access_of(step));
}

void Emitter::add_layout_change(const Step& step) {
  const Value& node = step.nodes[0];
  std::optional<LayoutChange> change = node.op() == "crop" ? crop_of(node) : layout_change_of(node);
  if (!change) fail("the GPU has no kernel for '", node.op(), "'");
  for (StridedCopy& copy : change->copies) copy.extents[0] = scaled(node, copy.extents[0]);

  // An aligned run of a buffer, such as a row of the moments, needs no copy. A run of a variable
  // does, because it may be read while the variable is updated.
  const StridedCopy& first = change->copies[0];
  const Place source = place_of(step.inputs[first.input]);
  if (!change->fill && change->copies.size() == 1 && first.extents.size() == 1 &&
      first.source_strides[0] == 1 && first.source_offset % 4 == 0 &&
      !sequence_.is_external(source)) {
    places_.insert_or_assign(node, source + first.source_offset);
    return;
  }
  const Place target = define(node);
  if (change->fill) add_fill(target, elements(node), *change->fill);
  for (const StridedCopy& copy : change->copies) {
    add_copy(copy, place_of(step.inputs[copy.input]), target, change->fill.has_value());
  }
}

void Emitter::add_copy(const StridedCopy& copy, Place source, Place target, bool follows_fill) {
  Access access{{source}, {target}};
  if (follows_fill) access.follows = {target};
  const auto add = [&](const auto& kernel) {
    sequence_.add(kernel, blocks_for(kernel.count), access);
  };
  moves_quads(copy) ? add(copy_kernel<4>(copy)) : add(copy_kernel<1>(copy));
}

void Emitter::add_fill(Place target, int64_t floats, float value) {
  const Fill kernel{static_cast<Index>(ceil_div(floats, 4)), value};
  sequence_.add(kernel, blocks_for(kernel.quads), {.writes = {target}});
}

}  // namespace cnnkit::cuda
