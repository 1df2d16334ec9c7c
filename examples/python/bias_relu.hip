// A kernel of your own as a Python module: own_kernel.py builds and runs it. ccl's handles come in as integers.
#include <nccl_device.h>
#include <pybind11/pybind11.h>

__global__ void all_reduce_bias_relu(ncclDevComm comm, cclWorkspaceHandle workspace, ncclSymPtr<float> data,
                                     const float* bias, size_t n) {
  const ccl::dda::session session{comm, workspace, blockIdx.x};
  const auto mine = ccl::dda::share(n, blockIdx.x, gridDim.x);
  ccl::dda::all_reduce(ncclCoopCta{}, session, data, data, mine, ccl::sum{},
                       [=](size_t i, float sum) { return fmaxf(sum + bias[i], 0.0f); });
}

void launch(uintptr_t dev_comm, uintptr_t workspace, uintptr_t window, uintptr_t bias, size_t n, uintptr_t stream) {
  const auto& handle = *reinterpret_cast<const cclWorkspaceHandle*>(workspace);
  const ncclSymPtr<float> data{reinterpret_cast<ncclWindow_t>(window), 0};
  hipLaunchKernelGGL(all_reduce_bias_relu, handle.count, 256, 0, reinterpret_cast<hipStream_t>(stream),
                     *reinterpret_cast<const ncclDevComm*>(dev_comm), handle, data,
                     reinterpret_cast<const float*>(bias), n);
  if (const hipError_t error = hipGetLastError(); error != hipSuccess)
    throw std::runtime_error(hipGetErrorString(error));
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("launch", launch); }
