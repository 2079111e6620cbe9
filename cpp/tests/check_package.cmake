# Installs the library, then builds and runs cpp/examples against it as a user would.
# Takes BUILD, EXAMPLES, FOLDER, GENERATOR, MAKE, COMPILER and WRITE_DATA.
function(run)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY ${FOLDER} OUTPUT_VARIABLE output
    ECHO_OUTPUT_VARIABLE COMMAND_ERROR_IS_FATAL ANY)
  set(output "${output}" PARENT_SCOPE)
endfunction()

file(REMOVE_RECURSE ${FOLDER})
file(MAKE_DIRECTORY ${FOLDER})
run(${CMAKE_COMMAND} --install ${BUILD} --component library --prefix ${FOLDER}/first)
# The package may not remember where it was installed.
file(RENAME ${FOLDER}/first ${FOLDER}/prefix)
run(${CMAKE_COMMAND} -S ${EXAMPLES} -B examples -G ${GENERATOR} -DCMAKE_BUILD_TYPE=Release
  -DCMAKE_MAKE_PROGRAM=${MAKE} -DCMAKE_CXX_COMPILER=${COMPILER} -DCMAKE_PREFIX_PATH=${FOLDER}/prefix)
run(${CMAKE_COMMAND} --build examples)

run(${WRITE_DATA})
foreach(program train_mnist predict)
  run(${FOLDER}/examples/${program} . model.cnnkit)
  if(NOT output MATCHES "test accuracy: 1.0000")
    message(FATAL_ERROR "${program} did not tell the stripes apart")
  endif()
endforeach()
