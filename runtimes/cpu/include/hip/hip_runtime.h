/* HIP on CPUs: the host API and, in C++, the kernel language. */
#pragma once

#include "hip_runtime_api.h"

#ifdef __cplusplus
#include "cpu/atomics.hpp"
#include "cpu/kernel.hpp"
#include "cpu/launch.hpp"
#include "cpu/math.hpp"
#include "cpu/vector_types.hpp"
#include "cpu/wave.hpp"
#endif
