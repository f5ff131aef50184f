// The extension module. Its headers are one translation unit, since PyTorch's own take most of the time to compile.
#include <pybind11/chrono.h>
#include <torch/version.h>

#include "backend.h"

namespace halyard {

PYBIND11_MODULE(halyard_c10d, module) {
  pthread_atfork(nullptr, nullptr, [] { hasForked = true; });
  py::class_<Job, std::shared_ptr<Job>>(module, "Job", py::module_local())
      .def(py::init([](uint32_t rank, uint32_t ranks, std::string name, std::string address, std::string secret, std::string transport,
                       Milliseconds timeout) {
        py::gil_scoped_release unlocked;
        return std::make_shared<Job>(rank, ranks, name, address, secret, transport, timeout);
      }))
      .def_property_readonly("is_open", &Job::isOpen);
  py::class_<BackendOptions, c10d::Backend::Options, c10::intrusive_ptr<BackendOptions>>(module, "Options")
      .def("__deepcopy__", [](const BackendOptions& options, py::object) { return c10::make_intrusive<BackendOptions>(options); });
  py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
      .def_property_readonly("options", &Backend::getBackendOptions)
      .def("perform_nocolor_split", [](Backend&, py::object) {});  // a rank outside a new group has no part in forming it
  module.def("job_backend", [](std::shared_ptr<Job> job, Milliseconds timeout, bool hasAccelerator, bool blockingWait) {
    return c10::make_intrusive<Backend>(Group::make(std::move(job), Settings{timeout, hasAccelerator, blockingWait}));
  });
  module.def("form_backend", [](const Job& job, std::string name, std::vector<uint32_t> ranks, Milliseconds timeout, bool hasAccelerator, bool blockingWait) {
    return c10::make_intrusive<Backend>(Group::make(job.info.group, name, ranks, Settings{timeout, hasAccelerator, blockingWait}));
  });
  module.def("set_helpers", [](py::object raiseInterrupt, py::object backendOf, py::object streamReader, py::object isCapturing) {
    helpers = {raiseInterrupt.release(), backendOf.release(), streamReader.release(), isCapturing.release()};
  });
  module.def("close_all", [](bool hasFailed) {
    if (hasForked) return;
    Group::closeAll(hasFailed ? Milliseconds(0) : Backend::kParting);
    py::gil_scoped_release unlocked;
    Threads::awaitAll(Backend::kParting);
  });
}

}  // namespace halyard
