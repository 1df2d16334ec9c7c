/*
 * Ready kernels for inference, made of the device functions in ccl_device/fused/.
 *
 * But for cclMoeCreate and cclMoeDestroy, these are data calls like those of ccl_host/collectives.h: they enqueue a
 * kernel and return, keep the communicator's order, and work in groups and graphs. Buffers are device memory, windows
 * or not. A bad argument is refused with its name, and the communicator stays usable.
 */
#pragma once

#include <ccl_host/moe.h>
#include <hip/hip_runtime_api.h>

CCL_BEGIN_C

/**
 * For `tokens` rows of `hidden` elements, from 1 to 32,768, of ncclFloat16, ncclBfloat16 or ncclFloat32:
 *
 *   x = (sum of input over ranks) + residualIn, in fp32      residualOut = x
 *   output = x * (1 / sqrt(mean of x * x over the row + eps)) * weight
 *
 * `residualIn`, `weight` and `eps` have the same values on all ranks. `output` may be `input`, and `residualOut` may be
 * `residualIn`. A row's bits depend on that row alone. Large calls are quickest if `input`, `output` and `residualOut`
 * are each at the same place of a window on all ranks.
 */
CCL_EXPORT ncclResult_t cclAllReduceRmsNorm(const void* input, const void* residualIn, const void* weight,
                                            void* residualOut, void* output, size_t tokens, size_t hidden, float eps,
                                            ncclDataType_t type, ncclComm_t comm, hipStream_t stream);

typedef enum {
  /** `scales[0]` is read, and is the same on all ranks. */
  cclScalePerTensor,
  /** `scales[row]` is written: the row's largest magnitude over 448. */
  cclScalePerRow
} cclScaling_t;

/** The same with an `output` of fp8 e4m3, which is divided by a scale, saturates, and overlaps no other buffer. */
CCL_EXPORT ncclResult_t cclAllReduceRmsNormFp8(const void* input, const void* residualIn, const void* weight,
                                               void* residualOut, void* output, float* scales, cclScaling_t scaling,
                                               size_t tokens, size_t hidden, float eps, ncclDataType_t type,
                                               ncclComm_t comm, hipStream_t stream);

/**
 * A mixture-of-experts layer over all ranks. Layers of one shape may take turns on it. ccl_device/fused/moe.hpp has the
 * contract, and a kernel of your own may use `devComm` and `handle` with that. It may be copied, but a call
 * reads the one that it was given until it returns or, in a group, until ncclGroupEnd.
 */
typedef struct CCL_ABI cclMoe {
  ncclComm_t comm;
  ncclDevComm_t devComm;
  cclMoeHandle_t handle;
} cclMoe_t;

/** Collective, like ncclDevCommCreate. A config that differs between ranks is refused, with the field's name. */
CCL_EXPORT ncclResult_t cclMoeCreate(ncclComm_t comm, const cclMoeConfig_t* config, cclMoe_t* moe);

/** Local. It waits for the communicator's calls that were issued outside graphs. A communicator takes its layers along.
 */
CCL_EXPORT ncclResult_t cclMoeDestroy(const cclMoe_t* moe);

/**
 * Sends `count` `tokens`, [count][hidden], to the experts that `expertIds`, [count][topK], names; -1 masks a slot.
 * Receives this rank's experts' `rows`, [localExperts][capacity][hidden], their `counts`, [localExperts], and with fp8
 * their `scales`, [localExperts][capacity][groups in a row]. `tokens` and `rows` are aligned to 16 bytes.
 *
 * An id that is out of range, or an expert with more tokens than its capacity, stops the communicator with an error
 * that names it. The counts are then 0 where the call failed.
 */
CCL_EXPORT ncclResult_t cclMoeDispatch(const cclMoe_t* moe, const void* tokens, const int32_t* expertIds, int count,
                                       void* rows, float* scales, int32_t* counts, cclMoeHalves_t halves,
                                       hipStream_t stream);

/**
 * Sends back the experts' `outputs`, [localExperts][capacity][hidden], for the rows of the latest dispatch. Receives in
 * `result`, [count][hidden], each of that dispatch's tokens' sum of its rows times its `weights`, [count][topK], in the
 * order of its slots. `outputs` and `result` are aligned to 16 bytes. A call with both halves is quickest if `outputs`
 * lies in a window, where the other ranks then read it until the call is over.
 */
CCL_EXPORT ncclResult_t cclMoeCombine(const cclMoe_t* moe, const void* outputs, const float* weights, int count,
                                      void* result, cclMoeHalves_t halves, hipStream_t stream);

CCL_END_C
