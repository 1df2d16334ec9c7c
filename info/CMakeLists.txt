add_executable(ccl_info main.c)
ccl_target_kernel_sources(ccl_info self_test.hip)
target_link_libraries(ccl_info PRIVATE ccl::ccl)
file(RELATIVE_PATH bin_to_lib /${CMAKE_INSTALL_BINDIR} /${CMAKE_INSTALL_LIBDIR})
set_target_properties(ccl_info PROPERTIES
  OUTPUT_NAME ccl-info INSTALL_RPATH $ORIGIN/${bin_to_lib} INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS ccl_info)
