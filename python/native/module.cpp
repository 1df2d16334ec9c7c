// devccl._native. _native.pyi has its signatures.
#include "call.hpp"

namespace nb = nanobind;

NB_MODULE(_native, module) {
  nb::set_leak_warnings(false);  // Daemon threads and other libraries' arrays may hold memory to the end.
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const devccl::Failure& failure) {
      const nb::object error = nb::module_::import_("devccl.errors")
                                   .attr("from_result")(static_cast<int>(failure.result), nb::bytes(failure.what()));
      PyErr_SetObject(error.type().ptr(), error.ptr());
    }
  });

  module.attr("BACKEND") = CCL_BACKEND_NAME;
  module.attr("VERSION") = CCL_VERSION_STRING;
  module.attr("KERNEL_FLAGS") = CCL_KERNEL_FLAGS;
  module.def("threads_in_calls", [] { return devccl::WithoutGil::threads.load(); });
  devccl::bind_data_calls(module);
  devccl::bind_memory(module);
  devccl::bind_setup(module);
  devccl::bind_stream(module);

#ifdef __HIP_PLATFORM_CPU__
  cclCpuReachHostMemory();  // Arrays of NumPy and PyTorch live on the heap.
#endif
}
