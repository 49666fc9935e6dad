# NAME.c becomes fuzz_NAME: a libFuzzer program with ISOTRAIN_FUZZ, and else one that replays files.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
add_custom_target(fuzz-targets)
if(ISOTRAIN_FUZZ)
  # The rest of the trainer would bring in the back end and MPI.
  target_sources(isotrain_internal PRIVATE ${CMAKE_SOURCE_DIR}/src/train/recipe.c
                                           ${CMAKE_SOURCE_DIR}/src/train/folder_recipe.c
                                           ${CMAKE_SOURCE_DIR}/src/train/setting.c)
else()
  add_dependencies(unit-tests fuzz-targets)
endif()

file(GLOB targets CONFIGURE_DEPENDS *.c)
foreach(source ${targets})
  get_filename_component(name ${source} NAME_WE)
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${source})
  target_link_libraries(fuzz_${name} PRIVATE isotrain_internal)
  add_dependencies(fuzz-targets fuzz_${name})
  if(ISOTRAIN_FUZZ)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    target_sources(fuzz_${name} PRIVATE support/replay.c)
  endif()
endforeach()
