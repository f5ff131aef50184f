// The collectives on PyTorch's tensors, whose arguments have been checked.
#pragma once

#include "device.h"

namespace halyard {

// Where an operation runs. With no accelerator each call returns when it is done. With one, it is queued
// on PyTorch's current stream, on which its copies and allocations are then ordered with the calls.
struct Lane {
  halyard_comm comm;
  OpenDevice* accelerator;
  Milliseconds timeout;
  int rank, size;

  void allReduce(const at::Tensor& output, const at::Tensor& input, const Reduction& reduction) const {
    at::Tensor term = dense(reduction.termOf(input));
    at::Tensor result = term.is_same(input) || isDense(output) ? roomFor(output) : term;
    run({.kind = HALYARD_ALL_REDUCE, .op = reduction.op()}, term, result);
    store(output, result);
  }

  void allReduceEach(const Tensors& tensors, const std::vector<Reduction>& reductions) const {
    constexpr int64_t kWorthPacking = 1 << 20;  // elements in all, below which a copy costs less than a call for each
    auto type = tensors[0].scalar_type();
    if (tensors.size() > 1 && numelOf(tensors) < kWorthPacking &&
        std::all_of(tensors.begin(), tensors.end(), [&](const at::Tensor& tensor) { return tensor.scalar_type() == type; })) {
      at::Tensor flat = pack(tensors);
      allReduce(flat, flat, reductions[0]);
      unpack(tensors, flat);
      return;
    }
    for (size_t i = 0; i < tensors.size(); i++) allReduce(tensors[i], tensors[i], reductions[i]);
  }

  // Gathers all ranks' entries, so that each adds them up in the same order.
  at::Tensor sumSparse(const at::Tensor& input) const {
    at::Tensor own = input.coalesce();
    auto shape = static_cast<int64_t>(std::hash<std::string>()(c10::str(own.sizes(), own.sparse_dim(), own.scalar_type())));
    at::Tensor summaries = at::empty({size, 2}, own._indices().options());
    allGather(summaries, at::tensor({own._nnz(), shape}, at::kLong).to(own.device()));
    summaries = summaries.cpu();
    auto summary = summaries.accessor<int64_t, 2>();
    std::vector<int64_t> shapes;
    for (int peer = 0; peer < size; peer++) shapes.push_back(summary[peer][1]);
    requireSameSparseShapes(shapes);
    Tensors indices, values;
    for (int peer = 0; peer < size; peer++) {
      auto valueSizes = own._values().sizes().vec();
      valueSizes[0] = summary[peer][0];
      indices.push_back(at::empty({own.sparse_dim(), summary[peer][0]}, own._indices().options()));
      values.push_back(at::empty(valueSizes, own._values().options()));
    }
    allGather(indices, own._indices());
    allGather(values, own._values());
    return at::_sparse_coo_tensor_unsafe(at::cat(indices, 1), at::cat(values), own.sizes(), own.options()).coalesce();
  }

  void reduce(const at::Tensor& tensor, const Reduction& reduction, int root) const {
    at::Tensor result = rank == root ? roomFor(tensor) : at::Tensor();
    run({.kind = HALYARD_REDUCE, .op = reduction.op(), .peer = root}, dense(reduction.termOf(tensor)), result);
    if (rank == root) store(tensor, result);
  }

  void broadcast(const at::Tensor& tensor, int root) const {
    at::Tensor data = rank == root ? dense(tensor) : roomFor(tensor);
    run({.kind = HALYARD_BROADCAST, .peer = root}, data, data);
    if (rank != root) store(tensor, data);
  }

  void allGather(const at::Tensor& output, const at::Tensor& input) const {
    at::Tensor result = roomFor(output);
    run({.kind = HALYARD_ALL_GATHER}, dense(input), result);
    store(output, result);
  }

  void allGather(const Tensors& outputs, const at::Tensor& input) const {
    at::Tensor flat = roomForAll(outputs);
    Parts parts = partsOf(outputs);
    run({.kind = areEven(parts) ? HALYARD_ALL_GATHER : HALYARD_ALL_GATHER_V, .recv_parts = parts.data()}, dense(input), flat);
    unpack(outputs, flat);
  }

  void gather(const at::Tensor& output, const at::Tensor& input, int root) const {
    at::Tensor result = rank == root ? roomFor(output) : at::Tensor();
    run({.kind = HALYARD_GATHER, .peer = root}, dense(input), result);
    if (rank == root) store(output, result);
  }

  void scatter(const at::Tensor& output, const Tensors& inputs, int root) const {
    at::Tensor result = roomFor(output);
    run({.kind = HALYARD_SCATTER, .peer = root}, rank == root ? pack(inputs) : at::Tensor(), result);
    store(output, result);
  }

  // With no parts, the blocks are even.
  void reduceScatter(const at::Tensor& output, const at::Tensor& input, const Reduction& reduction, const Parts& parts = {}) const {
    at::Tensor result = roomFor(output);
    run({.kind = areEven(parts) ? HALYARD_REDUCE_SCATTER : HALYARD_REDUCE_SCATTER_V, .op = reduction.op(), .send_parts = parts.data()},
        dense(reduction.termOf(input)), result);
    store(output, result);
  }

  // Even blocks take the same call as uneven ones, since another rank's may be uneven.
  void allToAll(const at::Tensor& output, const Parts& outputParts, const at::Tensor& input, const Parts& inputParts) const {
    at::Tensor result = roomFor(output);
    run({.kind = HALYARD_ALL_TO_ALL_V, .send_parts = inputParts.data(), .recv_parts = outputParts.data()}, dense(input), result);
    store(output, result);
  }

  void barrier() const { check(halyard_barrier(comm, stream(), timeout.count())); }

 private:
  halyard_stream stream() const { return accelerator ? accelerator->stream() : 0; }

  // Every rank blames the first that differs from most.
  void requireSameSparseShapes(const std::vector<int64_t>& shapes) const {
    if (std::ranges::count(shapes, shapes[0]) == size) return;
    auto usual = std::ranges::max_element(shapes, {}, [&](int64_t shape) { return std::ranges::count(shapes, shape); });
    auto odd = std::ranges::find_if(shapes, [&](int64_t shape) { return shape != *usual; });
    halyard_comm_abort(comm, odd - shapes.begin(), c10::str("its sparse tensor differs in shape or type from rank ", usual - shapes.begin(), "'s").c_str());
    check(halyard_comm_check(comm));
  }

  void run(halyard_call call, at::Tensor send, const at::Tensor& recv) const {
    call.size = sizeof call;
    call.type = elementsOf((send.defined() ? send : recv).scalar_type()).type;
    call.send = spanOf(send), call.recv = spanOf(recv);
    if (overlapsUnlawfully(call)) send = send.clone(), call.send = spanOf(send);
    checkCall(comm, halyard_comm_run(comm, &call, 1, stream(), timeout.count()));
  }

  // PyTorch lets an input and an output overlap anyhow, and Halyard only in place.
  bool overlapsUnlawfully(const halyard_call& call) const {
    auto [small, large] = std::minmax(call.send, call.recv, [](auto a, auto b) { return a.length < b.length; });
    if (small.offset >= large.offset + large.length || large.offset >= small.offset + small.length) return false;
    bool isUneven = call.kind == HALYARD_ALL_TO_ALL_V || call.kind == HALYARD_ALL_GATHER_V || call.kind == HALYARD_REDUCE_SCATTER_V;
    return isUneven || small.offset != large.offset + (small.length < large.length ? rank * small.length : 0);
  }
};

}  // namespace halyard
