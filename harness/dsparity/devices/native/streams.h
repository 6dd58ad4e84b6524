// The emulated device's streams and events.
//
// Work runs as it is launched, unless a stream has been made slow. That one moves only while the host waits for it, and
// all that waits for it queues up behind: an order that CUDA allows, and in which a missing wait gives wrong numbers.
#pragma once

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <deque>
#include <functional>

#include "journal.h"

namespace emulated {

constexpr auto kDevice = c10::DeviceType::PrivateUse1;

// By stream, how much of its work is known to be done.
using Clock = std::map<int64_t, int64_t>;

struct Event {
    int64_t stream = 0;
    Clock clock;
    int64_t launches = 0;
};

struct Stream {
    // Each piece of work says whether it could run.
    std::deque<std::function<bool()>> queue;
    Clock clock;
    int64_t done = 0;
    bool is_slow = false;
};

inline std::recursive_mutex streams_lock;
inline auto& streams = *new std::deque<Stream>(1);
inline auto& host_clock = *new Clock;
inline int64_t launches = 0;
// Which streams are slow: those with these numbers, whenever they are made.
inline auto& slow_streams = *new std::set<int64_t>;
inline c10::DeviceIndex device_count = 1;
inline thread_local c10::DeviceIndex current_device = 0;
inline thread_local int64_t current_stream = 0;

inline void join(Clock& into, const Clock& other) {
    for (auto [stream, count] : other) into[stream] = std::max(into[stream], count);
}

inline int64_t new_stream() {
    std::lock_guard held(streams_lock);
    int64_t number = streams.size();
    streams.emplace_back().is_slow = slow_streams.count(number);
    return number;
}

inline bool is_idle(int64_t stream) {
    std::lock_guard held(streams_lock);
    return streams[stream].queue.empty() && !streams[stream].is_slow;
}

inline bool advance(Stream& stream) {
    if (stream.queue.empty() || !stream.queue.front()()) return false;
    stream.queue.pop_front();
    stream.done++;
    return true;
}

inline bool advance_any(bool slow) {
    return std::any_of(streams.begin(), streams.end(), [&](Stream& one) { return one.is_slow == slow && advance(one); });
}

inline void enqueue(int64_t stream, std::function<bool()> work) {
    std::lock_guard held(streams_lock);
    streams[stream].clock[stream]++;
    streams[stream].queue.push_back(std::move(work));
    while (advance_any(false)) {}
}

inline void launch(int64_t stream, std::function<void()> work) {
    launches++;
    if (is_idle(stream)) {
        work();  // outside the lock, since a collective blocks
        work = [] {};
    }
    enqueue(stream, [work] { return work(), true; });
}

inline Event mark(int64_t stream) {
    std::lock_guard held(streams_lock);
    return {stream, streams[stream].clock, launches};
}

inline bool has_run(const Event& event) {
    auto own = event.clock.find(event.stream);
    return own == event.clock.end() || streams[event.stream].done >= own->second;
}

inline void run_until(const Event& event) {
    std::lock_guard held(streams_lock);
    while (!has_run(event)) {
        TORCH_INTERNAL_ASSERT(advance_any(true), "no stream can go on");
        while (advance_any(false)) {}
    }
}

inline void finish(const Event& event) {
    std::lock_guard held(streams_lock);
    run_until(event);
    join(host_clock, event.clock);
}

inline void finish_stream(int64_t stream) {
    finish(mark(stream));
    journal::note({"finish_stream", {stream}});
}

// As on the slowest GPU there can be: nothing is done until the host has waited for it, or does nothing else but ask.
inline bool is_done(const Event& event, const void* asked_about) {
    constexpr int kPatience = 16;
    static std::map<const void*, int> asked;
    static int64_t since = 0;
    std::lock_guard held(streams_lock);
    if (std::exchange(since, launches) != launches) asked.clear();
    auto is_past = [](auto& own) { return host_clock[own.first] >= own.second; };
    return std::all_of(event.clock.begin(), event.clock.end(), is_past) || ++asked[asked_about] > kPatience;
}

struct Guard final : c10::impl::DeviceGuardImplInterface {
    static c10::Stream named(int64_t stream, c10::Device device) {
        return c10::Stream(c10::Stream::UNSAFE, {kDevice, device.has_index() ? device.index() : current_device}, stream);
    }
    static Event& event_at(void* handle) { return *static_cast<Event*>(handle); }

    c10::DeviceType type() const override { return kDevice; }
    c10::DeviceIndex deviceCount() const noexcept override { return device_count; }
    c10::Device getDevice() const override { return {kDevice, current_device}; }
    void setDevice(c10::Device device) const override {
        TORCH_CHECK(device.index() < device_count, "invalid device ordinal");
        uncheckedSetDevice(device);
    }
    void uncheckedSetDevice(c10::Device device) const noexcept override {
        if (device.has_index()) current_device = device.index();
    }
    c10::Device exchangeDevice(c10::Device device) const override {
        auto before = getDevice();
        setDevice(device);
        return before;
    }

    c10::Stream getStream(c10::Device device) const noexcept override { return named(current_stream, device); }
    c10::Stream getDefaultStream(c10::Device device) const override { return named(0, device); }
    c10::Stream getNewStream(c10::Device device, int) const override { return named(new_stream(), device); }
    c10::Stream getStreamFromGlobalPool(c10::Device device, bool) const override { return named(new_stream(), device); }
    c10::Stream exchangeStream(c10::Stream stream) const noexcept override {
        return named(std::exchange(current_stream, stream.id()), stream.device());
    }
    bool queryStream(const c10::Stream& stream) const override {
        bool done = is_done(mark(stream.id()), &streams[stream.id()]);
        if (done) synchronizeStream(stream);
        return done;
    }
    void synchronizeStream(const c10::Stream& stream) const override { finish_stream(stream.id()); }
    void synchronizeDevice(c10::DeviceIndex) const override {
        for (size_t stream = 0; stream < streams.size(); stream++) finish(mark(stream));
        journal::note({"finish_device"});
    }
    void recordDataPtrOnStream(const c10::DataPtr& data, const c10::Stream& stream) const override;

    void record(void** handle, const c10::Stream& stream, c10::DeviceIndex, c10::EventFlag) const override {
        if (!*handle) *handle = new Event;
        event_at(*handle) = mark(stream.id());
        journal::note({"record", {(int64_t)*handle, stream.id()}});
    }
    void block(void* handle, const c10::Stream& stream) const override {
        if (!handle) return;  // never recorded
        std::lock_guard held(streams_lock);
        join(streams[stream.id()].clock, event_at(handle).clock);
        enqueue(stream.id(), [event = event_at(handle)] { return has_run(event); });
        journal::note({"wait", {(int64_t)handle, stream.id()}});
    }
    bool queryEvent(void* handle) const override {
        bool done = !handle || is_done(event_at(handle), handle);
        if (done) synchronizeEvent(handle);
        return done;
    }
    void synchronizeEvent(void* handle) const override {
        if (!handle) return;
        finish(event_at(handle));
        journal::note({"finish", {(int64_t)handle}});
    }
    void destroyEvent(void* handle, c10::DeviceIndex) const noexcept override {
        journal::note({"forget", {(int64_t)handle}});
        delete static_cast<Event*>(handle);
    }
    // Every launch takes as long, so that passes which profile decide alike on every run and rank.
    double elapsedTime(void* first, void* last, c10::DeviceIndex) const override {
        constexpr double kMilliseconds = 0.01;
        return kMilliseconds * (1 + event_at(last).launches - event_at(first).launches);
    }
};

}  // namespace emulated
