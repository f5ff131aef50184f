// PyTorch's interface: each method checks its arguments and submits an operation to the group.
// Where 2.14 has renamed a method, it forwards to the name that 2.10 has.
#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "arguments.h"
#include "group.h"

namespace halyard {

// It is a class of its own so that Python can copy it, as 2.10's split_group does.
struct BackendOptions final : c10d::Backend::Options {
  explicit BackendOptions(Milliseconds timeout) : Options("halyard", timeout) {}
};

class Backend final : public c10d::Backend {
  using Result = c10::intrusive_ptr<c10d::Work>;
  using Lists = std::vector<Tensors>;
  using Type = c10d::OpType;
  // An operation captures none of its tensors: the group passes it those that it is to use.
  using In = const Tensors&;
  using Out = const Tensors&;

 public:
  // How long the work in flight gets when a group ends without being destroyed.
  static constexpr Milliseconds kParting{5000};

  explicit Backend(std::shared_ptr<Group> group) : c10d::Backend(group->rank(), group->size()), group_(std::move(group)) { init(); }

  ~Backend() override {
    if (attempt([&] { group_->close(kParting); })) attempt([&] { group_->close(Milliseconds(0)); });  // after Ctrl-C
  }

  const std::string getBackendName() const override { return "halyard"; }

  Result allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    Label label{Type::ALLREDUCE, "halyard:all_reduce"};
    checking(label).requireSameShapes(tensors);
    if (tensors[0].is_sparse()) return allreduce_sparse(tensors, options);
    checking(label).requireDense(tensors[0]);
    return submit(label, tensors, tensors, options, [reduction = Reduction(options.reduceOp, tensors[0].scalar_type())](const Lane& lane, In, Out out) {
      lane.allReduce(out[0], reduction.combine(out), reduction);
      for (const auto& tensor : out) store(tensor, out[0]);
    });
  }

