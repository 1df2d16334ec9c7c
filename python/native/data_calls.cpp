// The calls that enqueue a kernel, with the C functions' own arguments.
#include <ccl_host/collectives.h>
#include <ccl_host/comm.h>
#include <ccl_host/fused.h>

#include "call.hpp"

void devccl::bind_data_calls(nb::module_& module) {
  module.def("all_reduce", plainly(ncclAllReduce));
  module.def("reduce", plainly(ncclReduce));
  module.def("reduce_scatter", plainly(ncclReduceScatter));
  module.def("broadcast", plainly(ncclBcast));
  module.def("all_gather", plainly(ncclAllGather));
  module.def("gather", plainly(ncclGather));
  module.def("scatter", plainly(ncclScatter));
  module.def("all_to_all", plainly(ncclAlltoAll));
  module.def("send", plainly(ncclSend));
  module.def("recv", plainly(ncclRecv));
  module.def("all_reduce_rms_norm", plainly(cclAllReduceRmsNorm));
  module.def("all_reduce_rms_norm_fp8", plainly(cclAllReduceRmsNormFp8));
  module.def("moe_dispatch", plainly(cclMoeDispatch));
  module.def("moe_combine", plainly(cclMoeCombine));
  module.def("group_start", plainly(ncclGroupStart));
  module.def("group_end", plainly(ncclGroupEnd));
}
