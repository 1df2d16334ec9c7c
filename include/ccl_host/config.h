/* Versions, and the macros that let ccl share a process with the real NCCL or RCCL. */
#pragma once

#if defined(NCCL_H_) || defined(NCCL_VERSION_CODE)
#error "NCCL's or RCCL's header came first. A source file holds ccl's headers or theirs, never both: split the file."
#endif

#define CCL_MAJOR 0
#define CCL_MINOR 1
#define CCL_PATCH 0

/** Rises whenever a struct that both the headers and the library read changes its shape. */
#define CCL_LAYOUT_VERSION 8

/* The release of NCCL whose source interface ccl follows. */
#define NCCL_MAJOR 2
#define NCCL_MINOR 30
#define NCCL_PATCH 7
#define NCCL_SUFFIX ""
#define NCCL_VERSION_CODE 23007
#define NCCL_VERSION(X, Y, Z) ((X) * (((X) <= 2 && (Y) <= 8) ? 1000 : 10000) + (Y)*100 + (Z))

#define CCL_EXPORT __attribute__((visibility("default")))

/** Follows the declaration of `ncclName`, and makes it link as `cclName`. */
#define CCL_LINK_AS(name) __asm__("ccl" #name)

#ifdef __cplusplus
/** Marks a public type, so that no function that takes it has the mangled name of one built with NCCL's headers. */
#define CCL_ABI __attribute__((abi_tag("ccl")))
#define CCL_BEGIN_C extern "C" {
#define CCL_END_C }
#else
#define CCL_ABI
#define CCL_BEGIN_C
#define CCL_END_C
#endif
