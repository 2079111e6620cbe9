cnnkit_add_test(cuda_descriptors test_descriptors.cpp)

if(CNNKIT_CUDA_SIMULATOR)
  cnnkit_add_test(cuda_device test_device.cpp)
else()
  cnnkit_add_test(cuda_libraries test_libraries.cpp)
  target_include_directories(test_cuda_libraries SYSTEM PRIVATE ${CNNKIT_CUDA_INCLUDE_DIRS})
endif()
