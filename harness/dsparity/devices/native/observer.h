// Notes which bytes each operator and collective reads and writes, on the emulated device and on CUDA alike.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include <map>
#include <set>
#include <string_view>

#include "journal.h"

namespace observer {

using journal::each_tensor;
using journal::Span;

inline c10::DeviceType device_type;
inline std::atomic<bool> is_paused = false;

// --- Where an access is made ---

// Says of a file whether its frames only pass a call on.
inline auto& is_passing = *new py::object;
// The scopes of native code that this thread is in, such as DeepCompile's operators.
inline thread_local std::vector<std::string> scopes;

// The file, line and function of the innermost frame that matters, the innermost native scope, and the operator.
inline PyObject* place(const std::string& operation) {
    static std::map<PyCodeObject*, bool> passing;
    static std::map<std::tuple<PyCodeObject*, int, std::string, std::string>, PyObject*> known;
    py::gil_scoped_acquire gil;
    PyCodeObject* code = nullptr;
    auto frame = py::reinterpret_borrow<py::object>((PyObject*)PyEval_GetFrame());
    for (; frame; frame = py::reinterpret_steal<py::object>((PyObject*)PyFrame_GetBack((PyFrameObject*)frame.ptr()))) {
        auto own = py::reinterpret_steal<py::object>((PyObject*)PyFrame_GetCode((PyFrameObject*)frame.ptr()));
        auto key = (PyCodeObject*)own.ptr();
        if (!passing.count(key)) passing[key] = is_passing(own.inc_ref().attr("co_filename")).cast<bool>();
        if (!passing[key]) {
            code = key;
            break;
        }
    }
    int line = code ? PyFrame_GetLineNumber((PyFrameObject*)frame.ptr()) : 0;
    std::string scope = scopes.empty() ? "" : scopes.back();
    PyObject*& found = known[{code, line, scope, operation}];
    auto text = [&](const char* name) { return code ? py::handle((PyObject*)code).attr(name).cast<std::string>() : ""; };
    if (!found) found = py::make_tuple(text("co_filename"), line, text("co_name"), scope, operation).release().ptr();
    return found;
}

// --- Which bytes ---

// The host's storages that a stream has copied to or from. A weak reference keeps each one's identity from being reused.
inline std::mutex pinned_lock;
inline auto& pinned = *new std::map<c10::StorageImpl*, c10::weak_intrusive_ptr<c10::StorageImpl>>;

inline bool has_memory(const at::Tensor& tensor) {
    static const c10::DispatchKeySet symbolic({c10::DispatchKey::Python, c10::DispatchKey::Functionalize});
    if (tensor.key_set().has_any(symbolic) || tensor.is_meta()) return false;
    return !tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides() && tensor.has_storage() && tensor.numel() && tensor.storage().data();
}

inline bool is_followed(const at::Tensor& tensor) {
    if (!has_memory(tensor)) return false;
    if (!tensor.is_cpu()) return tensor.device().type() == device_type;
    std::lock_guard held(pinned_lock);
    return pinned.count(tensor.storage().unsafeGetStorageImpl());
}

// Whether the stream itself reaches the host's memory, in its turn. Otherwise the host stages or converts it at once.
inline bool copies_later(const at::Tensor& to, const at::Tensor& from, bool non_blocking) {
    const at::Tensor& on_host = to.is_cpu() ? to : from;
    bool is_direct = non_blocking || (from.is_cpu() && from.dtype() == to.dtype());
    return is_direct && on_host.is_non_overlapping_and_dense() && on_host.is_pinned();
}

inline void add_span(std::vector<Span>& spans, const at::Tensor& tensor, bool writes) {
    if (!is_followed(tensor)) return;
    int64_t item = tensor.element_size(), start = (int64_t)tensor.storage().data(), extent = item;
    int64_t block = tensor.is_cpu() ? (int64_t)tensor.storage().unsafeGetStorageImpl() : start;
    Span span{block, start + tensor.storage_offset() * item, 0, writes, tensor.is_cpu()};
    for (int64_t axis = 0; axis < tensor.dim(); axis++) extent += (tensor.size(axis) - 1) * tensor.stride(axis) * item;
    span.high = span.low + extent;
    if (!tensor.is_non_overlapping_and_dense()) {
        span.sizes = tensor.sizes().vec();
        for (int64_t stride : tensor.strides()) span.strides.push_back(stride * item);
        span.sizes.push_back(item);
        span.strides.push_back(1);
    }
    spans.push_back(std::move(span));
}

inline int64_t current_stream() {
    c10::impl::VirtualGuardImpl guard(device_type);
    return guard.getStream(guard.getDevice()).id();
}

// The host touches its own tensors at once, and the current stream touches the device's when it gets to them.
inline void note_access(const std::string& operation, const std::vector<Span>& spans) {
    std::vector<Span> on_host, on_device;
    for (const Span& span : spans) (span.on_host ? on_host : on_device).push_back(span);
    if (!on_host.empty()) journal::note({"touch", {}, place(operation), on_host});
    if (!on_device.empty()) journal::note({"launch", {current_stream()}, place(operation), on_device});
}

// --- What each operator does ---

inline bool is_written(const c10::Argument& argument) { return argument.alias_info() && argument.alias_info()->isWrite(); }

// Whether it only makes, reshapes or asks about a tensor, and touches none of its elements.
inline bool touches_nothing(const c10::FunctionSchema& schema) {
    static const std::set<std::string> names = {
        "aten::empty", "aten::empty_strided", "aten::_efficientzerotensor", "aten::resize_", "aten::set_",
        "aten::is_set_to", "aten::_fused_sdp_choice", "aten::record_stream",
    };
    const auto& results = schema.returns();
    return names.count(schema.name()) || (!results.empty() && results[0].alias_info() && !is_written(results[0]));
}

// The others are made of these.
inline bool has_kernel(const c10::OperatorHandle& op) {
    const std::string& name = op.operator_name().name;
    return op.hasKernelForDispatchKey(c10::DispatchKey::CPU) || name == "aten::convolution" ||
           name == "aten::convolution_backward" || name == "aten::copy_";
}

struct Operator {
    enum Kind { ignored, kernel, copy, record_stream, collective } kind = ignored;
    c10::FunctionSchema schema;
};

inline const Operator& operator_of(const at::RecordFunction& call) {
    static thread_local std::unordered_map<const char*, Operator> known;  // each schema has a name of its own
    if (auto found = known.find(call.name()); found != known.end()) return found->second;
    auto op = c10::Dispatcher::singleton().findSchemaOrThrow(call.name(), call.overload_name());
    std::string_view name = call.name();
    bool computes = has_kernel(op) || op.hasKernelForDispatchKey(c10::DispatchKey::CUDA);
    auto kind = name.substr(0, 6) == "c10d::"            ? Operator::collective
                : name == "aten::copy_"                  ? Operator::copy
                : name == "aten::record_stream"          ? Operator::record_stream
                : computes && !touches_nothing(op.schema()) ? Operator::kernel
                                                         : Operator::ignored;
    return known.emplace(call.name(), Operator{kind, op.schema()}).first->second;
}

// The arguments of one of c10d's operators.
struct Collective {
    const c10::FunctionSchema& schema;
    c10::ArrayRef<const c10::IValue> arguments;

