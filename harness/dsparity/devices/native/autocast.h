// Autocast on the emulated device, by torch's own lists for CUDA.
#pragma once

#include <ATen/autocast_mode.h>

#include "kernels.h"

namespace emulated {

enum class Cast { lower, fp32, widest };

template <Cast cast>
void autocast(const c10::OperatorHandle& op, Stack* stack) {
    c10::impl::ExcludeDispatchKeyGuard below(c10::DispatchKey::AutocastPrivateUse1);
    Stack arguments = torch::jit::pop(*stack, op.schema().arguments().size());
    at::ScalarType dtype = cast == Cast::fp32 ? at::kFloat : at::autocast::get_autocast_dtype(kDevice);
    for (const c10::IValue& value : arguments)
        each_tensor(value, [&](const at::Tensor& one) {
            if (cast == Cast::widest && is_ours(one) && one.scalar_type() == at::kFloat) dtype = at::kFloat;
        });
    for (const c10::IValue& value : arguments)
        stack->push_back(mapped(value, [&](const at::Tensor& one) { return at::autocast::cached_cast(dtype, one, kDevice); }));
    op.callBoxed(stack);
}

template <Cast cast>
void cast_before(torch::Library& library, std::string name) {
    if (size_t comma = name.find(", "); comma != std::string::npos) name.replace(comma, 2, ".");
    library.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunction<autocast<cast>>());
}

inline void register_autocast() {
    constexpr auto key = c10::DispatchKey::AutocastPrivateUse1;
    (new torch::Library(torch::Library::IMPL, "_", key, __FILE__, __LINE__))->fallback(torch::CppFunction::makeFallthrough());
    auto& aten = *new torch::Library(torch::Library::IMPL, "aten", key, __FILE__, __LINE__);
#define LOWER(...) cast_before<Cast::lower>(aten, #__VA_ARGS__);
#define FP32(...) cast_before<Cast::fp32>(aten, #__VA_ARGS__);
#define WIDEST(...) cast_before<Cast::widest>(aten, #__VA_ARGS__);
    AT_FORALL_LOWER_PRECISION_FP(LOWER)
    AT_FORALL_FP32(FP32)
    AT_FORALL_FP32_SET_OPT_DTYPE(FP32)
    AT_FORALL_PROMOTE(WIDEST)
}

}  // namespace emulated
