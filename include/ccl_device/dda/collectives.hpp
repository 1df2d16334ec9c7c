// Whole collectives inside a kernel, synchronization included.
//
// Callers:  the whole coop, and on every other member the coop with the same workspace index, of the same size. They
//           make the same calls in the same order, and must be able to run at the same time. Blocks usually each take
//           an index and a share() of the elements.
// Arrays:   `src` is a pointer to global memory, an ncclSymPtr, or a callable `(size_t i) -> T` that runs once for each
//           element that is sent. `dst` is a pointer to global memory or an ncclSymPtr. Large calls copy least when
//           all members name the same windows and offsets. Elements have 1, 2, 4 or 8 bytes, and the two types may
//           differ. Any count and alignment will do. The arrays are disjoint, or in place as in ccl_host/collectives.h.
//           Members compare only the length of `elements`: one whose range starts elsewhere has shifted its arrays.
// Epilogue: `(size_t i, wide value) -> what to store`, where i indexes `dst`. It must not synchronize.
// Bits:     as for dda::reduce, over the members in order. The algorithm changes none.
// Ordering: a call synchronizes the coop before and after. It reads what the coop wrote before, and afterwards the coop
//           can read all of its output, and no peer touches either array. It orders nothing else between ranks.
// Failure:  every thread gets the same result. It is ncclRemoteError, with the output undefined, once the communicator
//           is stopped. Calls that differ between members stop it, and so does a wait of CCL_TIMEOUT_MS. With
//           `session.within(budget)` the result may also be ncclTimeout: see session.hpp. A root outside the team, or
//           a reversed range, gives ncclInvalidArgument, and the call does nothing; under CCL_CHECKED it traps.
#pragma once

#include <ccl_device/dda/dispatch.hpp>

namespace ccl::dda {

/// dst[i] = epilogue(i, op over all members of src[i]), on every member, for each i in `elements`.
///
/// The epilogue of an element runs on one member or on all, so it must give the same on each.
template <class Coop, class Session, class Src, class Dst, class Op = sum, class Epilogue = unchanged>
CCL_DEVICE ncclResult_t all_reduce(Coop coop, const Session& on, Src src, Dst dst, range elements, Op op = {},
                                   Epilogue epilogue = {}) {
  return collect(coop, on, {cclAllReduceKind, elements}, src, dst, op, epilogue);
}

/// The same with a result on member `root` alone. Elsewhere `dst` is ignored.
template <class Coop, class Session, class Src, class Dst, class Op = sum, class Epilogue = unchanged>
CCL_DEVICE ncclResult_t reduce_to(Coop coop, const Session& on, Src src, Dst dst, range elements, int root, Op op = {},
                                  Epilogue epilogue = {}) {
  return collect(coop, on, {cclReduceKind, elements, 0, root}, src, dst, op, epilogue);
}

// In the rest, the epilogue runs once an element, on the member that stores it.

/// dst[i] = epilogue(i, op over all members of src[r * stride + i]), on member r.
template <class Coop, class Session, class Src, class Dst, class Op = sum, class Epilogue = unchanged>
CCL_DEVICE ncclResult_t reduce_scatter(Coop coop, const Session& on, Src src, Dst dst, range elements, size_t stride,
                                       Op op = {}, Epilogue epilogue = {}) {
  return collect(coop, on, {cclReduceScatterKind, elements, stride}, src, dst, op, epilogue);
}

/// dst[i] = the root's src[i], on every member. Elsewhere `src` is not read.
template <class Coop, class Session, class Src, class Dst, class Epilogue = unchanged>
CCL_DEVICE ncclResult_t broadcast(Coop coop, const Session& on, Src src, Dst dst, range elements, int root,
                                  Epilogue epilogue = {}) {
  return collect(coop, on, {cclBroadcastKind, elements, 0, root}, src, dst, no_op{}, epilogue);
}

/// dst[s * stride + i] = member s's src[i], on every member.
template <class Coop, class Session, class Src, class Dst, class Epilogue = unchanged>
CCL_DEVICE ncclResult_t all_gather(Coop coop, const Session& on, Src src, Dst dst, range elements, size_t stride,
                                   Epilogue epilogue = {}) {
  return collect(coop, on, {cclAllGatherKind, elements, stride}, src, dst, no_op{}, epilogue);
}

/// The same on member `root` alone. Elsewhere `dst` is ignored.
template <class Coop, class Session, class Src, class Dst, class Epilogue = unchanged>
CCL_DEVICE ncclResult_t gather(Coop coop, const Session& on, Src src, Dst dst, range elements, size_t stride, int root,
                               Epilogue epilogue = {}) {
  return collect(coop, on, {cclGatherKind, elements, stride, root}, src, dst, no_op{}, epilogue);
}

/// dst[i] = the root's src[r * stride + i], on member r. Elsewhere `src` is not read.
template <class Coop, class Session, class Src, class Dst, class Epilogue = unchanged>
CCL_DEVICE ncclResult_t scatter(Coop coop, const Session& on, Src src, Dst dst, range elements, size_t stride, int root,
                                Epilogue epilogue = {}) {
  return collect(coop, on, {cclScatterKind, elements, stride, root}, src, dst, no_op{}, epilogue);
}

/// dst[s * stride + i] = member s's src[r * stride + i], on member r. It cannot be in place.
template <class Coop, class Session, class Src, class Dst, class Epilogue = unchanged>
CCL_DEVICE ncclResult_t all_to_all(Coop coop, const Session& on, Src src, Dst dst, range elements, size_t stride,
                                   Epilogue epilogue = {}) {
  return collect(coop, on, {cclAllToAllKind, elements, stride}, src, dst, no_op{}, epilogue);
}

/// Replaces `*value`, which each thread has for itself, with the reduction of the members' first threads' values. A
/// failure leaves it undefined, but for a timeout, which leaves it alone.
template <class Coop, class Session, class T, class Op = sum>
CCL_DEVICE ncclResult_t all_reduce(Coop coop, const Session& on, T* value, Op op = {}) {
  return detail::reduce_value(coop, on, value, op);
}

/// The same by value, for a session with no budget.
template <class Coop, class Session, class T, class Op = sum>
CCL_DEVICE T all_reduce(Coop coop, const Session& on, T value, Op op = {}) {
  static_assert(!Session::kTimed, "with a budget, pass the value's address, and check the result");
  detail::reduce_value(coop, on, &value, op);
  return value;
}

}  // namespace ccl::dda
