// What Python sees. The parts are headers, so that torch's own are compiled once.
#include <c10/core/DeviceGuard.h>
#include <c10/core/StreamGuard.h>

#include <map>
#include <set>

#include "autocast.h"
#include "collectives.h"

namespace {

using Tensors = std::vector<at::Tensor>;

void install() {
    static c10::impl::DeviceGuardImplRegistrar guard(emulated::kDevice, new emulated::Guard);
    c10::SetAllocator(emulated::kDevice, &emulated::Allocator::one());
    at::RegisterPrivateUse1HooksInterface(new emulated::Hooks);
    at::globalContext().lazyInitDevice(emulated::kDevice);
    emulated::register_kernels();
    emulated::register_collectives();
    emulated::register_autocast();
}

void slow_down(int64_t stream) {
    std::lock_guard held(emulated::streams_lock);
    emulated::slow_streams.insert(stream);
    if (stream < (int64_t)emulated::streams.size()) emulated::streams[stream].is_slow = true;
}

void launch(py::object work) {
    auto drop = [](py::object* own) { py::gil_scoped_acquire gil; delete own; };
    std::shared_ptr<py::object> kept(new py::object(std::move(work)), drop);
    emulated::launch(emulated::current_stream, [kept] {
        py::gil_scoped_acquire gil;
        emulated::Unseen unseen;
        (*kept)();
    });
}

void note_access(const std::string& name, const Tensors& read, const Tensors& written) {
    if (!journal::is_open || observer::is_paused) return;
    std::vector<journal::Span> spans;
    for (const at::Tensor& tensor : read) observer::add_span(spans, tensor, false);
    for (const at::Tensor& tensor : written) observer::add_span(spans, tensor, true);
    observer::note_access(name, spans);
}

}  // namespace

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
    module.def("install", install);
    module.def("set_device_count", [](int count) { emulated::device_count = count; });
    module.def("slow_down", slow_down);
    module.def("launch", launch);
    module.def("on_host", [](const at::Tensor& tensor) { return emulated::OnHost()(tensor); });
    module.def("pin", [](int64_t address, size_t size) { emulated::PinnedAllocator::pin((void*)address, size); });
    module.def("unpin", [](int64_t address) { emulated::PinnedAllocator::unpin((void*)address); });
    module.attr("total_memory") = emulated::Allocator::kTotal;

    module.def("observe", observer::start);
    module.def("pause", [](bool paused) { return observer::is_paused.exchange(paused); });
    module.def("is_followed", [](const at::Tensor& tensor) { return journal::is_open && observer::is_followed(tensor); });
    module.def("note_access", note_access);
    module.def("note", [](std::string kind, std::vector<int64_t> numbers) { journal::note({kind, numbers}); });
    module.def("failure", [] { return observer::failure; });
    module.def("take_notes", journal::take);
}
