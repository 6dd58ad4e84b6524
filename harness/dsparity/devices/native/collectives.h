// Collectives as torch runs them over NCCL, each group's on a stream of its own. Gloo carries the data.
#pragma once

#include <c10/core/Event.h>

#include "kernels.h"

namespace emulated {

struct Communicator {
    c10::weak_intrusive_ptr<c10d::ProcessGroup> group;  // keeps its identity from being reused
    c10::intrusive_ptr<c10d::ProcessGroup> on_host;
    c10::Stream stream;
};

inline Communicator& communicator_of(const c10::intrusive_ptr<c10d::ProcessGroup>& group) {
    static auto& known = *new std::map<c10d::ProcessGroup*, Communicator>;
    std::lock_guard held(streams_lock);
    if (!known.count(group.get())) {
        auto on_host = c10::make_intrusive<c10d::ProcessGroup>(group->getRank(), group->getSize());
        on_host->setBackend(c10::kCPU, c10d::ProcessGroup::GLOO, group->getBackend(kDevice));
        auto weak = c10::weak_intrusive_ptr<c10d::ProcessGroup>(group);
        known.emplace(group.get(), Communicator{weak, on_host, Guard::named(new_stream(), kDevice)});
    }
    return known.at(group.get());
}

// Waiting for it orders the current stream after it, and lets the host go on.
struct Work final : c10d::Work {
    c10::Event ended{kDevice};
    c10::Stream stream = Guard::named(0, kDevice);
    std::vector<at::Tensor> outputs, kept;
    // A send or a receive, which cannot end before its peer's has begun.
    c10::intrusive_ptr<c10d::Work> transfer;
    bool stops_host = false;

    bool isCompleted() override { return ended.query() && (!transfer || wait(kNoTimeout)); }
    bool isSuccess() const override { return true; }
    std::vector<at::Tensor> result() override { return outputs; }
    void synchronize() override { wait(kNoTimeout); }
    bool wait(std::chrono::milliseconds) override {
        if (transfer) std::exchange(transfer, {})->wait();
        ended.block(Guard::named(current_stream, kDevice));
        if (stops_host) finish_stream(current_stream);
        kept.clear();
        c10d::unregister_work(c10::intrusive_ptr<c10d::Work>::unsafe_reclaim_from_nonowning(this));
        return true;
    }
    c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
        c10::StreamGuard guard(stream);  // a future passes on the stream that completed it
        auto future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), std::vector{stream.device()});
        future->markCompleted(outputs);
        return future;
    }
};

inline void refuse_as_nccl(const observer::Collective& call, const std::vector<at::Tensor>& tensors, bool is_transfer) {
    for (const at::Tensor& tensor : tensors) {
        TORCH_CHECK_VALUE(is_ours(tensor) && !tensor.is_sparse(), "Tensors must be CUDA and dense");
        bool is_packed = is_transfer ? tensor.is_non_overlapping_and_dense() : tensor.is_contiguous(tensor.suggest_memory_format());
        // The lists of `all_gather` and `reduce_scatter` are flattened first.
        bool is_copied = call.is("allgather_") ? !tensor.is_same(tensors.back()) : call.is("reduce_scatter_") && !tensor.is_same(tensors[0]);
        TORCH_CHECK_VALUE(is_packed || is_copied, "Tensors must be contiguous");
        TORCH_CHECK_TYPE(tensor.scalar_type() != at::kShort && !tensor.is_complex(),
                         "Input tensor data type is not supported for NCCL process group: ", tensor.scalar_type());
        TORCH_CHECK_VALUE(tensor.device() == tensors[0].device(), "Expected all tensors to be on the same device");
    }
    if (const c10::IValue* how = call.find("reduce_op")) {
        auto kind = how->toCustomClass<c10d::ReduceOp>()->op_;
        bool is_bitwise = kind == c10d::ReduceOp::BAND || kind == c10d::ReduceOp::BOR || kind == c10d::ReduceOp::BXOR;
        TORCH_CHECK_VALUE(!is_bitwise, "Cannot use a bitwise ReduceOp with NCCL");
    }
}

inline void communicate(const c10::OperatorHandle& op, Stack* stack) {
    Stack arguments = torch::jit::pop(*stack, op.schema().arguments().size());
    observer::Collective call{op.schema(), c10::ArrayRef<const c10::IValue>(arguments.data(), arguments.size())};
    bool is_transfer = call.is("send") || call.is("recv_");
    auto work = c10::make_intrusive<Work>();
    each_tensor(arguments[0], [&](const at::Tensor& tensor) { work->outputs.push_back(tensor); });
    for (const c10::IValue& value : arguments) each_tensor(value, [&](const at::Tensor& one) { work->kept.push_back(one); });
    refuse_as_nccl(call, work->kept, is_transfer);

    Communicator& communicator = communicator_of(call.group());
    Stack on_host = OnHost().all(arguments);
    on_host[*op.schema().argumentIndexWithName("process_group")] = communicator.on_host;
    bool is_flat = call.is("_allgather_base_") || call.is("_reduce_scatter_base_") || op.schema().name().find("tensor_coalesced") != std::string::npos;
    for (size_t index = 0; is_flat && index < 2; index++)  // NCCL counts elements, and gloo compares shapes
        on_host[index] = mapped(on_host[index], [](const at::Tensor& one) { return Unseen(), one.as_strided({one.numel()}, {1}); });
    auto begin = [op, on_host, keeps_input = call.is("reduce_") && !call.is_root()]() mutable {
        if (keeps_input) on_host[0] = mapped(on_host[0], [](const at::Tensor& one) { return Unseen(), one.clone(); });
        return on_cpu(op, on_host).back().toCustomClass<c10d::Work>();
    };

    work->stream = communicator.stream;
    work->stops_host = call.is("barrier");
    c10::Event ready(kDevice);
    ready.record(Guard::named(current_stream, kDevice));
    ready.block(work->stream);
    if (is_transfer) {
        run_until(mark(work->stream.id()));
        work->transfer = begin();
    } else {
        launch(work->stream.id(), [begin]() mutable {
            Unseen unseen;
            std::optional<py::gil_scoped_release> released;  // gloo's threads take on the caller's hooks
            if (PyGILState_Check()) released.emplace();
            begin()->wait();
        });
    }
    work->ended.record(work->stream);
    if (!call.is_async()) work->wait(kNoTimeout);
    for (const at::Tensor& tensor : work->kept) Allocator::one().recordStream(tensor.storage().data_ptr(), work->stream);

    if (op.schema().returns().size() > 1) stack->push_back(arguments[0]);
    stack->emplace_back(c10::intrusive_ptr<c10d::Work>(work));
}

inline void register_collectives() {
    // torch warns that its own kernels for the device are replaced.
    struct : c10::WarningHandler {
        void process(const c10::Warning&) override {}
    } quiet;
    c10::WarningUtils::WarningHandlerGuard guard(&quiet);
    for (auto key : {c10::DispatchKey::PrivateUse1, c10::DispatchKey::SparsePrivateUse1}) {
        auto& library = *new torch::Library(torch::Library::IMPL, "c10d", key, __FILE__, __LINE__);
        for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
            auto op = c10::Dispatcher::singleton().findSchema(name);
            if (op && name.getNamespace() == "c10d" && !op->schema().returns().empty())
                library.impl(op->operator_name().name.c_str(), torch::CppFunction::makeFromBoxedFunction<communicate>());
        }
    }
}

}  // namespace emulated
