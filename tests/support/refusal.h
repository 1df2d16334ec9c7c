/* A check for requirements that must be refused. */
#pragma once

#include <string.h>

#include "host/threads.h"
#include "support/shim.h"

/* Rank 1 asks for `odd`, and the others for `usual`. No output changes, nor the bytes after it. */
static inline void expect_refusal(const struct rank* self, const ncclDevCommRequirements_t* usual,
                                  const ncclDevCommRequirements_t* odd, ncclResult_t result, const char* words) {
  ncclDevComm_t outputs[2];
  unsigned char pattern[sizeof outputs];
  memcpy(outputs, memset(pattern, 0x5c, sizeof pattern), sizeof outputs);
  EXPECT_ERROR(ncclDevCommCreate(self->comm, self->rank == 1 ? odd : usual, outputs), result, words);
  EXPECT(memcmp((const unsigned char*)outputs, pattern, sizeof outputs) == 0);
}

/* The same, where rank 1 changes one field of `usual`. The caller has that name and `self` in scope. */
#define EXPECT_REFUSAL(field, value, result, words)    \
  do {                                                 \
    ncclDevCommRequirements_t odd = usual;             \
    odd.field = (value);                               \
    expect_refusal(self, &usual, &odd, result, words); \
  } while (0)
