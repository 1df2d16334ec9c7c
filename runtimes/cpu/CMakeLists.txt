find_package(Boost REQUIRED CONFIG COMPONENTS context)

# What runs between GPU threads is hidden from TSan. It is private to one OS thread, some of its frames never return,
# and its fences are not meant to order blocks.
set(scheduler src/block.cpp src/builtins.cpp src/fiber.cpp src/grid.cpp)
set_source_files_properties(${scheduler} PROPERTIES COMPILE_OPTIONS -fno-sanitize=thread)

add_library(ccl_runtime OBJECT ${scheduler}
  src/allocation.cpp src/capture.cpp src/copy.cpp src/device.cpp src/error.cpp src/event.cpp src/graph.cpp src/ipc.cpp
  src/launch.cpp src/memory.cpp src/queue.cpp src/segment.cpp src/settings.cpp src/stacks.cpp src/stream.cpp src/vmm.cpp)
set_target_properties(ccl_runtime PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_compile_features(ccl_runtime PRIVATE cxx_std_17)
target_include_directories(ccl_runtime PUBLIC include)
target_link_libraries(ccl_runtime PUBLIC Boost::context Threads::Threads)
