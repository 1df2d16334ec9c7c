// The one kernel behind every host collective.
#pragma once

#include <ccl_device/any_ptr.hpp>
#include <ccl_device/dda/collectives.hpp>

#include "collectives/kernels.h"

namespace ccl::library {

/// Any of the built-in ops, so that a type needs one kernel for all. Integers of either sign come as unsigned.
struct any_op {
  ncclRedOp_t code;
  bool is_signed;

  template <class T>
  CCL_DEVICE T operator()(T a, T b) const {
    if (code == ncclProd) return prod{}(a, b);
    if (code != ncclMax && code != ncclMin) return sum{}(a, b);
    if constexpr (std::is_integral_v<T>) {
      const auto sign = static_cast<T>(T{is_signed} << (8 * sizeof(T) - 1));
      return ((a ^ sign) < (b ^ sign)) == (code == ncclMax) ? b : a;
    } else {
      return code == ncclMax ? max{}(a, b) : min{}(a, b);
    }
  }

  template <class T>
  CCL_DEVICE T finish(T total, int count) const {
    if (code != ncclAvg) return total;
    if constexpr (std::is_integral_v<T>) {
      const bool is_negative = is_signed && static_cast<std::make_signed_t<T>>(total) < 0;
      const T magnitude = avg{}.finish(is_negative ? static_cast<T>(0 - total) : total, count);
      return is_negative ? static_cast<T>(0 - magnitude) : magnitude;
    } else {
      return avg{}.finish(total, count);
    }
  }
};

template <class T>
struct times_scalar {
  const T* values;
  T scalar;

  CCL_DEVICE T operator()(size_t index) const { return prod{}(values[index], scalar); }
};

template <class T>
CCL_DEVICE dda::array<T> typed(const ccl_array& array) {
  return {static_cast<T*>(array.address), array.window, array.offset};
}

template <class T>
CCL_DEVICE any_ptr<T> anywhere(const ccl_array& array) {
  return {static_cast<T*>(array.address), {array.window, array.offset}};
}

CCL_DEVICE dda::algorithm algorithm_of(ccl_algorithm chosen) {
  using dda::algorithm;
  return chosen == CCL_ONE_SHOT   ? algorithm::one_shot
         : chosen == CCL_TWO_SHOT ? algorithm::two_shot
                                  : algorithm::direct;
}

/// The block's, for a kernel that may have started early.
template <bool Gin>
CCL_DEVICE dda::basic_session<Gin, false> session_for(const ncclDevComm& comm, const cclWorkspaceHandle& workspace,
                                                      dda::algorithm chosen, bool admits_next) {
  dda::basic_session<Gin, false> session{comm, workspace, blockIdx.x, chosen};
  session.inputs_predate_launch = true;
  session.overlaps_previous_kernel = true;
  session.admits_next_kernel = admits_next;
  return session;
}

/// With `Algorithm` automatic, it runs the one that the host has chosen.
template <class T, class Op, dda::algorithm Algorithm, bool Gin>
__global__ void __launch_bounds__(CCL_MOST_THREADS, 1)
    collective(const ncclDevComm comm, const cclWorkspaceHandle workspace, const ccl_work work) {
  using dda::algorithm;
  if (work.share == 0) return;
  if (workspace.usesGin != Gin) __builtin_unreachable();

  const algorithm chosen = Algorithm != algorithm::automatic ? Algorithm : algorithm_of(work.algorithm);
  auto session = session_for<Gin>(comm, workspace, chosen, work.admits_next);
  session.label = {work.count & SIZE_MAX / 2, work.type, work.op};

  const size_t begin = blockIdx.x * work.share;
  const size_t end = begin + work.share < work.count ? begin + work.share : work.count;
  const dda::shape call = {work.kind, {begin, end}, work.count, work.root};
  if constexpr (std::is_same_v<Op, any_op>) {
    dda::source<T, times_scalar<T>> src = {
        typed<const T>(work.send), {static_cast<const T*>(work.send.address), detail::from_word<T>(work.scalar)}};
    if (work.op == ncclNumOps) src.stored = {};
    if (work.scalar_address != nullptr) {
      arch::await_previous_kernel();
      src.compute.scalar = *static_cast<const T*>(work.scalar_address);
    }
    const bool is_signed = work.type == ncclInt8 || work.type == ncclInt32 || work.type == ncclInt64;
    dda::collect(ncclCoopCta{}, session, call, src, typed<T>(work.recv), any_op{work.op, is_signed});
  } else {
    dda::collect(ncclCoopCta{}, session, call, typed<const T>(work.send), typed<T>(work.recv), Op{});
  }
}

template <class T, class Op, dda::algorithm Algorithm, bool Gin = false>
const void* kernel_for() {
  return reinterpret_cast<const void*>(collective<T, Op, Algorithm, Gin>);
}

template <class T>
const void* any_op_kernel(bool through_gin) {
  return through_gin ? kernel_for<T, any_op, dda::algorithm::automatic, true>()
                     : kernel_for<T, any_op, dda::algorithm::automatic>();
}

}  // namespace ccl::library
