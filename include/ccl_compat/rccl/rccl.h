/* ccl's host API, under RCCL's file name. */
#pragma once

#include "../nccl.h"
