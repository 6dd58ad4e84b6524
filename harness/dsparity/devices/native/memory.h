// The emulated device's memory, and the host's pinned memory.
#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include "streams.h"

namespace emulated {

struct Block {
    void* data;
    size_t size, capacity;
    int64_t stream;
    // Whether another stream may still use it when it is freed.
    bool is_recorded = false;
};

struct Allocator final : c10::DeviceAllocator {
    static constexpr size_t kTotal = size_t{80} << 30;

    std::mutex lock;
    c10::CachingDeviceAllocator::DeviceStats stats;
    // By stream, the latest last. Only a run with a slow stream can tell that memory is reused, so only that keeps any.
    std::map<int64_t, std::vector<Block>> freed;

    static Allocator& one() {
        static auto* allocator = new Allocator;
        return *allocator;
    }

    c10::DataPtr allocate(size_t size) override {
        c10::Device device(kDevice, current_device);
        if (!size) return {nullptr, device};
        std::lock_guard held(lock);
        auto& own = freed[current_stream];
        auto fit = std::find_if(own.rbegin(), own.rend(), [&](const Block& block) { return block.capacity >= size; });
        auto* block = new Block(fit == own.rend() ? Block{c10::alloc_cpu(size), size, size, current_stream} : *fit);
        if (fit != own.rend()) own.erase(std::next(fit).base());
        block->size = size;
        for (auto* stat : {&stats.allocated_bytes[0], &stats.reserved_bytes[0]}) stat->increase(size);
        journal::note({"allocate", {(int64_t)block->data, (int64_t)size, current_stream}});
        return {block->data, block, release, device};
    }

    static void release(void* context) {
        std::unique_ptr<Block> block(static_cast<Block*>(context));
        Allocator& self = one();
        std::lock_guard held(self.lock);
        for (auto* stat : {&self.stats.allocated_bytes[0], &self.stats.reserved_bytes[0]}) stat->decrease(block->size);
        journal::note({"free", {(int64_t)block->data}});
        if (slow_streams.empty()) c10::free_cpu(block->data);
        else if (!block->is_recorded) self.freed[block->stream].push_back(*block);
    }

    void recordStream(const c10::DataPtr& data, c10::Stream stream) override {
        auto* block = data.get_deleter() == release ? static_cast<Block*>(data.get_context()) : nullptr;
        if (!block || block->stream == stream.id()) return;
        block->is_recorded = true;
        journal::note({"record_stream", {(int64_t)block->data, stream.id()}});
    }

    void copy_data(void* to, const void* from, size_t size) const override { default_copy_data(to, from, size); }
    bool initialized() override { return true; }
    void emptyCache(c10::MempoolId_t) override {}
    c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex) override { return stats; }
    void resetAccumulatedStats(c10::DeviceIndex) override {}
    void resetPeakStats(c10::DeviceIndex) override {
        for (auto* stat : {&stats.allocated_bytes[0], &stats.reserved_bytes[0]}) stat->reset_peak();
    }
};

inline void Guard::recordDataPtrOnStream(const c10::DataPtr& data, const c10::Stream& stream) const {
    Allocator::one().recordStream(data, stream);
}

inline void resize(c10::StorageImpl& storage, size_t size) {
    TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
    c10::DeviceGuard guard(storage.device());
    c10::DataPtr before = storage.set_data_ptr(Allocator::one().allocate(size));
    if (size_t kept = std::min(size, storage.nbytes()))
        launch(current_stream, [to = storage.mutable_data(), from = before.get(), kept] { std::memmove(to, from, kept); });
    storage.set_nbytes(size);
}

struct PinnedAllocator final : c10::Allocator {
    static inline std::mutex lock;
    // The size of each pinned range, by its address.
    static inline auto& ranges = *new std::map<const char*, size_t, std::greater<>>;

    static void pin(const void* data, size_t size) {
        std::lock_guard held(lock);
        ranges[static_cast<const char*>(data)] = size;
    }
    static void unpin(const void* data) {
        std::lock_guard held(lock);
        ranges.erase(static_cast<const char*>(data));
    }
    static bool holds(const void* data) {
        std::lock_guard held(lock);
        auto found = ranges.lower_bound(static_cast<const char*>(data));
        return found != ranges.end() && data < found->first + found->second;
    }

    c10::DataPtr allocate(size_t size) override {
        void* data = c10::alloc_cpu(size);
        if (data) pin(data, size);
        return {data, data, [](void* own) { unpin(own), c10::free_cpu(own); }, c10::Device(c10::kCPU)};
    }
    void copy_data(void* to, const void* from, size_t size) const override { default_copy_data(to, from, size); }
};

struct Hooks final : at::PrivateUse1HooksInterface {
    bool isBuilt() const override { return true; }
    bool isAvailable() const override { return true; }
    bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
    c10::DeviceIndex deviceCount() const override { return device_count; }
    c10::DeviceIndex getCurrentDevice() const override { return current_device; }
    void setCurrentDevice(c10::DeviceIndex index) const override { Guard().setDevice({kDevice, index}); }
    c10::DeviceIndex exchangeDevice(c10::DeviceIndex index) const override {
        return Guard().exchangeDevice({kDevice, index}).index();
    }
    c10::DeviceIndex maybeExchangeDevice(c10::DeviceIndex index) const override { return exchangeDevice(index); }
    // The CPU's kernels do the work, so they draw from the CPU's generators.
    const at::Generator& getDefaultGenerator(c10::DeviceIndex) const override { return at::detail::getDefaultCPUGenerator(); }
    at::Generator getNewGenerator(c10::DeviceIndex) const override { return at::detail::createCPUGenerator(); }
    at::Device getDeviceFromPtr(void*) const override { return {kDevice, current_device}; }
    bool isPinnedPtr(const void* data) const override { return PinnedAllocator::holds(data); }
    c10::Allocator* getPinnedMemoryAllocator() const override {
        static auto* allocator = new PinnedAllocator;
        return allocator;
    }
    void resizePrivateUse1Bytes(const c10::Storage& storage, size_t size) const override {
        resize(*storage.unsafeGetStorageImpl(), size);
    }
};

}  // namespace emulated
