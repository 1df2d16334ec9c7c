/* ccl's host API, under NCCL's file name. */
#pragma once

#include <ccl_host/collectives.h>
#include <ccl_host/comm.h>
#include <ccl_host/dda.h>
#include <ccl_host/error.h>
#include <ccl_host/window.h>
#include <hip/hip_runtime.h>

#ifdef __cplusplus
#include <ccl_device/arch/vendor_types.hpp>
#endif