    const c10::IValue* find(const char* name) const {
        auto index = schema.argumentIndexWithName(name);
        return index ? &arguments[*index] : nullptr;
    }
    bool is(const char* name) const { return schema.name().substr(6) == name; }
    auto group() const { return find("process_group")->toCustomClass<c10d::ProcessGroup>(); }
    bool is_async() const { return !find("async_op") || find("async_op")->toBool(); }
    bool is_root() const { return find("root_rank")->toInt() == group()->getRank(); }
    // Every argument but the first is only read.
    bool writes() const { return is("broadcast_") ? !is_root() : is("reduce_") ? is_root() : !is("send"); }
};

// What is left to note once the operator has returned.
struct Call : at::ObserverContext {
    const Operator* op = nullptr;
    bool opened_scope = false, finishes_stream = false;
    std::vector<Span> afterwards;
};

inline void begin_copy(Call& call, const at::Tensor& to, const at::Tensor& from, bool non_blocking) {
    std::vector<Span> spans;
    const at::Tensor& on_host = to.is_cpu() ? to : from;
    bool crosses = to.is_cpu() != from.is_cpu() && has_memory(to) && has_memory(from);
    bool is_later = crosses && copies_later(to, from, non_blocking);
    if (is_later) {
        std::lock_guard held(pinned_lock);
        pinned.emplace(on_host.storage().unsafeGetStorageImpl(), on_host.storage().getWeakStorageImpl());
    }
    call.finishes_stream = crosses && !is_later && to.is_cpu();
    add_span(spans, from, false);
    add_span(call.finishes_stream ? call.afterwards : spans, to, true);
    if (is_later) journal::note({"launch", {current_stream()}, place("aten::copy_"), spans});
    else note_access("aten::copy_", spans);
}

inline void begin_collective(Call& call, const Collective& collective) {
    std::vector<Span> spans;
    for (const c10::IValue& value : collective.arguments)
        each_tensor(value, [&](const at::Tensor& tensor) {
            if (!tensor.is_cpu()) add_span(spans, tensor, &value == collective.arguments.data() && collective.writes());
        });
    if (spans.empty()) return;
    call.finishes_stream = collective.is("barrier");
    std::vector<int64_t> numbers{current_stream(), (int64_t)collective.group().get(), collective.is_async()};
    if (!call.finishes_stream) journal::note({"collective", numbers, place(collective.schema.name()), spans});
}

inline std::unique_ptr<at::ObserverContext> begin(const at::RecordFunction& function) {
    std::string_view name = function.name();
    auto call = std::make_unique<Call>();
    if (name.substr(0, 6) != "aten::" && name.substr(0, 6) != "c10d::") {
        call->opened_scope = name.substr(0, 4) == "dc::" || name.substr(0, 1) == "@";
        if (call->opened_scope) scopes.emplace_back(name);
        return call;
    }
    const Operator& op = operator_of(function);
    auto inputs = function.inputs();
    if (op.kind == Operator::record_stream && has_memory(inputs[0].toTensor()))
        journal::note({"record_stream", {(int64_t)inputs[0].toTensor().storage().data(), inputs[1].toStream().id()}});
    if (is_paused || op.kind == Operator::ignored) return nullptr;
    call->op = &op;
    if (op.kind == Operator::copy) begin_copy(*call, inputs[0].toTensor(), inputs[1].toTensor(), inputs[2].toBool());
    if (op.kind == Operator::collective && op.schema.argumentIndexWithName("process_group"))
        begin_collective(*call, {op.schema, inputs});
    if (op.kind == Operator::kernel) {
        std::vector<Span> spans;
        for (size_t index = 0; index < inputs.size(); index++)
            each_tensor(inputs[index], [&](const at::Tensor& tensor) {
                add_span(spans, tensor, is_written(op.schema.arguments()[index]));
            });
        note_access(op.schema.name(), spans);
    }
    return call;
}

inline void end(const at::RecordFunction& function, at::ObserverContext* context) {
    auto* call = static_cast<Call*>(context);
    if (call && call->opened_scope) scopes.pop_back();
    if (!call || !call->op) return;
    if (call->finishes_stream) journal::note({"finish_stream", {current_stream()}});
    if (call->op->kind == Operator::kernel && call->op->schema.name().back() != '_')
        for (const c10::IValue& output : function.outputs())
            each_tensor(output, [&](const at::Tensor& tensor) { add_span(call->afterwards, tensor, true); });
    note_access(call->op->schema.name(), call->afterwards);
}

// torch only logs what a callback throws, and a check that has missed accesses must not pass.
inline std::string failure;

template <auto callback, typename... Arguments>
auto guarded(const at::RecordFunction& function, Arguments... arguments) {
    try {
        return callback(function, arguments...);
    } catch (const std::exception& error) {
        failure = c10::str(function.name(), ": ", error.what());
        throw;
    }
}

inline void start(c10::Device device, py::object passing) {
    device_type = device.type();
    is_passing = std::move(passing);
    journal::is_open = true;
    at::RecordFunctionCallback callbacks(guarded<begin>, guarded<end, at::ObserverContext*>);
    at::addGlobalCallback(callbacks.needsInputs(true).needsOutputs(true).scopes({at::RecordScope::FUNCTION}));
}

}  // namespace observer
