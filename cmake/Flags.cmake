# How ccl's own targets are compiled. Nothing here reaches a project that uses ccl.

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
foreach(language CXX CUDA HIP)
  set(CMAKE_${language}_STANDARD 17)
endforeach()
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON) # A build tree can be copied to another machine.
set(CMAKE_COMPILE_WARNING_AS_ERROR ${CCL_WERROR})

add_compile_definitions($<$<COMPILE_LANGUAGE:C>:_GNU_SOURCE>)
add_compile_options(
  "$<$<COMPILE_LANGUAGE:C,CXX,HIP>:-Wall;-Wextra>"
  "$<$<COMPILE_LANGUAGE:C>:-Wshadow;-Wstrict-prototypes;-Werror=implicit-function-declaration>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra>")

set(CCL_SANITIZER_FLAGS "")
if(CCL_SANITIZE)
  if(NOT CCL_BACKEND STREQUAL cpu)
    message(FATAL_ERROR "CCL_SANITIZE needs CCL_BACKEND=cpu, not ${CCL_BACKEND}")
  endif()
  if(NOT CCL_SANITIZE MATCHES "^(thread|address|undefined|address,undefined)$")
    message(FATAL_ERROR "CCL_SANITIZE is '${CCL_SANITIZE}'; it must be thread, address, undefined or address,undefined")
  endif()
  if(CCL_SANITIZE STREQUAL thread AND NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    message(FATAL_ERROR "CCL_SANITIZE=thread needs clang: configure a new build tree with CC=clang CXX=clang++")
  endif()
  set(CCL_SANITIZER_FLAGS -fsanitize=${CCL_SANITIZE})
  add_compile_options(${CCL_SANITIZER_FLAGS} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1 -O1)
  # These checks need the runtime's C++ part, which clang does not link into a C program.
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,Clang>:-fno-sanitize=vptr$<COMMA>function>)
  add_link_options(${CCL_SANITIZER_FLAGS})
endif()
