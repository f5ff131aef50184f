// The extension module. Its headers are one translation unit, since PyTorch's own take most of the time to compile.
#include <pybind11/chrono.h>
#include <torch/version.h>

#include "backend.h"

namespace halyard {
namespace {

// The groups to close before the interpreter ends. The GIL guards it.
auto& openGroups = *new std::vector<std::weak_ptr<Group>>;

template <class... Arguments>
c10::intrusive_ptr<c10d::Backend> makeBackend(Arguments&&... arguments) {
  std::shared_ptr<Group> group;
  {
    py::gil_scoped_release unlocked;
    group = std::make_shared<Group>(std::forward<Arguments>(arguments)...);
  }
  std::erase_if(openGroups, [](const auto& other) { return other.expired(); });
  openGroups.push_back(group);
  return c10::make_intrusive<Backend>(std::move(group));
}

void closeAll(bool hasFailed) {
  if (hasForked) return;
  for (; !openGroups.empty(); openGroups.pop_back()) {
    auto group = openGroups.back().lock();
    if (group) group->close(hasFailed ? Milliseconds(0) : Backend::kParting);
  }
  py::gil_scoped_release unlocked;
  Threads::awaitAll(Backend::kParting);
}

}  // namespace

PYBIND11_MODULE(halyard_c10d, module) {
  pthread_atfork(nullptr, nullptr, [] { hasForked = true; });
  py::class_<Job, std::shared_ptr<Job>>(module, "Job", py::module_local())
      .def(py::init([](uint32_t rank, uint32_t ranks, std::string name, std::string address, std::string secret, std::string transport,
                       Milliseconds timeout) {
        py::gil_scoped_release unlocked;
        return std::make_shared<Job>(rank, ranks, name, address, secret, transport, timeout);
      }))
      .def_property_readonly("is_open", &Job::isOpen);
  module.def("job_backend", [](std::shared_ptr<Job> job, Milliseconds timeout, bool hasAccelerator, bool blockingWait) {
    return makeBackend(std::move(job), Settings{timeout, hasAccelerator, blockingWait});
  });
  module.def("form_backend", [](const Job& job, std::string name, std::vector<uint32_t> ranks, Milliseconds timeout, bool hasAccelerator, bool blockingWait) {
    return makeBackend(job, name, ranks, Settings{timeout, hasAccelerator, blockingWait});
  });
  module.def("set_helpers", [](py::object raiseInterrupt, py::object nativeStream) { helpers = {raiseInterrupt.release(), nativeStream.release()}; });
  module.def("close_all", closeAll);
}

}  // namespace halyard
