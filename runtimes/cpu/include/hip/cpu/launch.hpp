// Kernel launches: hipLaunchKernelGGL, hipLaunchKernel, and what the source rewriter turns <<<>>> into.
#pragma once

#include <type_traits>
#include <utility>

#include "abi.hpp"

namespace ccl::cpu {

/// Copies the arguments, for a call that each GPU thread makes later.
template <class Kernel, class... Arguments>
cclCpuClosure make_closure(Kernel kernel, const Arguments&... arguments) {
  auto call = [kernel, arguments...] { kernel(arguments...); };
  using Call = decltype(call);
  return {new Call(std::move(call)), [](const void* data) { (*static_cast<const Call*>(data))(); },
          [](void* data) { delete static_cast<Call*>(data); }};
}

template <class... Parameters, size_t... kIndex>
cclCpuClosure unpack(void (*kernel)(Parameters...), [[maybe_unused]] void** arguments, std::index_sequence<kIndex...>) {
  if (sizeof...(Parameters) != 0 && arguments == nullptr) return {};
  return make_closure(kernel, *static_cast<const Parameters*>(arguments[kIndex])...);
}

/// Returns `kernel`, after telling hipLaunchKernel its parameters. The rewriter puts this inside casts to void*.
template <class... Parameters>
auto registered(void (*kernel)(Parameters...)) {
  if constexpr ((std::is_trivially_copyable_v<Parameters> && ...)) {
    cclCpuRegisterKernel(reinterpret_cast<const void*>(kernel), [](const void* address, void** arguments) {
      return unpack(reinterpret_cast<void (*)(Parameters...)>(const_cast<void*>(address)), arguments,
                    std::index_sequence_for<Parameters...>());
    });
  }
  return kernel;
}

/// The rewriter goes by names, so it may wrap something that is no kernel.
template <class T>
T registered(T other) {
  return other;
}

struct LaunchShape {
  dim3 grid;
  dim3 block;
  size_t shared_bytes;
  hipStream_t stream;

  void launch(cclCpuClosure closure) const { cclCpuLaunch(closure, grid, block, shared_bytes, stream); }
};

/// A launch of one known function. Arguments convert to its parameters at the launch, as on a GPU.
template <class ByName, class... Parameters>
struct TypedLaunch {
  void (*kernel)(Parameters...);
  ByName by_name;
  LaunchShape shape;

  void operator()(Parameters... arguments) const { shape.launch(make_closure(kernel, arguments...)); }

  /// Only a call by name sees default arguments.
  template <class... Arguments, class = std::enable_if_t<sizeof...(Arguments) != sizeof...(Parameters)>>
  void operator()(Arguments... arguments) const {
    shape.launch(make_closure(by_name, arguments...));
  }
};

template <class ByName, class... Parameters>
TypedLaunch<ByName, Parameters...> typed_launch(void (*kernel)(Parameters...), ByName by_name, LaunchShape shape) {
  return {kernel, by_name, shape};
}

/// Compiles only when `function` is one function, not a template or an overload set. The tag delays that test.
template <class Tag, class Function>
Function* single_function(Tag, Function* function) {
  return function;
}

/// Returns a callable that launches with the arguments it is given. `address(0)` is the kernel, where its name has
/// just one meaning; `by_name` calls it, so that the arguments can pick an overload or deduce a template.
template <class Address, class ByName>
auto configure(Address address, ByName by_name, dim3 grid, dim3 block, size_t shared_bytes = 0,
               hipStream_t stream = nullptr) {
  const LaunchShape shape{grid, block, shared_bytes, stream};
  if constexpr (std::is_invocable_v<Address, int>) {
    return typed_launch(address(0), by_name, shape);
  } else {
    return [by_name, shape](auto... arguments) { shape.launch(make_closure(by_name, arguments...)); };
  }
}

}  // namespace ccl::cpu

#define HIP_KERNEL_NAME(...) __VA_ARGS__

#define hipLaunchKernelGGL(kernel, grid, block, shared_bytes, stream, ...)                            \
  ::ccl::cpu::configure(                                                                              \
      [&](auto ccl_tag) -> decltype(::ccl::cpu::single_function(ccl_tag, kernel)) { return kernel; }, \
      [&](const auto&... ccl_arguments) { kernel(ccl_arguments...); }, grid, block, shared_bytes, stream)(__VA_ARGS__)

/// Needs no rewriting, and afterwards the form that takes a `const void*` knows this kernel too.
template <class... Parameters>
hipError_t hipLaunchKernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, void** arguments,
                           size_t shared_bytes = 0, hipStream_t stream = nullptr) {
  return hipLaunchKernel(reinterpret_cast<const void*>(ccl::cpu::registered(kernel)), grid, block, arguments,
                         shared_bytes, stream);
}
