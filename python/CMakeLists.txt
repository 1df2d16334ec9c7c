# The package's native module. The wheel holds a whole install of ccl inside the package's folder.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(_native NB_DOMAIN devccl NB_SUPPRESS_WARNINGS ${sources})
list(JOIN CCL_KERNEL_FLAGS " " kernel_flags)
target_compile_definitions(_native PRIVATE
  CCL_BACKEND_NAME="${CCL_BACKEND}" CCL_VERSION_STRING="${PROJECT_VERSION}" CCL_KERNEL_FLAGS="${kernel_flags}")
target_link_libraries(_native PRIVATE ccl::ccl)
set_target_properties(_native PROPERTIES INSTALL_RPATH $ORIGIN/${CMAKE_INSTALL_LIBDIR} INSTALL_RPATH_USE_LINK_PATH ON)
if(SKBUILD)
  install(TARGETS _native DESTINATION .)
endif()