  Result allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    Label label{Type::_ALLREDUCE_SPARSE, "halyard:sparse_all_reduce"};
    checking(label).requireSameShapes(tensors);
    checking(label).require(tensors[0].is_sparse(), "invalid tensor layout ", tensors[0].layout());
    checking(label).require(options.reduceOp.op_ == c10d::ReduceOp::SUM, "unsupported reduction operation: sparse tensors can only be summed");
    return submit(label, tensors, tensors, options, [given = tensors, sum = Reduction(options.reduceOp, tensors[0].scalar_type())](const Lane& lane, In, Out out) {
      at::Tensor result = lane.sumSparse(sum.combine(out));
      for (size_t i = 0; i < out.size(); i++) {
        sparseOf(out[i]).indices().set_(result._indices().clone());
        sparseOf(out[i]).values().set_(result._values().clone());
        out[i]._coalesced_(true);
        if (sharesData(given[i], out[i])) given[i]._coalesced_(true);
      }
    });
  }

  Result allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) override {
    Label label{Type::ALLREDUCE_COALESCED, "halyard:all_reduce"};
    checking(label).requireSome(tensors);
    for (const auto& tensor : tensors) {
      checking(label).requireDense(tensor);
      checking(label).requireBeside(tensor, tensors[0]);
    }
    return submit(label, tensors, tensors, options, [reductions = reductionsOf(tensors, options.reduceOp)](const Lane& lane, In, Out out) {
      lane.allReduceEach(out, reductions);
    });
  }

  Result reduce(Tensors& tensors, const c10d::ReduceOptions& options) override {
    Label label{Type::REDUCE, "halyard:reduce"};
    checking(label).requireRank("root", options.rootRank);
    checking(label).require(options.rootTensor == 0, "invalid root tensor: ", options.rootTensor);
    Reduction reduction(options.reduceOp, checking(label).single(tensors, "").scalar_type());
    return submit(label, tensors, tensors, options, [reduction, root = options.rootRank](const Lane& lane, In, Out out) {
      lane.reduce(out[0], reduction, root);
    });
  }

  Result broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    Label label{Type::BROADCAST, "halyard:broadcast"};
    checking(label).requireRank("root", options.rootRank);
    checking(label).require(options.rootTensor >= 0 && options.rootTensor < std::ssize(tensors), "invalid root tensor: ", options.rootTensor);
    checking(label).requireSameShapes(tensors);
    checking(label).requireDense(tensors[0]);
    return submit(label, tensors, tensors, options, [source = options.rootTensor, root = options.rootRank](const Lane& lane, In, Out out) {
      lane.broadcast(out[source], root);
      for (const auto& tensor : out) store(tensor, out[source]);
    });
  }

  Result allgather(Lists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) override {
    Label label{Type::ALLGATHER, "halyard:all_gather", outputs.size()};
    Arguments check = checking(label);
    check.require(!inputs.empty(), "requires non-empty input tensor list");
    check.requireSameShapes(inputs);
    check.requireDense(inputs[0]);
    check.require(outputs.size() == inputs.size(), "requires input/output tensor lists to have the same length");
    for (const auto& list : outputs) {
      check.require(list.size() == inputs.size() * size_, "invalid output tensor list: it has ", list.size(), " tensors for ", size_, " ranks");
      for (const auto& tensor : list) check.requireAlike(tensor, inputs[0]);
      for (size_t i = 0; i < list.size(); i++) {
        if (inputs.size() > 1 || static_cast<int>(i) == rank_) check.requireCount(list[i], inputs[0].numel());
      }
    }
    return submit(label, inputs, joined(outputs), options, [](const Lane& lane, In in, Out out) {
      if (in.size() == 1) return lane.allGather(out, in[0]);
      size_t length = out.size() / in.size();
      at::Tensor flat = roomForAll({out.begin(), out.begin() + length});
      lane.allGather(flat, pack(in));
      for (auto list = out.begin(); list != out.end(); list += length) unpack({list, list + length}, flat);
    });
  }

  Result _allgather_base(at::Tensor& output, at::Tensor& input, const c10d::AllgatherOptions& options) override {
    return allGatherEach({Type::_ALLGATHER_BASE, "halyard:all_gather"}, {output}, {input}, options);
  }

  Result allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) override {
    return allGatherEach({Type::COALESCED, "halyard:all_gather"}, outputs, inputs, options);
  }

  // There is a list of outputs for each rank, like its inputs.
  Result allgather_coalesced(Lists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) override {
    Label label{Type::ALLGATHER_COALESCED, "halyard:all_gather", outputs.size()};
    Arguments check = checking(label);
    check.require(!inputs.empty(), "requires non-empty input tensor list");
    check.require(std::ssize(outputs) == size_, "output lists should be equal to world size");
    check.requireDense(inputs[0]);
    for (const auto& list : outputs) {
      check.require(list.size() == inputs.size(), "invalid output size: (expected length ", inputs.size(), ", got ", list.size(), ")");
      for (size_t i = 0; i < list.size(); i++) {
        check.requireAlike(inputs[i], inputs[0]);
        check.requireSameShapes({inputs[i], list[i]});
      }
    }
    return submit(label, inputs, joined(outputs), options, [](const Lane& lane, In in, Out out) {
      at::Tensor flat = roomForAll(out);
      lane.allGather(flat, pack(in));
      unpack(out, flat);
    });
  }

  Result gather(Lists& outputs, Tensors& inputs, const c10d::GatherOptions& options) override {
    Label label{Type::GATHER, "halyard:gather"};
    checking(label).requireRank("root", options.rootRank);
    Tensors list = checking(label).rootsList(outputs, checking(label).single(inputs, "input "), "output", rank_ == options.rootRank);
    return submit(label, inputs, list, options, [root = options.rootRank](const Lane& lane, In in, Out out) {
      at::Tensor flat = out.empty() ? at::Tensor() : roomForAll(out);
      lane.gather(flat, in[0], root);
      unpack(out, flat);
    });
  }

#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 14
  Result gather_single(at::Tensor& output, at::Tensor& input, const c10d::GatherOptions& options) override {
    Label label{Type::GATHER, "halyard:gather"};
    checking(label).requireRank("root", options.rootRank);
    checking(label).requireDense(input);
    if (rank_ == options.rootRank) checking(label).requireBlocks(output, input);
    return submit(label, {input}, {output}, options, [root = options.rootRank](const Lane& lane, In in, Out out) { lane.gather(out[0], in[0], root); });
  }
