// The emulated device's operators: the CPU's own kernels, launched on a stream, with CUDA's rules for mixing devices.
#pragma once

#include <ATen/EmptyTensor.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/PythonDispatcherTLS.h>
#include <torch/library.h>

#include "memory.h"
#include "observer.h"

namespace emulated {

using journal::each_tensor;
using torch::jit::Stack;

inline bool is_ours(const at::Tensor& tensor) { return tensor.device().type() == kDevice; }

template <typename Change>
c10::IValue mapped(const c10::IValue& value, const Change& change) {
    if (value.isTensor() && value.toTensor().defined()) return change(value.toTensor());
    if (value.isDevice()) return c10::Device(c10::kCPU);
    if (!value.isList()) return value;
    c10::impl::GenericList list(value.toList().elementType());
    for (const c10::IValue& item : value.toListRef()) list.push_back(mapped(item, change));
    return list;
}

inline at::Tensor laid_over(c10::Storage storage, c10::DispatchKey key, const at::Tensor& like) {
    at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), c10::DispatchKeySet(key), like.dtype());
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(like.sizes(), like.strides(), like.storage_offset());
    tensor._set_conj(like.is_conj());
    tensor._set_neg(like.is_neg());
    return tensor;
}

// The device's tensors as the CPU's kernels can take them. Like a pointer in a GPU's kernel, none keeps its memory alive.
struct OnHost {
    // In place of their memory, zeros: enough to learn the shapes of results that cannot be computed yet.
    bool blank = false;
    std::map<c10::StorageImpl*, c10::Storage> storages;
    std::map<c10::TensorImpl*, at::Tensor> aliases, originals;

    at::Tensor operator()(const at::Tensor& tensor) {
        if (!is_ours(tensor)) return tensor;
        at::Tensor& alias = aliases[tensor.unsafeGetTensorImpl()];
        if (alias.defined()) return alias;
        size_t size = tensor.storage().nbytes();
        auto needed = at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize(), tensor.storage_offset());
        TORCH_CHECK(!tensor.numel() || needed <= size, "an illegal memory access: the tensor's storage has been freed");
        c10::Storage& storage = storages[tensor.storage().unsafeGetStorageImpl()];
        if (!storage) {
            auto* allocator = c10::GetCPUAllocator();
            auto data = blank ? allocator->allocate(size) : c10::DataPtr(const_cast<void*>(tensor.storage().data()), c10::kCPU);
            if (blank && size) std::memset(data.get(), 0, size);
            storage = c10::Storage(c10::Storage::use_byte_size_t(), size, std::move(data), allocator, true);
        }
        alias = laid_over(storage, c10::DispatchKey::CPU, tensor);
        originals[alias.unsafeGetTensorImpl()] = tensor;
        return alias;
    }

    Stack all(const Stack& values) {
        Stack found;
        for (const c10::IValue& value : values) found.push_back(mapped(value, [&](const at::Tensor& one) { return (*this)(one); }));
        return found;
    }

    // A kernel may have resized its `out`.
    void resize_originals() {
        for (auto& [storage, alias] : storages)
            if (alias.nbytes() > storage->nbytes()) {
                resize(*storage, alias.nbytes());
                if (!blank) std::memcpy(storage->mutable_data(), alias.data(), alias.nbytes());
            }
        for (auto& [original, alias] : aliases)
            if (original->sizes() != alias.sizes() || original->strides() != alias.strides())
                original->set_sizes_and_strides(alias.sizes(), alias.strides(), alias.storage_offset());
    }
};

// Nothing that watches or wraps operators may see the CPU's side of the emulation.
struct Unseen {
    at::DisableRecordFunctionGuard unobserved;
    c10::impl::DisablePythonDispatcher native;
    c10::impl::ExcludeDispatchKeyGuard plain{
        c10::autocast_dispatch_keyset | c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::python_ks};
};

