target_sources(cnnkit PRIVATE
  conv_cost.cpp executable.cpp fold_strides.cpp
  instruction_sets.cpp machine.cpp pipeline.cpp pipeline_layout.cpp
  select.cpp team.cpp updater.cpp
  kernels/dense.cpp kernels/direct_conv.cpp kernels/elementwise.cpp kernels/image.cpp
  kernels/kernel.cpp kernels/matrix.cpp kernels/movement.cpp kernels/patches.cpp
  kernels/per_channel.cpp kernels/reduction.cpp kernels/strips.cpp kernels/tiling.cpp
  kernels/winograd_conv.cpp
  kernels/winograd_filter.cpp)

# The inner loops, once for each instruction set, each in a namespace of that name.
function(cnnkit_add_instruction_set name)
  add_library(cnnkit_${name} OBJECT simd/elementwise.cpp simd/product.cpp simd/reductions.cpp
    simd/table.cpp simd/windows.cpp simd/winograd.cpp)
  cnnkit_configure(cnnkit_${name})
  target_compile_definitions(cnnkit_${name} PRIVATE CNNKIT_SET=${name})
  target_compile_options(cnnkit_${name} PRIVATE -ffp-contract=fast -fno-math-errno ${ARGN})
  target_sources(cnnkit PRIVATE $<TARGET_OBJECTS:cnnkit_${name}>)
endfunction()

cnnkit_add_instruction_set(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  cnnkit_add_instruction_set(avx2 -mavx2 -mfma)
  cnnkit_add_instruction_set(avx512 -mavx2 -mfma -mavx512f -mavx512dq -mavx512vl -mavx512bw)
endif()
