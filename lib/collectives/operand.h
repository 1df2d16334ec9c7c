/* Judges the buffers of a data call, for an acquired communicator. */
#pragma once

#include "collectives/kernels.h"
#include "comm/comm.h"

struct ccl_operand {
  const char* name;
  const void* address;
  /* With 0, nothing is asked of the address. */
  size_t count;
  ncclDataType_t type;
  /* In bytes, if its type's is not enough. */
  size_t alignment;
  bool is_written;
  /* Two that both have this may be the same array, unless both are written. */
  bool may_be_in_place;
};

/* Each must be aligned and within memory that the device reaches, and one that is written must overlap no other. */
ncclResult_t ccl_check_operands(ncclComm_t comm, const struct ccl_operand* operands, size_t count);

/* The same for one that is read, and is not known to lie in a window. */
ncclResult_t ccl_check_memory(ncclComm_t comm, const char* name, const void* address, size_t count,
                              ncclDataType_t type);

/* Fills in the window and the offset of an array of `bytes`, if it lies in one. */
void ccl_find_window(ncclComm_t comm, struct ccl_array* array, size_t bytes);

/* The same, and then ccl_check_memory if it `is_used`. */
ncclResult_t ccl_check_array(ncclComm_t comm, const char* name, struct ccl_array* array, size_t count,
                             ncclDataType_t type, bool is_used);
