// reduce_traps CASE: makes one call of the reduce and copy family, with CCL_CHECKED. Exits with 3 if the kernel traps.
// A trap spoils its process for any later kernel, so test_reduce_traps.py starts one for each case.
#define CCL_CHECKED
#include <nccl_device.h>

#include <cstdio>
#include <cstdlib>

namespace {

constexpr int kCount = 1024;
constexpr int kFirstMultimem = 100;

__global__ void misuse(ncclDevComm comm, ncclSymPtr<float> array, int which) {
  const ncclCoopCta block;
  ncclTeam team = ncclTeamLsa(comm);
  ccl::dda::range elements(kCount);
  auto src = array, dst = array;
  int sources = 1;
  if (which == 1) src += 1;
  if (which == 2) dst += 1;
  if (which == 3) team.nRanks = 2;
  if (which == 4) elements = {8, 4};
  if (which == 5) sources = 0;
  ccl::dda::reduce(block, ccl::dda::strided(array.localPtr(), sources, 0), ccl::dda::peers(team, dst), elements);
  ccl::dda::reduce(block, ccl::dda::peers(team, src), array.localPtr(), elements);
}

/// Every overload that takes a multicast address. They go over the types that have an instruction of their own.
__global__ void multimem(ncclDevComm comm, ncclWindow_t window, int which) {
  using T = float;
  const ncclCoopCta block;
  const ncclTeam team = ncclTeamLsa(comm);
  const ncclMultimemHandle mm = comm.lsaMultimem;
  const ncclSymPtr<T> sym(window);
  void* const any = sym.localPtr();
  T* const at = sym.localPtr();
  const auto list = [=](int) { return at; };
  const int n = kCount / 2;
  switch (which) {
    case 0: ncclMultimemReduceSum(block, static_cast<ccl::fp8_e4m3*>(any), static_cast<ccl::fp8_e4m3*>(any), n); break;
    case 1: ncclMultimemReduceSum(block, sym, at, n, mm); break;
    case 2: ncclMultimemReduceSum(block, window, 0, static_cast<half*>(any), n, mm); break;
    case 3: ncclMultimemCopy(block, static_cast<char*>(any), static_cast<char*>(any), n); break;
    case 4: ncclMultimemCopy(block, at, sym, n, mm); break;
    case 5: ncclMultimemCopy(block, at, window, 0, n, mm); break;
    case 6: ncclMultimemReduceSumCopy(block, static_cast<double*>(any), static_cast<double*>(any), n); break;
    case 7: ncclMultimemReduceSumCopy<ccl::bfloat16>(block, sym, mm, sym, mm, n); break;
    case 8: ncclMultimemReduceSumCopy<int32_t>(block, window, 0, mm, window, 0, mm, n); break;
    case 9: ncclMultimemReduceSumMultimemCopy<T>(block, list, 1, list, 1, n); break;
    case 10: ncclLsaReduceSumMultimemCopy(block, sym, team, at, n); break;
    case 11: ncclLsaReduceSumMultimemCopy(block, sym, team, sym, mm, n); break;
    case 12: ncclLsaReduceSumMultimemCopy<T>(block, list, 1, list, 1, n); break;
    case 13: ncclLsaReduceMultimemCopy<T>(block, list, 1, list, 1, ccl::max{}, n); break;
    case 14: ncclMultimemReduceSumLsaCopy(block, at, sym, team, n); break;
    case 15: ncclMultimemReduceSumLsaCopy<uint64_t>(block, sym, mm, sym, team, n); break;
    case 16: ncclMultimemReduceSumLsaCopy<T>(block, list, 1, list, 1, n); break;
    default: break;
  }
}

void require(ncclResult_t result) {
  if (result == ncclSuccess) return;
  std::fprintf(stderr, "%s\n", ncclGetLastError(nullptr));
  std::exit(1);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const int which = std::atoi(argv[1]);
  ncclComm_t comm = nullptr;
  void* memory = nullptr;
  ncclWindow_t window = nullptr;
  ncclDevComm dev_comm{};
  const ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  require(ncclCommInitAll(&comm, 1, nullptr));
  require(ncclMemAlloc(&memory, kCount * sizeof(float)));
  require(ncclCommWindowRegister(comm, memory, kCount * sizeof(float), &window, NCCL_WIN_DEFAULT));
  require(ncclDevCommCreate(comm, &requirements, &dev_comm));

  if (which < kFirstMultimem) {
    hipLaunchKernelGGL(misuse, dim3(1), dim3(1), 0, nullptr, dev_comm, ncclSymPtr<float>(window), which);
  } else {
    hipLaunchKernelGGL(multimem, dim3(1), dim3(1), 0, nullptr, dev_comm, window, which - kFirstMultimem);
  }
  const bool trapped = hipDeviceSynchronize() != hipSuccess;
  std::fflush(stdout);
  std::_Exit(trapped ? 3 : 0);
}
