// As much of CUDA and NCCL as DeepCompile's C++ uses, in terms of torch's device-neutral streams and collectives.
#pragma once

// As torch was built: its `RecordFunction` has other members without. DeepCompile keeps its assertions.
#define NDEBUG
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/record_function.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <torch/extension.h>

#include <torch/csrc/distributed/c10d/ParamCommsUtils.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#if __has_include(<torch/csrc/distributed/c10d/symm_mem/SymmetricMemory.hpp>)
#include <torch/csrc/distributed/c10d/symm_mem/SymmetricMemory.hpp>
#else
#include <torch/csrc/distributed/c10d/SymmetricMemory.hpp>
#endif
#undef NDEBUG
#include <cassert>

namespace dc {
extern c10::intrusive_ptr<c10d::ProcessGroup> process_group;
}

namespace emulation {

inline const c10::impl::DeviceGuardImplInterface& device() { return *c10::impl::getDeviceGuardImpl(c10::kPrivateUse1); }

// Where DeepCompile's source calls us.
struct Line {
    std::string name;
    Line(const char* file = __builtin_FILE(), int line = __builtin_LINE(), const char* function = __builtin_FUNCTION())
        : name(c10::str("@", file, ":", line, " ", function)) {}
};

// Tells the stream check which line the accesses inside it come from.
struct Scope {
    at::RecordFunction function{at::RecordScope::FUNCTION};
    explicit Scope(const Line& line) {
        if (function.isActive()) function.before(line.name, c10::ArrayRef<const c10::IValue>());
    }
};

}  // namespace emulation

// --- Streams and events ---

constexpr unsigned cudaEventDisableTiming = 2;

namespace c10::cuda {

struct CUDAStream {
    c10::Stream stream;
    explicit CUDAStream(c10::Stream stream) : stream(stream) {}
    operator c10::Stream() const { return stream; }
    void synchronize() const { stream.synchronize(); }
};

struct CUDAStreamGuard {
    c10::StreamGuard guard;
    emulation::Scope scope;
    explicit CUDAStreamGuard(c10::Stream stream, emulation::Line line = {}) : guard(stream), scope(line) {}
};

inline c10::DeviceIndex current_device() { return emulation::device().getDevice().index(); }
inline CUDAStream getCurrentCUDAStream() { return CUDAStream(emulation::device().getStream(c10::kPrivateUse1)); }
inline CUDAStream getStreamFromPool(bool = false) { return CUDAStream(emulation::device().getNewStream(c10::kPrivateUse1)); }
inline void stream_synchronize(c10::Stream stream) { stream.synchronize(); }
inline void device_synchronize() { emulation::device().synchronizeDevice(current_device()); }

}  // namespace c10::cuda

namespace at::cuda {

using namespace c10::cuda;

struct CUDAEvent {
    c10::Event event{c10::kPrivateUse1};
    explicit CUDAEvent(unsigned = 0) {}
    void record(c10::Stream stream = getCurrentCUDAStream()) { event.record(stream); }
    void block(c10::Stream stream) { event.block(stream); }
    bool query() const { return event.query(); }
    void synchronize() const { event.synchronize(); }
};

}  // namespace at::cuda

namespace at::native {

inline void resize_bytes_cuda(c10::StorageImpl* storage, size_t size) {
    c10::Storage held(c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(storage));
    at::detail::getPrivateUse1Hooks().resizePrivateUse1Bytes(held, size);
}

}  // namespace at::native

// --- Collectives ---

using ncclComm_t = c10d::ProcessGroup*;
using ncclDataType_t = at::ScalarType;
enum ncclResult_t { ncclSuccess };
enum ncclRedOp_t { ncclSum, ncclAvg };
constexpr auto ncclFloat = at::kFloat, ncclHalf = at::kHalf, ncclDouble = at::kDouble, ncclBfloat16 = at::kBFloat16;
constexpr auto ncclInt64 = at::kLong, ncclInt = at::kInt, ncclInt8 = at::kChar;
constexpr int NCCL_UNIQUE_ID_BYTES = 128;
struct ncclUniqueId {
    char internal[NCCL_UNIQUE_ID_BYTES] = {};
};

namespace emulation {

inline at::Tensor buffer(const void* data, int64_t count, ncclDataType_t type) {
    auto options = at::TensorOptions(type).device(device().getDevice());
    return at::for_blob(const_cast<void*>(data), {count}).options(options).target_device(options.device()).make_tensor();
}

// Runs a collective of torch's on the stream that NCCL was given.
template <typename Options, typename Start>
ncclResult_t on_stream(c10::Stream stream, const Line& line, Options options, Start start) {
    c10::cuda::CUDAStreamGuard guard(stream, line);
    options.asyncOp = false;
    start(options);
    return ncclSuccess;
}

template <typename Options>
Options reducing(ncclRedOp_t how) {
    Options options;
    options.reduceOp = how == ncclAvg ? c10d::ReduceOp::AVG : c10d::ReduceOp::SUM;
    return options;
}

}  // namespace emulation

inline ncclResult_t ncclGetUniqueId(ncclUniqueId*) { return ncclSuccess; }
inline ncclResult_t ncclCommDestroy(ncclComm_t) { return ncclSuccess; }
inline ncclResult_t ncclGroupStart() { return ncclSuccess; }
inline ncclResult_t ncclGroupEnd() { return ncclSuccess; }

// A group of its own over the same ranks, since nothing orders its collectives with torch's.
inline ncclResult_t ncclCommInitRank(ncclComm_t* made, int size, ncclUniqueId, int rank) {
    auto group = c10::make_intrusive<c10d::ProcessGroup>(rank, size);
    group->setBackend(c10::kPrivateUse1, c10d::ProcessGroup::CUSTOM, dc::process_group->getBackend(c10::kPrivateUse1));
    *made = group.release();
    return ncclSuccess;
}

inline ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t how,
                                  ncclComm_t group, c10::Stream stream, emulation::Line line = {}) {
    return emulation::on_stream(stream, line, emulation::reducing<c10d::AllreduceOptions>(how), [&](auto options) {
        std::vector tensors{emulation::buffer(to, count, type)};
        if (from != to) tensors[0].copy_(emulation::buffer(from, count, type));
        group->allreduce(tensors, options);
    });
}

inline ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t how,
                                      ncclComm_t group, c10::Stream stream, emulation::Line line = {}) {
    return emulation::on_stream(stream, line, emulation::reducing<c10d::ReduceScatterOptions>(how), [&](auto options) {
        auto whole = emulation::buffer(from, count * group->getSize(), type), part = emulation::buffer(to, count, type);
        group->_reduce_scatter_base(part, whole, options);
    });
}

inline ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type, ncclComm_t group,
                                  c10::Stream stream, emulation::Line line = {}) {
    return emulation::on_stream(stream, line, c10d::AllgatherOptions(), [&](auto options) {
        auto whole = emulation::buffer(to, count * group->getSize(), type), part = emulation::buffer(from, count, type);
        group->_allgather_base(whole, part, options);
    });
}

// --- Names. These come last, so that they reach DeepCompile's source and none of torch's. ---

#define kCUDA kPrivateUse1
#define CUDA PrivateUse1
#define is_cuda is_privateuseone