#endif

  Result scatter(Tensors& outputs, Lists& inputs, const c10d::ScatterOptions& options) override {
    Label label{Type::SCATTER, "halyard:scatter"};
    checking(label).requireRank("root", options.rootRank);
    Tensors list = checking(label).rootsList(inputs, checking(label).single(outputs, "output "), "input", rank_ == options.rootRank);
    return submit(label, list, outputs, options, [root = options.rootRank](const Lane& lane, In in, Out out) { lane.scatter(out[0], in, root); });
  }

  Result reduce_scatter(Tensors& outputs, Lists& inputs, const c10d::ReduceScatterOptions& options) override {
    Label label{Type::REDUCE_SCATTER, "halyard:reduce_scatter"};
    Arguments check = checking(label);
    const at::Tensor& output = check.single(outputs, "output ");
    check.require(inputs.size() == 1, "requires a single-element list of lists, not one of ", inputs.size());
    check.requireOneForEachRank(inputs[0], output);
    check.requireCount(output, inputs[0][rank_].numel());
    return submit(label, inputs[0], outputs, options, [reduction = Reduction(options.reduceOp, output.scalar_type())](const Lane& lane, In in, Out out) {
      lane.reduceScatter(out[0], pack(in), reduction, partsOf(in));
    });
  }

  Result _reduce_scatter_base(at::Tensor& output, at::Tensor& input, const c10d::ReduceScatterOptions& options) override {
    return reduceScatterEach({Type::_REDUCE_SCATTER_BASE, "halyard:reduce_scatter"}, {output}, {input}, options);
  }

  Result reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs, const c10d::ReduceScatterOptions& options) override {
    return reduceScatterEach({Type::COALESCED, "halyard:reduce_scatter"}, outputs, inputs, options);
  }

  Result alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<int64_t>& outputRows, std::vector<int64_t>& inputRows,
                       const c10d::AllToAllOptions& options) override {
    Label label{Type::ALLTOALL_BASE, "halyard:all_to_all"};
    Arguments check = checking(label);
    check.requireDense(input);
    check.requireAlike(output, input);
    return submit(label, {input}, {output}, options,
                  [outputParts = check.split(output, outputRows), inputParts = check.split(input, inputRows)](const Lane& lane, In in, Out out) {
                    lane.allToAll(out[0], outputParts, in[0], inputParts);
                  });
  }

  Result alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) override {
    Label label{Type::ALLTOALL, "halyard:all_to_all"};
    Arguments check = checking(label);
    check.requireSome(inputs);
    check.requireDense(inputs[0]);
    check.requireOneForEachRank(inputs, inputs[0]);
    check.requireOneForEachRank(outputs, inputs[0]);
    return submit(label, inputs, outputs, options, [](const Lane& lane, In in, Out out) {
      at::Tensor flat = roomForAll(out);
      lane.allToAll(flat, partsOf(out), pack(in), partsOf(in));
      unpack(out, flat);
    });
  }

  Result barrier(const c10d::BarrierOptions& options) override {
    return submit({Type::BARRIER, "halyard:barrier"}, {}, {}, options, [](const Lane& lane, In, Out) { lane.barrier(); });
  }

  void monitoredBarrier(const c10d::BarrierOptions& options, bool waitAllRanks) override { group_->monitoredBarrier(options.timeout, waitAllRanks); }

  Result send(Tensors& tensors, int peer, int tag) override { return post(Message::kSend, tensors, peer, tag); }
  Result recv(Tensors& tensors, int peer, int tag) override { return post(Message::kRecv, tensors, peer, tag); }
  Result recvAnysource(Tensors& tensors, int tag) override { return post(Message::kRecvAny, tensors, HALYARD_ANY_RANK, tag); }

  void startCoalescing() override {
    std::lock_guard lock(mutex_);
    block_.emplace();
  }

  Result endCoalescing() override {
    std::lock_guard lock(mutex_);
    TORCH_CHECK(block_, "halyard: no coalescing block has been started");
    return c10::make_intrusive<JointWork>(rank_, *std::exchange(block_, std::nullopt));
  }

  // DeviceMesh splits a group that is bound to a device.
  bool supportsSplitting() const override { return true; }

  c10::intrusive_ptr<c10d::Backend> split(const c10::intrusive_ptr<c10d::Store>&, const std::vector<int>& ranks,
                                          const c10::intrusive_ptr<Options>& options) override {
    if (std::ranges::find(ranks, rank_) == ranks.end()) return nullptr;
    auto part = lastSplit_.lock();  // PyTorch may ask once for each type of device
    if (!part || lastSplitName_ != options->group_name || static_cast<Backend&>(*part).group_->isClosed()) {
      part = c10::make_intrusive<Backend>(group_->split(options->group_name, {ranks.begin(), ranks.end()}, options->timeout));
      lastSplit_ = part, lastSplitName_ = options->group_name;
    }
    return part;
  }

  bool supportsTensorAlloc(c10::DeviceIndex) override { return true; }
  at::Tensor allocateTensor(long count, at::TensorOptions options) override { return group_->allocate(count, options); }

  c10::intrusive_ptr<Options> getBackendOptions() override { return c10::make_intrusive<BackendOptions>(group_->timeoutOr(c10d::kUnsetTimeout)); }
  void setTimeout(Milliseconds timeout) override { group_->setTimeout(timeout); }
  void setSequenceNumberForGroup() override {}  // all ranks start at 0
  uint64_t getSequenceNumberForGroup() override { return group_->collectives(); }
  c10d::ErrorType getError() override { return group_->hasFailed() ? c10d::ErrorType::COMM_ERROR : c10d::ErrorType::SUCCESS; }
  void waitForPendingWorks() override { group_->awaitIdle(kForever); }
  void shutdown() override { group_->close(kForever); }

  void abort() override {
    group_->abort("has aborted the process group");
    group_->close(kForever);
  }

 private:
  Arguments checking(Label label) const { return {label.title, size_}; }

  static Tensors joined(const Lists& lists) {
    Tensors all;
    for (const auto& list : lists) all.insert(all.end(), list.begin(), list.end());
    return all;
  }

  static std::vector<Reduction> reductionsOf(const Tensors& tensors, const c10d::ReduceOp& op) {
    return c10::fmap(tensors, [&](const at::Tensor& tensor) { return Reduction(op, tensor.scalar_type()); });
  }

  Result noted(Result work) {
    if (!work) return work;
    std::lock_guard lock(mutex_);
    if (block_) block_->push_back(work);
    return work;
  }

  template <class Options, class Operation>
  Result submit(Label label, const Tensors& inputs, const Tensors& outputs, const Options& options, Operation operation) {
    return noted(group_->submit({label, inputs, outputs, options.timeout, options.asyncOp}, std::move(operation)));
  }

  void requirePairs(Label label, const Tensors& wholes, const Tensors& blocks) const {
    checking(label).requireSome(blocks);
    checking(label).require(wholes.size() == blocks.size(), "requires input/output tensor lists to have the same length");
    for (size_t i = 0; i < blocks.size(); i++) {
      checking(label).requireBeside(blocks[i], blocks[0]);
      checking(label).requireBlocks(wholes[i], blocks[i]);
    }
  }

  Result allGatherEach(Label label, const Tensors& outputs, const Tensors& inputs, const c10d::AllgatherOptions& options) {
    requirePairs(label, outputs, inputs);
    return submit(label, inputs, outputs, options, [](const Lane& lane, In in, Out out) {
      for (size_t i = 0; i < in.size(); i++) lane.allGather(out[i], in[i]);
    });
  }

  Result reduceScatterEach(Label label, const Tensors& outputs, const Tensors& inputs, const c10d::ReduceScatterOptions& options) {
    requirePairs(label, inputs, outputs);
    return submit(label, inputs, outputs, options, [reductions = reductionsOf(inputs, options.reduceOp)](const Lane& lane, In in, Out out) {
      for (size_t i = 0; i < in.size(); i++) lane.reduceScatter(out[i], in[i], reductions[i]);
    });
  }

  Result post(Label label, Tensors& tensors, int peer, int tag) {
    checking(label).single(tensors, "");
    checking(label).require(tag >= 0, "Tag must be nonnegative");
    if (label.type != Type::RECVANYSOURCE) checking(label).requireRank("peer", peer);
    return noted(group_->post(label, tensors, peer, tag));
  }

  const std::shared_ptr<Group> group_;
  std::mutex mutex_;  // guards block_
  std::optional<std::vector<Result>> block_;
  c10::weak_intrusive_ptr<c10d::Backend> lastSplit_{c10::intrusive_ptr<c10d::Backend>()};
  std::string lastSplitName_;
};

}  // namespace halyard
