// NCCL's reduce and copy family, as thin wrappers of dda::reduce and dda::copy, whose contract they share
// (dda/reduce.hpp): every thread of the coop calls, nothing is synchronized, any count and element alignment work, and
// sums go in rank order, in fp32 for the narrow floats, with one rounding.
//
// Sources precede destinations. A lambda maps an index below its count to a `T*`. Window offsets count bytes, and
// `displ` counts elements. `UNROLL` is accepted and has no effect: the number of sources decides the unrolling.
#pragma once

#include <ccl_device/reduce_copy_lsa.hpp>
#include <ccl_device/reduce_copy_multimem.hpp>