inline Stack on_cpu(const c10::OperatorHandle& op, Stack arguments) {
    Unseen unseen;
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &arguments);
    return arguments;
}

// Checks that the tensors go together, and says whether CUDA's kernel would make the host wait.
inline bool inspect(const c10::OperatorHandle& op, const Stack& arguments, std::optional<c10::Device>& device) {
    const std::string& name = op.operator_name().name;
    bool indexes = name == "aten::index" || name == "aten::_index_put_impl_";
    bool waits = op.hasTag(at::Tag::data_dependent_output) || (op.hasTag(at::Tag::dynamic_output_shape) && !indexes);
    std::optional<c10::Device> other;
    for (size_t index = 0; index < arguments.size(); index++)
        each_tensor(arguments[index], [&](const at::Tensor& tensor) {
            bool is_index = indexes && arguments[index].isList();
            waits |= is_index && (tensor.is_cpu() || tensor.scalar_type() == at::kBool);
            if (is_ours(tensor) && !device) device = tensor.device();
            bool is_scalar = tensor.dim() == 0 && !observer::is_written(op.schema().arguments()[index]);
            if (tensor.device() != device && !(tensor.is_cpu() && (is_scalar || is_index))) other = tensor.device();
        });
    TORCH_CHECK(!other, "Expected all tensors to be on the same device, but found at least two devices, ",
                device.value_or(kDevice), " and ", *other, "! (in ", name, ")");
    return waits;
}

inline void compute(const c10::OperatorHandle& op, Stack* stack) {
    Stack arguments = torch::jit::pop(*stack, op.schema().arguments().size());
    std::optional<c10::Device> device;
    bool waits = inspect(op, arguments, device);
    c10::OptionalDeviceGuard guard(device);
    if (waits) finish_stream(current_stream);
    // Random numbers must be drawn in the host's order.
    bool now = waits || is_idle(current_stream) || op.hasTag(at::Tag::nondeterministic_seeded);
    if (now && !is_idle(current_stream)) run_until(mark(current_stream));

    OnHost host{!now};
    Stack results = on_cpu(op, host.all(arguments));
    host.resize_originals();
    std::vector<void*> made;
    for (const c10::IValue& result : results)
        stack->push_back(mapped(result, [&](const at::Tensor& tensor) {
            made.push_back(nullptr);
            if (auto own = host.originals.find(tensor.unsafeGetTensorImpl()); own != host.originals.end()) return own->second;
            c10::Storage storage(c10::Storage::use_byte_size_t(), tensor.storage().nbytes(), &Allocator::one(), true);
            made.back() = storage.mutable_data();
            if (now && made.back()) std::memcpy(made.back(), tensor.storage().data(), storage.nbytes());
            return laid_over(storage, c10::DispatchKey::PrivateUse1, tensor);
        }));
    if (now) return launch(current_stream, [] {});

    for (c10::IValue& value : arguments)  // a scalar is passed by value
        value = mapped(value, [](const at::Tensor& one) {
            return one.is_cpu() && !one.unsafeGetTensorImpl()->is_wrapped_number() ? (Unseen(), one.clone()) : one;
        });
    launch(current_stream, [op, made, later = OnHost().all(arguments)] {
        auto to = made.begin();
        for (const c10::IValue& result : on_cpu(op, later))
            each_tensor(result, [&](const at::Tensor& tensor) {
                if (void* own = *to++) std::memcpy(own, tensor.storage().data(), tensor.storage().nbytes());
            });
    });
}

inline at::Tensor& copy(at::Tensor& to, const at::Tensor& from, bool non_blocking) {
    if (to.is_meta()) return to;
    TORCH_CHECK_NOT_IMPLEMENTED(!from.is_meta(), "Cannot copy out of meta tensor; no data!");
    Unseen unseen;
    at::Tensor target = OnHost()(to), source = OnHost()(from);
    if (!is_idle(current_stream)) at::empty_like(target).copy_(source);  // so that wrong shapes raise here
    bool crosses = to.is_cpu() || from.is_cpu();
    bool is_later = !crosses || observer::copies_later(to, from, non_blocking);
    if (!is_later && from.is_cpu()) source = source.clone();
    launch(current_stream, [target, source] { Unseen(), target.copy_(source); });
    if (crosses && to.numel() && (!non_blocking || (to.is_cpu() && !is_later))) finish_stream(current_stream);
    return to;
}

