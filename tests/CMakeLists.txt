find_package(Catch2 REQUIRED)
if(Catch2_VERSION VERSION_LESS 2.13)
  message(FATAL_ERROR "The tests need Catch2 2.13 or 3, but found ${Catch2_VERSION}; or set CCL_BUILD_TESTS=OFF")
endif()
include(${Catch2_DIR}/Catch.cmake)

set(CCL_TEST_TIMEOUT 300 CACHE STRING "Seconds after which CTest ends a test")

file(GLOB helper_sources CONFIGURE_DEPENDS support/*.c)
file(GLOB catch_sources CONFIGURE_DEPENDS support/*.cpp)
file(GLOB device_sources CONFIGURE_DEPENDS device/*.hip)
file(GLOB host_sources CONFIGURE_DEPENDS host/*.c)
file(GLOB program_sources CONFIGURE_DEPENDS drivers/programs/*.hip drivers/programs/*.c)
if(CCL_MERGE_TESTS)
  include(Merge.cmake)
  ccl_merge_tests(device_sources)
endif()

add_library(ccl_test_base INTERFACE)
target_include_directories(ccl_test_base INTERFACE .)
target_link_libraries(ccl_test_base INTERFACE ccl::ccl m ${CMAKE_DL_LIBS})
if(CCL_BACKEND STREQUAL cpu)
  # More would cost the compiler longer than it saves the tests. The library and the examples are still optimized in full.
  target_compile_options(ccl_test_base INTERFACE -O1)
endif()

# The C part of support/ is an archive, so that the drivers' programs can use it without Catch2.
add_library(ccl_test_helpers STATIC ${helper_sources})
target_link_libraries(ccl_test_helpers PUBLIC ccl_test_base)
target_include_directories(ccl_test_helpers PRIVATE ${PROJECT_SOURCE_DIR}/lib)

foreach(source IN LISTS program_sources)
  cmake_path(GET source STEM name)
  add_executable(program_${name})
  set_target_properties(program_${name} PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY programs)
  target_link_libraries(program_${name} PRIVATE ccl_test_helpers)
  if(source MATCHES "\\.hip$")
    ccl_target_kernel_sources(program_${name} ${source})
  else()
    target_sources(program_${name} PRIVATE ${source})
  endif()
endforeach()

string(MAKE_C_IDENTIFIER "${CCL_SANITIZE}" sanitizer_name) # A comma would split a generator expression.
add_library(ccl_test_main OBJECT ${catch_sources})
target_compile_definitions(ccl_test_main PUBLIC CCL_CATCH2_VERSION=${Catch2_VERSION_MAJOR})
target_link_libraries(ccl_test_main PUBLIC ccl_test_helpers Catch2::Catch2)
target_compile_definitions(ccl_test_main PUBLIC
  CCL_TEST_UCX=$<BOOL:${CCL_HAVE_UCX}> CCL_TEST_TSAN=$<STREQUAL:${sanitizer_name},thread>
  CCL_TEST_SANITIZED=$<BOOL:${sanitizer_name}>)
if(CCL_HAVE_UCX)
  # support/network.cpp defines some of UCX's functions, which the library finds only if the program exports them.
  target_include_directories(ccl_test_main SYSTEM PRIVATE ${UCX_INCLUDE_DIRS})
  target_link_options(ccl_test_main INTERFACE LINKER:--export-dynamic-symbol=ucp_*)
endif()
set_source_files_properties(support/main.cpp PROPERTIES COMPILE_OPTIONS -O0) # With version 2 it holds all of Catch2.

# Gives each case of `target` a CTest test, and so a process, of its own. Further arguments go to Catch2's discovery.
function(ccl_register_cases target prefix environment)
  catch_discover_tests(${target} TEST_PREFIX ${prefix}/ ${ARGN}
    PROPERTIES TIMEOUT ${CCL_TEST_TIMEOUT} SKIP_RETURN_CODE 77 ENVIRONMENT ${environment})
endfunction()

add_executable(ccl_host_tests ${host_sources})
target_link_libraries(ccl_host_tests PRIVATE ccl_test_main)

add_executable(ccl_device_tests)
target_link_libraries(ccl_device_tests PRIVATE ccl_test_main)
target_include_directories(ccl_device_tests PRIVATE ${PROJECT_SOURCE_DIR}/lib) # For the format of GIN's messages.
ccl_target_kernel_sources(ccl_device_tests ${device_sources})

# drivers/test_fuzz.py builds these, with clang. This target only tells clang-tidy how to read them.
if(CCL_BACKEND STREQUAL cpu)
  file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz/*.c)
  add_library(ccl_fuzz_sources OBJECT EXCLUDE_FROM_ALL ${fuzz_sources})
  target_include_directories(ccl_fuzz_sources PRIVATE ${PROJECT_SOURCE_DIR}/lib)
  target_link_libraries(ccl_fuzz_sources PRIVATE ccl_test_base)
endif()

# Ranks that share a GPU spin on each other, so each of their streams needs its own hardware queue.
set(environment_cuda CUDA_DEVICE_MAX_CONNECTIONS=32)
set(environment_hip GPU_MAX_HW_QUEUES=32)
set(environment_cpu CCL_CPU_WAVE_SIZE=32)
ccl_register_cases(ccl_host_tests host ${environment_${CCL_BACKEND}})
ccl_register_cases(ccl_device_tests device ${environment_${CCL_BACKEND}})
if(CCL_BACKEND STREQUAL cpu AND NOT CCL_SANITIZE STREQUAL thread) # TSan sees a block as one thread.
  ccl_register_cases(ccl_device_tests device-wave64 CCL_CPU_WAVE_SIZE=64 TEST_SPEC [wave])
endif()
