cmake_minimum_required(VERSION 3.25)
project(consumer C CXX)

if(CCL_REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(ccl GIT_REPOSITORY ${CCL_REPOSITORY} GIT_TAG main)
  FetchContent_MakeAvailable(ccl)
else()
  find_package(ccl 0.1 REQUIRED)
endif()

add_executable(all_reduce)
ccl_target_kernel_sources(all_reduce all_reduce.hip)
target_compile_definitions(all_reduce PRIVATE WITH_CHEVRONS)
target_link_libraries(all_reduce PRIVATE ccl::ccl)

add_executable(version version.c)
target_link_libraries(version PRIVATE ccl::ccl)
