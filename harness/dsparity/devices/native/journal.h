// What happened on the device, in the order in which the host asked for it. `ordering.py` judges it.
#pragma once

#include <ATen/core/Tensor.h>
#include <torch/csrc/utils/pybind.h>

#include <atomic>
#include <mutex>
#include <vector>

namespace journal {

// The bytes that one tensor covers.
struct Span {
    // The device's block by its address, or a pinned storage by its identity.
    int64_t block;
    int64_t low, high;
    bool writes, on_host;
    // In bytes, and only for a tensor with gaps.
    std::vector<int64_t> sizes, strides;
};

// `kind` is a method of `Ordering`, and the rest are its arguments.
struct Entry {
    std::string kind;
    std::vector<int64_t> numbers;
    PyObject* place = nullptr;  // never freed
    std::vector<Span> spans;
};

inline std::atomic<bool> is_open = false;
inline std::mutex lock;
inline auto& entries = *new std::vector<Entry>;  // tensors are still freed while the process exits

// Never takes the GIL, since a tensor can be freed on any thread and under any lock.
inline void note(Entry entry) {
    if (!is_open) return;
    std::lock_guard held(lock);
    entries.push_back(std::move(entry));
}

inline py::list take() {
    std::vector<Entry> taken;
    {
        std::lock_guard held(lock);
        taken.swap(entries);
    }
    py::list found;
    for (const Entry& entry : taken) {
        py::list arguments = py::cast(entry.numbers), spans;
        for (const Span& one : entry.spans) {
            py::object layout = one.sizes.empty() ? py::object(py::none())
                : py::make_tuple(py::tuple(py::cast(one.sizes)), py::tuple(py::cast(one.strides)));
            spans.append(py::make_tuple(one.block, one.on_host, one.low, one.high, layout, one.writes));
        }
        if (entry.place) {
            arguments.append(py::handle(entry.place));
            arguments.append(spans);
        }
        found.append(py::make_tuple(entry.kind, arguments));
    }
    return found;
}

template <typename Visit>
void each_tensor(const c10::IValue& value, const Visit& visit) {
    if (value.isTensor() && value.toTensor().defined()) visit(value.toTensor());
    if (value.isList())
        for (const c10::IValue& item : value.toListRef()) each_tensor(item, visit);
}

}  // namespace journal
