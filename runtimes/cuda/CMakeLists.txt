add_library(ccl_runtime OBJECT driver.c)
set_target_properties(ccl_runtime PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(ccl_runtime PUBLIC include)
target_link_libraries(ccl_runtime PUBLIC CUDA::cudart_static)
