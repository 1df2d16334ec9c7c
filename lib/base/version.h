/* Checks of the structs that users initialize with a macro. */
#pragma once

#include <ccl_host/types.h>

/*
 * Requires that `object` opens with this release's size, magic and version, and fails with `refusal` otherwise.
 * It reads nothing beyond those three fields.
 */
ncclResult_t ccl_check_version(const void* object, size_t size, const char* type, const char* initializer,
                               ncclResult_t refusal);
