/*
 * Catch2 for tests written in C. A failed check is noted, from any thread, and the case goes on; NEED also returns
 * from the function that it is in.
 */
#pragma once

#include <ccl_host/error.h>

CCL_BEGIN_C

void shim_register(void (*body)(void), const char* name, const char* file, int line);
bool shim_check(bool passed, const char* file, int line, const char* format, ...) __attribute__((format(printf, 4, 5)));
bool shim_equal(long long actual, long long expected, const char* text, const char* file, int line);
bool shim_result(int actual, int expected, const char* words, const char* text, const char* file, int line);
void shim_skip(const char* reason);

CCL_END_C

#define SHIM_JOIN(a, b) a##b
#define SHIM_TEST(name, id)                                            \
  static void SHIM_JOIN(test_, id)(void);                              \
  __attribute__((constructor)) static void SHIM_JOIN(add_, id)(void) { \
    shim_register(SHIM_JOIN(test_, id), name, __FILE__, __LINE__);     \
  }                                                                    \
  static void SHIM_JOIN(test_, id)(void)

#define TEST(name) SHIM_TEST(name, __COUNTER__)

#define EXPECT(condition) shim_check((condition), __FILE__, __LINE__, "%s", #condition)
#define EXPECT_EQ(actual, expected) shim_equal((long long)(actual), (long long)(expected), #actual, __FILE__, __LINE__)
#define EXPECT_HIP(call) EXPECT_EQ(call, hipSuccess)
#define EXPECT_OK(call) shim_result((call), ncclSuccess, "", #call, __FILE__, __LINE__)

/* The call gives `result`, and ncclGetLastError then contains `words`. */
#define EXPECT_ERROR(call, result, words) shim_result((call), (result), (words), #call, __FILE__, __LINE__)

#define NEED(expectation)       \
  do {                          \
    if (!(expectation)) return; \
  } while (0)