inline at::Tensor empty(c10::IntArrayRef size, std::optional<at::ScalarType> dtype, std::optional<c10::Layout>,
                        std::optional<c10::Device> device, std::optional<bool> pinned, std::optional<c10::MemoryFormat> format) {
    TORCH_CHECK(!pinned.value_or(false), "Only dense CPU tensors can be pinned");
    c10::OptionalDeviceGuard guard(device);
    c10::DispatchKeySet keys(c10::DispatchKey::PrivateUse1);
    return at::detail::empty_generic(size, &Allocator::one(), keys, c10::dtype_or_default(dtype), format);
}

inline at::Tensor empty_strided(c10::IntArrayRef size, c10::IntArrayRef stride, std::optional<at::ScalarType> dtype,
                                std::optional<c10::Layout>, std::optional<c10::Device> device, std::optional<bool>) {
    c10::OptionalDeviceGuard guard(device);
    c10::DispatchKeySet keys(c10::DispatchKey::PrivateUse1);
    return at::detail::empty_strided_generic(size, stride, &Allocator::one(), keys, c10::dtype_or_default(dtype));
}

inline at::Tensor& set_empty(at::Tensor& tensor) { return tensor.set_(tensor.new_empty({0})); }

// As with CUDA, a parameter stays the same object when its data moves between the host and the device.
inline bool can_swap_data(const at::Tensor& one, const at::Tensor& other) {
    auto is_plain = [](const at::Tensor& tensor) { return tensor.layout() == at::kStrided && (tensor.is_cpu() || is_ours(tensor)); };
    return (is_plain(one) && is_plain(other)) || one.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(other.key_set());
}

inline void record_stream(at::Tensor& tensor, c10::Stream stream) {
    Allocator::one().recordStream(tensor.storage().data_ptr(), stream);
}

// For kernels that do not mind where a tensor lies: views, and the structure of a sparse tensor.
template <c10::DispatchKey key>
void unchanged(const c10::OperatorHandle& op, Stack* stack) {
    op.callBoxedForDispatchKey(key, *stack);
}

inline void register_kernels() {
    auto& aten = *new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::PrivateUse1, __FILE__, __LINE__);
    auto& sparse = *new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::SparsePrivateUse1, __FILE__, __LINE__);
    aten.impl("empty.memory_format", empty).impl("empty_strided", empty_strided).impl("set_", set_empty);
    aten.impl("copy_", copy).impl("record_stream", record_stream).impl("_has_compatible_shallow_copy_type", can_swap_data);
    for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
        auto op = c10::Dispatcher::singleton().findSchema(name);
        if (!op || name.getNamespace() != "aten") continue;
        const char* whole = (new std::string(c10::toString(name)))->c_str();
        if (op->hasKernelForDispatchKey(c10::DispatchKey::SparseCPU))
            sparse.impl(whole, torch::CppFunction::makeFromBoxedFunction<unchanged<c10::DispatchKey::SparseCPU>>());
        if (!observer::has_kernel(*op) || op->hasKernelForDispatchKey(c10::DispatchKey::PrivateUse1)) continue;
        // Without it, attention takes its plain path, which every device has.
        if (name.name == "aten::_fused_sdp_choice") continue;
        if (observer::touches_nothing(op->schema()))
            aten.impl(whole, torch::CppFunction::makeFromBoxedFunction<unchanged<c10::DispatchKey::CPU>>());
        else
            aten.impl(whole, torch::CppFunction::makeFromBoxedFunction<compute>());
    }
}

}  // namespace emulated
