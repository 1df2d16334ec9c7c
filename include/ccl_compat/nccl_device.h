/* ccl's device API, under NCCL's file name. A compiler that cannot build kernels sees only its host side. */
#pragma once

#include <ccl_host/dev_comm.h>
#include <ccl_host/exchange.h>
#include <ccl_host/grid_barrier.h>
#include <ccl_host/pair.h>
#include <ccl_host/workspace.h>

#include "nccl.h"

#ifdef __cplusplus
#include <ccl_device/any_ptr.hpp>
#include <ccl_device/config.hpp>
#include <ccl_device/sym_ptr.hpp>
#include <ccl_device/team.hpp>

#if CCL_CAN_BUILD_KERNELS
#include <ccl_device/barrier.hpp>
#include <ccl_device/coop.hpp>
#include <ccl_device/coop_bcast.hpp>
#include <ccl_device/dda/collectives.hpp>
#include <ccl_device/dda/copy.hpp>
#include <ccl_device/dda/crew.hpp>
#include <ccl_device/dda/reduce.hpp>
#include <ccl_device/dda/rows.hpp>
#include <ccl_device/exchange.hpp>
#include <ccl_device/floats.hpp>
#include <ccl_device/gin.hpp>
#include <ccl_device/gin_barrier.hpp>
#include <ccl_device/grid_barrier.hpp>
#include <ccl_device/hint.hpp>
#include <ccl_device/ipc_table.hpp>
#include <ccl_device/ll_a2a.hpp>
#include <ccl_device/lsa_barrier.hpp>
#include <ccl_device/pair.hpp>
#include <ccl_device/reduce_copy.hpp>
#include <ccl_device/resource.hpp>
#include <ccl_device/signal_session.hpp>
#include <ccl_device/stop.hpp>
#include <ccl_device/tile_reduce.hpp>
#include <ccl_device/window.hpp>
#endif
#endif
