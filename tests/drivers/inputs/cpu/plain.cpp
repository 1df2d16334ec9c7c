// Launches that need no source rewriter. Prints "1 2 4 ", and then why a kernel that was never seen typed is refused.
#include <hip/hip_runtime.h>

template <class T, int kScale>
__global__ void say(T number) {
  HIP_DYNAMIC_SHARED(T, staged)
  __shared__ int scale;
  if (threadIdx.x == 1) {
    staged[0] = number;
    scale = kScale;
  }
  __syncthreads();
  if (threadIdx.x == 0) printf("%d ", static_cast<int>(staged[0]) * scale);
}

int main() {
  double one = 1;
  void* arguments[] = {&one};
  hipLaunchKernelGGL(HIP_KERNEL_NAME(say<int, 1>), 1, 2, sizeof(int), nullptr, 1);
  hipLaunchKernel(say<double, 2>, 1, 2, arguments, sizeof one, nullptr);
  one = 2;
  hipLaunchKernel(reinterpret_cast<const void*>(say<double, 2>), 1, 2, arguments, sizeof one, nullptr);
  hipDeviceSynchronize();
  puts(hipGetErrorString(hipLaunchKernel(reinterpret_cast<const void*>(say<double, 5>), 1, 2, arguments, 8, nullptr)));
}
