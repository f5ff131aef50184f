// Sends and receives, which the library moves in the background.
#pragma once

#include "device.h"
#include "queue.h"

namespace halyard {

class Message;

// Keeps the tensors of unfinished messages alive, since their caller may drop the work without waiting.
// mutex_ is held for no call of a message, whose future's callback may post another.
class Messages {
 public:
  void keep(c10::intrusive_ptr<Message> message);
  void forget(const Message* message);
  // Concludes those that have finished unseen, and returns the rest.
  std::vector<c10::intrusive_ptr<Message>> sweep();
  // Returns false if a send is left at the deadline.
  bool awaitSends(Clock::time_point deadline);

 private:
  std::mutex mutex_;
  std::unordered_map<const Message*, c10::intrusive_ptr<Message>> kept_;
  size_t sweepAt_ = 2;
};

// A posted message. It is concluded by whichever thread first sees its result.
class Message final : public Work {
 public:
  static constexpr Label kSend{c10d::OpType::SEND, "halyard:send"}, kRecv{c10d::OpType::RECV, "halyard:recv"},
      kRecvAny{c10d::OpType::RECVANYSOURCE, "halyard:recvAnySource"};

  static c10::intrusive_ptr<Message> post(const std::shared_ptr<Messages>& messages, halyard_comm comm, int rank, Label label, const Tensors& tensors,
                                          int peer, uint32_t tag, Milliseconds timeout) {
    auto message = c10::make_intrusive<Message>(messages, comm, rank, label, Operands::of(tensors, tensors), peer, tag, timeout);
    messages->keep(message);
    return message;
  }

  // An accelerator's tensor passes through host memory.
  Message(std::weak_ptr<Messages> messages, halyard_comm comm, int rank, Label label, const Operands& operands, int peer, uint32_t tag, Milliseconds timeout)
      : Work(rank, label, operands), messages_(std::move(messages)), timeout_(timeout), peer_(peer) {
    at::AutoDispatchBelowADInplaceOrView hidden;
    const at::Tensor& tensor = operands.outputs[0];
    if (isSend()) {
      data_ = tensor.is_cpu() ? dense(tensor) : download(tensor);
      checkCall(comm, halyard_post_send(comm, spanOf(data_), peer, tag, &handle_));
    } else {
      data_ = tensor.is_cpu() ? roomFor(tensor) : at::empty(tensor.sizes(), tensor.options().device(at::kCPU));
      if (tensor.is_cpu()) target_ = tensor;
      if (!tensor.is_cpu()) upload_ = std::make_shared<Upload>(tensor);
      checkCall(comm, halyard_post_recv(comm, spanOf(data_), peer, tag, &handle_));
    }
  }

  bool isCompleted() override {
    if (!Work::isCompleted()) advance(Milliseconds(0));
    return Work::isCompleted();  // another thread may be concluding it
  }

  // A timeout fails the group, as Gloo's does: the message may already be writing the tensor.
  bool wait(Milliseconds timeout) override {
    conclude(timeout == kNoTimeout ? timeout_ : std::max(timeout, Milliseconds(0)));
    return awaitCompletion(kForever);
  }

  int sourceRank() const override { return peer_; }

  void abort() override { giveUp("the work was aborted"); }

  bool isSend() const { return opType_ == c10d::OpType::SEND; }

  // Returns false if the message is not done after the timeout.
  bool advance(Milliseconds timeout) {
    int32_t peer = HALYARD_ANY_RANK;
    halyard_status status = halyard_message_wait(handle_, timeout.count(), &peer);
    if (status == HALYARD_PENDING) return false;
    if (status == HALYARD_ERROR_CANCELLED || status == HALYARD_ERROR_FORKED) check(status);  // the message goes on
    if (status == HALYARD_ERROR_STALE_HANDLE || concluding_.exchange(true)) return true;
    peer_ = peer;
    complete(attempt([&] {
      at::Tensor data = std::move(data_), target = std::move(target_);
      check(status);
      if (upload_) upload_->run(data);
      if (target.defined()) store(target, data);
    }));
    if (upload_ && isBackgroundThread) Leftovers::keep(std::move(upload_));
    upload_.reset();
    if (auto messages = messages_.lock()) messages->forget(this);
    settleFuture();
    return true;
  }

  void giveUp(const std::string& reason) {
    halyard_message_abort(handle_, reason.c_str());
    advance(kForever);
  }

 private:
  void conclude(Milliseconds timeout) {
    if (!Work::isCompleted() && !advance(timeout)) giveUp(timedOutAfter(timeout));
  }

  // A wait on a future cannot be seen, and must end. So the future runs out, but fails nothing: perhaps nobody is waiting.
  void futureWanted() override {
    Threads::start([self = c10::intrusive_ptr<Message>::reclaim_copy(this)] {
      if (self->advance(self->timeout_)) return;
      int peer = self->peer_;
      self->expireFuture(c10::str("halyard: ", peer == HALYARD_ANY_RANK ? "any rank" : c10::str("rank ", peer), ": the future of a ",
                                  self->isSend() ? "send " : "receive ", timedOutAfter(self->timeout_), "; the message goes on"));
    });
  }

  const std::weak_ptr<Messages> messages_;
  const Milliseconds timeout_;
  halyard_message handle_ = 0;
  at::Tensor data_;
  // A receive has one of these two.
  at::Tensor target_;
  std::shared_ptr<Upload> upload_;
  std::atomic<bool> concluding_ = false;
  std::atomic<int> peer_;
};

inline void Messages::keep(c10::intrusive_ptr<Message> message) {
  std::unique_lock lock(mutex_);
  kept_.emplace(message.get(), message);
  if (kept_.size() <= sweepAt_) return;
  lock.unlock();
  sweep();
}

// Its caller has another reference.
inline void Messages::forget(const Message* message) {
  std::lock_guard lock(mutex_);
  kept_.erase(message);
}

inline std::vector<c10::intrusive_ptr<Message>> Messages::sweep() {
  std::vector<c10::intrusive_ptr<Message>> all;
  std::unique_lock lock(mutex_);
  for (const auto& [_, message] : kept_) all.push_back(message);
  lock.unlock();
  std::erase_if(all, [](const auto& message) { return message->isCompleted(); });
  lock.lock();
  sweepAt_ = 2 * all.size() + 2;
  lock.unlock();
  return all;
}

inline bool Messages::awaitSends(Clock::time_point deadline) {
  return std::ranges::all_of(sweep(), [&](const auto& message) { return !message->isSend() || message->advance(timeUntil(deadline)); });
}

}  // namespace halyard
