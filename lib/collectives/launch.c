/* Launches that hide behind the end of the kernel before them, where the platform has those. */
#include "base/error.h"
#include "collectives/kernels.h"

#if defined(__HIP_PLATFORM_NVIDIA__)

/* Code for an older GPU lacks the wait for the kernel before it, and graphs take such launches from CUDA 12.3 on. */
bool ccl_kernel_overlaps(const void* kernel) {
  hipFuncAttributes attributes;
  int driver;
  return ccl_hip_ok(hipFuncGetAttributes(&attributes, kernel)) && attributes.ptxVersion >= 90 &&
         ccl_hip_ok(hipDriverGetVersion(&driver)) && driver >= 12030;
}

hipError_t ccl_launch(const void* kernel, int blocks, int threads, void** arguments, bool overlaps,
                      hipStream_t stream) {
  cudaLaunchAttribute overlap = {.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                                 .val.programmaticStreamSerializationAllowed = 1};
  const cudaLaunchConfig_t config = {
      {(unsigned)blocks, 1, 1}, {(unsigned)threads, 1, 1}, 0, stream, &overlap, overlaps};
  return cudaLaunchKernelExC(&config, kernel, arguments);
}

#else

bool ccl_kernel_overlaps(const void* kernel) {
  (void)kernel;
  return false;
}

hipError_t ccl_launch(const void* kernel, int blocks, int threads, void** arguments, bool overlaps,
                      hipStream_t stream) {
  (void)overlaps;
  return hipLaunchKernel(kernel, (dim3){(unsigned)blocks, 1, 1}, (dim3){(unsigned)threads, 1, 1}, arguments, 0, stream);
}

#endif
