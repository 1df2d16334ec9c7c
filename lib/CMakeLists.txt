file(GLOB host_sources CONFIGURE_DEPENDS */*.c)
file(GLOB kernel_sources CONFIGURE_DEPENDS */*.hip)
if(CCL_HAVE_UCX)
  list(REMOVE_ITEM host_sources ${CMAKE_CURRENT_SOURCE_DIR}/gin/network_none.c)
else()
  list(REMOVE_ITEM host_sources ${CMAKE_CURRENT_SOURCE_DIR}/gin/network_ucx.c ${CMAKE_CURRENT_SOURCE_DIR}/gin/ucx_library.c)
endif()

add_library(ccl_host SHARED ${host_sources})
add_library(ccl::ccl ALIAS ccl_host)
set_target_properties(ccl_host PROPERTIES
  EXPORT_NAME ccl
  EXPORT_NO_SYSTEM ON # As a system folder, ccl_compat would lose to an NCCL that is installed beside CUDA.
  EXPORT_PROPERTIES "CCL_KERNEL_LANGUAGE;CCL_ARCHITECTURES"
  CCL_KERNEL_LANGUAGE ${CCL_KERNEL_LANGUAGE}
  CCL_ARCHITECTURES "${CMAKE_${CCL_KERNEL_LANGUAGE}_ARCHITECTURES}"
  CCL_LAUNCHER ${PROJECT_SOURCE_DIR}/runtimes/cpu/launcher.py
  C_VISIBILITY_PRESET hidden
  ${CCL_KERNEL_LANGUAGE}_VISIBILITY_PRESET hidden
  INSTALL_RPATH_USE_LINK_PATH ON
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
if(kernel_sources)
  ccl_target_kernel_sources(ccl_host ${kernel_sources})
endif()

target_compile_definitions(ccl_host PRIVATE CCL_VERSION_STRING="${PROJECT_VERSION}")
list(JOIN CMAKE_${CCL_KERNEL_LANGUAGE}_ARCHITECTURES " " architectures)
string(JOIN " for " build ${CCL_BACKEND} ${architectures})
set_source_files_properties(api/info.c PROPERTIES COMPILE_DEFINITIONS CCL_BUILD_STRING="${build}")
target_compile_options(ccl_host PUBLIC "$<$<COMPILE_LANGUAGE:${CCL_KERNEL_LANGUAGE}>:${CCL_KERNEL_FLAGS}>")
target_include_directories(ccl_host
  PRIVATE .
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include/ccl_compat>
         $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/ccl_compat>
         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(ccl_host PUBLIC Threads::Threads PRIVATE m ${CMAKE_DL_LIBS})
target_link_options(ccl_host PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
if(CCL_HAVE_UCX)
  # The library loads UCX when it needs it, from the folder where it was found unless LD_LIBRARY_PATH has another.
  target_include_directories(ccl_host SYSTEM PRIVATE ${UCX_INCLUDE_DIRS})
  if(NOT UCX_LIBDIR IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
    set_property(TARGET ccl_host APPEND PROPERTY BUILD_RPATH ${UCX_LIBDIR})
    set_property(TARGET ccl_host APPEND PROPERTY INSTALL_RPATH ${UCX_LIBDIR})
  endif()
endif()

if(CCL_SANITIZE)
  # The program brings the sanitizer's runtime.
  target_compile_options(ccl_host INTERFACE ${CCL_SANITIZER_FLAGS})
  target_link_options(ccl_host INTERFACE ${CCL_SANITIZER_FLAGS})
else()
  target_link_options(ccl_host PRIVATE LINKER:--no-undefined)
endif()

if(CCL_BACKEND STREQUAL hip)
  target_link_libraries(ccl_host PUBLIC hip::host)
else()
  target_link_libraries(ccl_host PRIVATE $<BUILD_INTERFACE:ccl_runtime>)
  target_include_directories(ccl_host PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/runtimes/${CCL_BACKEND}/include>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/ccl_runtime>)
endif()
if(CCL_BACKEND STREQUAL cuda)
  target_link_libraries(ccl_host PUBLIC CUDA::cudart_static)
  if(NOT CCL_CCCL_INCLUDE_DIR IN_LIST CUDAToolkit_INCLUDE_DIRS)
    target_include_directories(ccl_host SYSTEM PUBLIC $<$<COMPILE_LANGUAGE:CXX>:${CCL_CCCL_INCLUDE_DIR}>)
  endif()
endif()
