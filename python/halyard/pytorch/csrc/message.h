// Sends and receives, which the library moves in the background.
#pragma once

#include "queue.h"

namespace halyard {

// A posted message. It is concluded by whichever thread first sees its result.
class Message final : public Work {
 public:
  static constexpr Label kSend{c10d::OpType::SEND, "halyard:send"}, kRecv{c10d::OpType::RECV, "halyard:recv"},
      kRecvAny{c10d::OpType::RECVANYSOURCE, "halyard:recvAnySource"};

  // An accelerator's tensor passes through host memory.
  Message(halyard_comm comm, int rank, Label label, const at::Tensor& tensor, int peer, uint32_t tag, Milliseconds timeout)
      : Work(rank, label, {tensor}, {tensor}), timeout_(timeout) {
    at::AutoDispatchBelowADInplaceOrView hidden;
    if (isSend()) {
      data_ = dense(tensor.is_cpu() ? tensor : tensor.cpu());
      check(halyard_post_send(comm, spanOf(data_), peer, tag, &handle_));
    } else {
      data_ = tensor.is_cpu() ? roomFor(tensor) : at::empty(tensor.sizes(), tensor.options().device(at::kCPU));
      if (!tensor.is_cpu()) stream_ = c10::impl::VirtualGuardImpl(tensor.device().type()).getStream(tensor.device());
      check(halyard_post_recv(comm, spanOf(data_), peer, tag, &handle_));
    }
  }

  bool isCompleted() override { return Work::isCompleted() || advance(Milliseconds(0)); }

  // A timeout fails the group, as Gloo's does: the message may already be writing the tensor.
  bool wait(Milliseconds timeout) override {
    conclude(timeout == kNoTimeout ? timeout_ : std::max(timeout, Milliseconds(0)));
    return awaitCompletion(kForever);
  }

  int sourceRank() const override { return peer_; }

  void abort() override { giveUp("the work was aborted"); }

  // Returns false if the message is not done after the timeout.
  bool advance(Milliseconds timeout) {
    int32_t peer = HALYARD_ANY_RANK;
    halyard_status status = halyard_message_wait(handle_, timeout.count(), &peer);
    if (status == HALYARD_PENDING) return false;
    if (status == HALYARD_ERROR_CANCELLED || status == HALYARD_ERROR_FORKED) check(status);  // the message goes on
    if (status == HALYARD_ERROR_STALE_HANDLE || concluding_.exchange(true)) return true;
    peer_ = peer;
    complete(attempt([&] {
      at::Tensor data = std::move(data_);
      check(status);
      c10::OptionalStreamGuard onItsStream(stream_);
      if (!isSend()) store(outputs_[0], data);
    }));
    settleFuture();
    return true;
  }

  void giveUp(const std::string& reason) {
    halyard_message_abort(handle_, reason.c_str());
    advance(kForever);
  }

 private:
  bool isSend() const { return opType_ == c10d::OpType::SEND; }

  void conclude(Milliseconds timeout) {
    if (!Work::isCompleted() && !advance(timeout)) giveUp(timedOutAfter(timeout));
  }

  void futureWanted() override {
    Threads::start([self = c10::intrusive_ptr<Message>::reclaim_copy(this)] { self->conclude(self->timeout_); });
  }

  const Milliseconds timeout_;
  halyard_message handle_ = 0;
  at::Tensor data_;
  std::optional<c10::Stream> stream_;
  std::atomic<bool> concluding_ = false;
  std::atomic<int> peer_ = HALYARD_ANY_RANK;
};

// Keeps the tensors of messages alive, since their caller may drop the work without waiting.
class Messages {
 public:
  c10::intrusive_ptr<Message> keep(c10::intrusive_ptr<Message> message) {
    List candidates;
    {
      std::lock_guard lock(mutex_);
      if (kept_.size() >= sweepAt_) candidates.swap(kept_);
      kept_.push_back(message);
    }
    if (!candidates.empty()) sweep(std::move(candidates));
    return message;
  }

  // Follows the communicator's close, which has ended them all.
  void release() {
    std::unique_lock lock(mutex_);
    List all = std::move(kept_);
    lock.unlock();
    for (const auto& message : all) message->isCompleted();
  }

 private:
  using List = std::vector<c10::intrusive_ptr<Message>>;

  // It holds no lock meanwhile, since a future's callback may post another message.
  void sweep(List candidates) {
    std::erase_if(candidates, [](const auto& message) { return message->isCompleted(); });
    std::lock_guard lock(mutex_);
    kept_.insert(kept_.end(), candidates.begin(), candidates.end());
    sweepAt_ = 2 * candidates.size() + 1;
  }

  std::mutex mutex_;
  List kept_;
  size_t sweepAt_ = 1;
};

// Rank 0 hears from every other and then answers. The first sentences of the errors are those that PyTorch documents.
inline void monitoredBarrier(halyard_comm comm, Messages& messages, int rank, int size, Milliseconds timeout, bool namesAll) {
  constexpr uint32_t kTag = 1u << 31;    // PyTorch's are below
  constexpr Milliseconds kForRank0{1000};  // to tell the others who is missing
  auto post = [&](Label label, int peer) {
    return messages.keep(c10::make_intrusive<Message>(comm, rank, label, at::empty({0}), peer, kTag, timeout + kForRank0));
  };
  if (rank != 0) {
    try {
      auto arrival = post(Message::kSend, 0), answer = post(Message::kRecv, 0);
      answer->wait(kNoTimeout);
      arrival->wait(kNoTimeout);
    } catch (const c10::DistBackendError& error) {
      fail(c10::str("Rank ", rank, " successfully reached monitoredBarrier, but received errors while waiting for send/recv from rank 0: ", error.what_without_backtrace()));
    }
    return;
  }
  std::vector<c10::intrusive_ptr<Message>> arrivals, answers;
  for (int peer = 1; peer < size; peer++) arrivals.push_back(post(Message::kRecv, peer));
  std::vector<int> missing;
  auto deadline = Clock::now() + timeout;
  for (int peer = 1; peer < size && (namesAll || missing.empty()); peer++) {
    auto left = std::max(std::chrono::ceil<Milliseconds>(deadline - Clock::now()), Milliseconds(0));
    if (arrivals[peer - 1]->advance(left) && arrivals[peer - 1]->isSuccess()) continue;
    if (halyard_comm_check(comm) != HALYARD_OK) {  // every receive has failed with the rank that it names
      fail(c10::str("Rank ", halyard_last_error_rank(), " failed to pass monitoredBarrier: halyard: ", halyard_last_error()));
    }
    missing.push_back(peer);
  }
  if (!missing.empty()) {
    auto text = c10::str(namesAll ? "Ranks " : "Rank ", c10::Join(", ", missing), " failed to pass monitoredBarrier in ", timeout.count(), " ms");
    halyard_comm_abort(comm, missing[0], text.c_str());
    halyard_comm_check(comm);
    fail(c10::str("Rank 0 timed out in monitoredBarrier. ", text, ": halyard: ", halyard_last_error()));
  }
  for (int peer = 1; peer < size; peer++) answers.push_back(post(Message::kSend, peer));
  for (const auto& answer : answers) answer->wait(kNoTimeout);
}

}  // namespace halyard
