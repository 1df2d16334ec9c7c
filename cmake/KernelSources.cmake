# ccl_target_kernel_sources(TARGET FILES...)
#
# Adds sources that hold kernels to TARGET, whatever their endings, and compiles them as ccl's backend needs: as HIP,
# as CUDA, or as C++ behind the launcher that rewrites `<<<>>>` and `extern __shared__`. TARGET must link ccl::ccl.
#
# This is a macro because it may have to enable HIP or CUDA, which a function cannot do. If it is called from inside a
# function, enable that language first.
macro(ccl_target_kernel_sources)
  get_target_property(_ccl_language ccl::ccl CCL_KERNEL_LANGUAGE)
  if(NOT CMAKE_${_ccl_language}_COMPILER_LOADED)
    get_target_property(_ccl_architectures ccl::ccl CCL_ARCHITECTURES)
    if(_ccl_architectures AND NOT DEFINED CMAKE_${_ccl_language}_ARCHITECTURES AND NOT DEFINED ENV{${_ccl_language}ARCHS})
      set(CMAKE_${_ccl_language}_ARCHITECTURES "${_ccl_architectures}" CACHE STRING "GPU architectures")
    endif()
    enable_language(${_ccl_language})
  endif()
  _ccl_add_kernel_sources(${_ccl_language} ${ARGN})
endmacro()

function(_ccl_add_kernel_sources language target)
  set(sources "")
  foreach(source IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH source NORMALIZE)
    list(APPEND sources "${source}")
  endforeach()
  target_sources(${target} PRIVATE ${sources})
  set_property(SOURCE ${sources} TARGET_DIRECTORY ${target} PROPERTY LANGUAGE ${language})
  string(TOLOWER ${language} feature)
  target_compile_features(${target} PRIVATE ${feature}_std_17)
  if(NOT language STREQUAL "CXX")
    # A target that was made before its language was enabled has no architectures.
    get_target_property(architectures ${target} ${language}_ARCHITECTURES)
    if(architectures STREQUAL "architectures-NOTFOUND")
      set_property(TARGET ${target} PROPERTY ${language}_ARCHITECTURES ${CMAKE_${language}_ARCHITECTURES})
    endif()
    return()
  endif()

  get_target_property(launcher ccl::ccl CCL_LAUNCHER)
  set_property(TARGET ${target} PROPERTY CXX_COMPILER_LAUNCHER "${launcher}")
  set_property(SOURCE ${sources} TARGET_DIRECTORY ${target} APPEND PROPERTY OBJECT_DEPENDS "${launcher}")
endfunction()
