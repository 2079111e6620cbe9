if(NOT CNNKIT_CUDA)
  target_sources(cnnkit PRIVATE absent.cpp)
  return()
endif()

# Plain C++, which reaches the device only through runtime.h.
target_sources(cnnkit PRIVATE
  context.cpp descriptors.cpp emit_arithmetic.cpp emit_effects.cpp emitter.cpp executable.cpp
  feed.cpp plan.cpp select.cpp sequence.cpp)

if(CNNKIT_CUDA_SIMULATOR)
  set(simulator ${cnnkit_SOURCE_DIR}/cpp/tests/cuda)
  add_library(cnnkit_device OBJECT ${simulator}/simulated_libraries.cpp ${simulator}/simulator.cpp)
  cnnkit_configure(cnnkit_device)
  # Kernels treat device memory as whatever type they need, which a barrier makes safe on a GPU.
  target_compile_options(cnnkit_device PRIVATE -fno-strict-aliasing)
else()
  add_library(cnnkit_device OBJECT nvidia/cublas.cpp nvidia/cudnn.cpp nvidia/cudnn_descriptor.cpp
    nvidia/cudnn_engine.cpp nvidia/launch.cu nvidia/runtime.cpp)
  cnnkit_configure(cnnkit_device)
  target_include_directories(cnnkit_device SYSTEM PRIVATE ${CNNKIT_CUDA_INCLUDE_DIRS})
  # Without fused multiply-adds the kernels round as they do in the simulator, where they are
  # tested, and alike on every card. They are bound by memory, not by arithmetic.
  target_compile_options(cnnkit_device PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--threads=0>"
    "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers;-lineinfo>"
    "$<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${CNNKIT_WERROR}>>:-Werror=all-warnings>")
  set_target_properties(cnnkit_device PROPERTIES CUDA_VISIBILITY_PRESET hidden)
  target_link_libraries(cnnkit PRIVATE ${CNNKIT_CUDA_LIBRARIES})
  target_link_options(cnnkit INTERFACE ${CNNKIT_CUDA_LINK_OPTIONS})
endif()
target_sources(cnnkit PRIVATE $<TARGET_OBJECTS:cnnkit_device>)
