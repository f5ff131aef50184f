// Keeps an operation's memory alive and in place, and lets go of it where that is safe.
#pragma once

#include <ATen/SparseTensorImpl.h>

#include <any>

#include "status.h"
#include "tensors.h"

namespace halyard {

inline bool isOnAccelerator(const at::Tensor& tensor) { return tensor.defined() && !tensor.is_cpu(); }

// A sparse tensor shares its indices and values, and no more, with its aliases.
inline const at::SparseTensorImpl& sparseOf(const at::Tensor& tensor) { return *static_cast<at::SparseTensorImpl*>(tensor.unsafeGetTensorImpl()); }

inline bool sharesData(const at::Tensor& tensor, const at::Tensor& alias) {
  if (!tensor.defined()) return true;
  if (tensor.is_sparse()) return sparseOf(tensor).values().is_same(sparseOf(alias).values());
  return tensor.is_alias_of(alias) && tensor.storage_offset() == alias.storage_offset() && tensor.numel() == alias.numel();
}

// The tensors of an operation that outlasts its call. They are aliases, since the caller may point its own at other memory.
struct Operands {
  Tensors inputs, outputs;
  Tensors given;  // the caller's own outputs

  static Operands of(const Tensors& inputs, const Tensors& outputs) {
    auto alias = [](const at::Tensor& tensor) { return tensor.defined() ? tensor.tensor_data() : tensor; };
    Tensors aliases = c10::fmap(outputs, alias);
    return {&inputs == &outputs ? aliases : c10::fmap(inputs, alias), std::move(aliases), outputs};
  }
};

// Holds an accelerator's tensors for a caller's thread to release. Freeing one may call the
// vendor, which on a background thread would invalidate a capture. mutex_ is a leaf lock.
class Leftovers {
 public:
  static void keep(std::any owner) {
    auto& all = instance();
    std::lock_guard lock(all.mutex_);
    all.kept_.push_back(std::move(owner));
  }

  // The current stream is not being captured.
  static void release() {
    if (isBackgroundThread) return;
    auto& all = instance();
    std::vector<std::any> released;  // after the lock
    std::lock_guard lock(all.mutex_);
    released.swap(all.kept_);
  }

 private:
  static Leftovers& instance() {
    static auto* all = new Leftovers;
    return *all;
  }

  std::mutex mutex_;
  std::vector<std::any> kept_;
};

}  // namespace halyard
