// Rank 0 hears from every other rank, and then answers. The errors begin as PyTorch documents them.
#pragma once

#include "message.h"

namespace halyard {

struct MonitoredBarrier {
  halyard_comm comm;
  std::shared_ptr<Messages> messages;
  int rank, size;
  Milliseconds timeout;       // for rank 0's wait
  Milliseconds groupTimeout;  // for the others', since rank 0 may be the last to come
  bool namesAll;

  void run() const {
    if (auto error = attempt([&] { rank == 0 ? lead() : follow(); })) {
      halyard_comm_abort(comm, rank, "was interrupted in monitoredBarrier");  // unless it has failed, the next would take these messages
      std::rethrow_exception(error);
    }
  }

 private:
  c10::intrusive_ptr<Message> post(Label label, int peer) const {
    constexpr uint32_t kTag = 1u << 31;      // PyTorch's are below
    constexpr Milliseconds kForRank0{1000};  // to tell the others who is missing
    return Message::post(messages, comm, rank, label, Tensors{at::empty({0})}, peer, kTag, std::max(timeout + kForRank0, groupTimeout));
  }

  void follow() const {
    try {
      auto arrival = post(Message::kSend, 0), answer = post(Message::kRecv, 0);
      answer->wait(kNoTimeout);
      arrival->wait(kNoTimeout);
    } catch (const c10::DistBackendError& error) {
      fail(c10::str("Rank ", rank, " successfully reached monitoredBarrier, but received errors while waiting for send/recv from rank 0: ",
                    error.what_without_backtrace()));
    }
  }

  void lead() const {
    std::vector<c10::intrusive_ptr<Message>> arrivals, answers;
    for (int peer = 1; peer < size; peer++) arrivals.push_back(post(Message::kRecv, peer));
    std::vector<int> missing;
    auto deadline = Clock::now() + timeout;
    for (int peer = 1; peer < size && (namesAll || missing.empty()); peer++) {
      const auto& arrival = arrivals[peer - 1];
      if (arrival->advance(timeUntil(deadline)) && !attempt([&] { arrival->wait(kNoTimeout); })) continue;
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
};

}  // namespace halyard
