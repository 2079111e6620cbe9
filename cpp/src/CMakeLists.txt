add_library(cnnkit STATIC
  backend/device.cpp
  base/fork.cpp base/gather.cpp base/initializers.cpp base/memory.cpp base/settings.cpp
  base/tensor.cpp
  graph/attributes.cpp graph/op.cpp graph/value.cpp
  io/decode.cpp io/encode.cpp io/envelope.cpp io/fields.cpp io/files.cpp
  model/layers.cpp model/model.cpp
  ops/accuracies.cpp ops/activations.cpp ops/control.cpp ops/conv.cpp ops/elementwise.cpp
  ops/image.cpp ops/layout.cpp ops/logits.cpp ops/losses.cpp ops/matmul.cpp ops/normalization.cpp
  ops/pool.cpp ops/reduction.cpp ops/rules.cpp ops/targets.cpp ops/typed.cpp ops/window.cpp
  plan/arena.cpp plan/differentiate.cpp plan/elementwise_program.cpp plan/lower.cpp
  plan/ranks.cpp plan/reorder.cpp plan/rewrite.cpp plan/schedule.cpp plan/simplify.cpp
  plan/transposes.cpp
  train/optimizer.cpp train/program.cpp)
add_library(cnnkit::cnnkit ALIAS cnnkit)
cnnkit_configure(cnnkit)
target_include_directories(cnnkit INTERFACE
  $<BUILD_INTERFACE:${cnnkit_SOURCE_DIR}/cpp/include>)
target_link_libraries(cnnkit PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

add_subdirectory(backend/cpu)
add_subdirectory(backend/cuda)
