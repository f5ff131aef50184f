// Refuses bad arguments before an operation begins, so that the group stays usable. Each refusal is
// a RuntimeError with the key words of Gloo's, which programs catch and match.
#pragma once

#include "tensors.h"

namespace halyard {

struct Arguments {
  const char* title;  // of the operation
  int size;           // of the group

  template <class... Text>
  void require(bool condition, const Text&... text) const {
    TORCH_CHECK(condition, title, ": ", text...);
  }

  void requireRank(const char* role, int64_t rank) const { require(rank >= 0 && rank < size, "invalid ", role, " rank: ", rank, " in a group of ", size); }

  void requireSome(const Tensors& tensors) const { require(!tensors.empty(), "requires non-empty tensor list"); }

  const at::Tensor& single(const Tensors& tensors, const char* role) const {
    require(tensors.size() == 1, "requires a single-element ", role, "tensor list, not one of ", tensors.size());
    requireDense(tensors[0]);
    return tensors[0];
  }

  void requireDense(const at::Tensor& tensor) const {
    require(tensor.layout() == at::kStrided, "invalid tensor layout ", tensor.layout(), "; only all_reduce takes sparse tensors");
  }

  void requireBeside(const at::Tensor& tensor, const at::Tensor& model) const {
    require(tensor.layout() == model.layout(), "invalid tensor layout: ", tensor.layout(), " beside ", model.layout());
    require(tensor.device() == model.device(), "invalid tensor device: ", tensor.device(), " beside ", model.device());
  }

  void requireAlike(const at::Tensor& tensor, const at::Tensor& model) const {
    require(tensor.scalar_type() == model.scalar_type(), "invalid tensor type: ", tensor.scalar_type(), " beside ", model.scalar_type());
    requireBeside(tensor, model);
  }

  void requireCount(const at::Tensor& tensor, int64_t count) const {
    require(tensor.numel() == count, "invalid tensor size: ", tensor.sizes(), " has ", tensor.numel(), " elements, where ", count, " are needed");
  }

  void requireSameShapes(const Tensors& tensors) const {
    requireSome(tensors);
    for (const auto& tensor : tensors) {
      requireAlike(tensor, tensors[0]);
      require(tensor.sizes() == tensors[0].sizes(), "invalid tensor size: ", tensor.sizes(), " beside ", tensors[0].sizes());
    }
  }

  void requireOneForEachRank(const Tensors& tensors, const at::Tensor& model) const {
    require(std::ssize(tensors) == size, "invalid tensor list: it has ", tensors.size(), " tensors for ", size, " ranks");
    for (const auto& tensor : tensors) requireAlike(tensor, model);
  }

  // The whole is a block like this one for each rank.
  void requireBlocks(const at::Tensor& whole, const at::Tensor& block) const {
    requireDense(block);
    requireAlike(whole, block);
    requireCount(whole, block.numel() * size);
  }

  // Returns the root's one list. Other ranks pass none, or an empty one.
  Tensors rootsList(const std::vector<Tensors>& lists, const at::Tensor& block, const char* role, bool isRoot) const {
    if (!isRoot) {
      require(lists.empty() || (lists.size() == 1 && lists[0].empty()), "requires empty ", role, " on non-root");
      return {};
    }
    require(lists.size() == 1, "requires a single-element ", role, " list, not one of ", lists.size());
    require(std::ssize(lists[0]) == size, "Incorrect ", role, " list size ", lists[0].size(), " for ", size, " ranks");
    requireOneForEachRank(lists[0], block);
    for (const auto& tensor : lists[0]) requireCount(tensor, block.numel());
    return lists[0];
  }

  // Splits the tensor's first dimension, evenly if no sizes are given.
  Parts split(const at::Tensor& tensor, std::vector<int64_t> rows) const {
    require(tensor.dim() > 0, "requires tensors of at least one dimension");
    if (rows.empty()) {
      require(tensor.size(0) % size == 0, "Tensor's dim 0 does not divide equally across group size");
      rows.assign(size, tensor.size(0) / size);
    }
    require(std::ssize(rows) == size, "Number of tensor splits not equal to group size");
    require(std::all_of(rows.begin(), rows.end(), [&](int64_t count) { return count >= 0 && count <= tensor.size(0); }) &&
                c10::sum_integers(rows) == tensor.size(0),
            "Split sizes doesn't match total dim 0 size");
    for (auto& count : rows) count *= c10::multiply_integers(tensor.sizes().slice(1));
    return partsOf(rows, tensor.scalar_type());
  }
};

}  // namespace halyard
