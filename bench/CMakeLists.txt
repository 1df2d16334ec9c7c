set(CCL_BENCH_NCCL "" CACHE PATH "A folder with NCCL's include/ and lib/: also build the benchmarks against it")

set(benchmarks barrier reduce_copy collectives fused)
set(barrier_kernels barrier.hip)
set(reduce_copy_kernels reduce_copy.hip)
set(collectives_kernels collective_data.hip)
set(collectives_sources collectives.cpp collective_options.cpp collective_timing.cpp)
set(fused_kernels fused_norm.hip fused_moe.hip)
set(fused_sources fused.cpp)

# Builds every benchmark against `library`, as the targets PREFIX_NAME, into `folder`.
function(ccl_add_benchmarks prefix library folder)
  add_library(${prefix}_common OBJECT clock.cpp options.cpp ranks.cpp report.cpp)
  target_link_libraries(${prefix}_common PUBLIC ${library})
  foreach(name IN LISTS benchmarks)
    add_executable(${prefix}_${name} ${${name}_sources})
    ccl_target_kernel_sources(${prefix}_${name} ${${name}_kernels})
    target_link_libraries(${prefix}_${name} PRIVATE ${prefix}_common)
    set_target_properties(${prefix}_${name} PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${folder})
  endforeach()
  list(TRANSFORM benchmarks PREPEND ${prefix}_ OUTPUT_VARIABLE targets)
  add_custom_target(${prefix} DEPENDS ${targets})
endfunction()

ccl_add_benchmarks(bench ccl::ccl ${CMAKE_CURRENT_BINARY_DIR})

# These time the examples' own kernels, beside ccl's unfused calls.
ccl_target_kernel_sources(bench_fused fused_loops.hip)
target_include_directories(bench_fused PRIVATE ${PROJECT_SOURCE_DIR})

# NCCL's GIN does not start without a network card, so this one is set beside UCX instead: see gin_targets.py.
add_executable(bench_gin gin.cpp process.cpp)
ccl_target_kernel_sources(bench_gin gin_barrier.hip gin_put.hip)
target_link_libraries(bench_gin PRIVATE bench_common)
set_target_properties(bench_gin PROPERTIES OUTPUT_NAME gin)
add_dependencies(bench bench_gin)

add_executable(bench_setup setup.cpp process.cpp)
target_link_libraries(bench_setup PRIVATE bench_common)
set_target_properties(bench_setup PROPERTIES OUTPUT_NAME setup)
add_dependencies(bench bench_setup)

if(CCL_BENCH_NCCL)
  if(NOT CCL_BACKEND STREQUAL cuda)
    message(FATAL_ERROR "CCL_BENCH_NCCL needs CCL_BACKEND=cuda, not ${CCL_BACKEND}")
  endif()
  find_library(nccl_library NAMES nccl libnccl.so.2 PATHS ${CCL_BENCH_NCCL}/lib NO_DEFAULT_PATH NO_CACHE)
  if(NOT nccl_library OR NOT EXISTS ${CCL_BENCH_NCCL}/include/nccl_device.h)
    message(FATAL_ERROR "CCL_BENCH_NCCL is '${CCL_BENCH_NCCL}', which lacks include/nccl_device.h or lib/libnccl.so")
  endif()

  # Of ccl, this build takes only the header that maps HIP's names onto CUDA.
  add_library(bench_peer INTERFACE)
  target_compile_definitions(bench_peer INTERFACE BENCH_NCCL)
  target_include_directories(bench_peer INTERFACE ${CCL_BENCH_NCCL}/include ${PROJECT_SOURCE_DIR}/runtimes/cuda/include)
  target_include_directories(bench_peer SYSTEM INTERFACE $<$<COMPILE_LANGUAGE:CXX>:${CCL_CCCL_INCLUDE_DIR}>)
  target_compile_options(bench_peer INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:--extended-lambda> -w)
  target_link_libraries(bench_peer INTERFACE ${nccl_library} CUDA::cudart_static Threads::Threads)
  target_link_options(bench_peer INTERFACE LINKER:--allow-shlib-undefined) # It may need a newer libstdc++ than this one.
  ccl_add_benchmarks(bench_nccl bench_peer ${CMAKE_CURRENT_BINARY_DIR}/nccl)
endif()
