target_sources(cnnkit PRIVATE
  chunks.cpp conv_cost.cpp executable.cpp fewer_pixels.cpp fold_strides.cpp fused_normalization.cpp
  fused_ops.cpp fusion.cpp gathering_form.cpp instruction_sets.cpp loops.cpp machine.cpp
  narrow_storage.cpp own_ops.cpp pipeline.cpp pipeline_layout.cpp policy.cpp
  pooled_normalization.cpp prepared.cpp row_slices.cpp select.cpp sparse_gradients.cpp
  strided_products.cpp workspace.cpp
  kernels/attention.cpp kernels/clipped_conv.cpp kernels/dense.cpp kernels/depthwise_block.cpp
  kernels/direct_conv.cpp kernels/effects.cpp kernels/elementwise.cpp kernels/folding.cpp
  kernels/fused_dense.cpp kernels/image.cpp kernels/indexing.cpp kernels/kernel.cpp kernels/loop.cpp
  kernels/loop_layout.cpp kernels/matrix.cpp kernels/movement.cpp kernels/normalizing.cpp
  kernels/ordering.cpp kernels/pairs.cpp kernels/patches.cpp kernels/per_channel.cpp
  kernels/pointwise.cpp kernels/reduction.cpp kernels/rounded_conv.cpp kernels/rounded_dense.cpp
  kernels/rounded_filter_gradient.cpp kernels/small_tile_filter_gradient.cpp kernels/small_tiles.cpp
  kernels/staged_depthwise.cpp kernels/staging.cpp kernels/standardizing.cpp kernels/strips.cpp
  kernels/tiling.cpp kernels/typed_loops.cpp kernels/winograd_conv.cpp kernels/winograd_filter.cpp
  kernels/winograd_guard.cpp)

# The inner loops, once for each instruction set, each in a namespace of that name.
function(cnnkit_add_loops name)
  cmake_parse_arguments(loops "" "" FLAGS ${ARGN})
  add_library(cnnkit_${name} OBJECT ${loops_UNPARSED_ARGUMENTS})
  cnnkit_configure(cnnkit_${name})
  target_compile_definitions(cnnkit_${name} PRIVATE CNNKIT_SET=${name})
  target_compile_options(cnnkit_${name} PRIVATE ${CNNKIT_LOOP_FLAGS} ${loops_FLAGS})
  target_sources(cnnkit PRIVATE $<TARGET_OBJECTS:cnnkit_${name}>)
endfunction()

function(cnnkit_add_instruction_set name)
  cnnkit_add_loops(${name}
    simd/attention.cpp simd/channel_scaling.cpp simd/elementwise.cpp simd/normalizing.cpp
    simd/product.cpp simd/reductions.cpp simd/resampling.cpp simd/small_tiles.cpp
    simd/staged_depthwise.cpp simd/standardizing.cpp simd/survey.cpp simd/table.cpp
    simd/window_lines.cpp simd/windows.cpp simd/winograd.cpp
    FLAGS ${ARGN})
endfunction()

cnnkit_add_instruction_set(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  cnnkit_add_instruction_set(avx2 -mavx2 -mfma -mprfchw)
  set(avx512_flags -mavx2 -mfma -mprfchw -mavx512f -mavx512dq -mavx512vl -mavx512bw)
  cnnkit_add_instruction_set(avx512 ${avx512_flags})
  target_sources(cnnkit_avx2 PRIVATE simd/narrow_product.cpp)
  target_sources(cnnkit_avx512 PRIVATE simd/lines.cpp simd/narrow_product.cpp)
  cnnkit_add_loops(bfloat16 simd/bfloat16.cpp simd/lines.cpp simd/product.cpp
    simd/small_tile_pairs.cpp simd/small_tiles.cpp
    FLAGS ${avx512_flags} -mavx512bf16 -DCNNKIT_BFLOAT16_PAIRS)

  include(CheckCXXSourceCompiles)
  check_cxx_source_compiles("int main() { asm(\"tilerelease\"); }" CNNKIT_ASSEMBLES_AMX)
  if(CNNKIT_ASSEMBLES_AMX)
    target_sources(cnnkit_bfloat16 PRIVATE simd/tile_product.cpp)
    target_sources(cnnkit PRIVATE tile_emulator.cpp)
    set_property(SOURCE instruction_sets.cpp TARGET_DIRECTORY cnnkit
      APPEND PROPERTY COMPILE_DEFINITIONS CNNKIT_AMX)
  endif()
endif()
