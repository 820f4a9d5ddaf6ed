// Letting go of the GIL without aborting the process when Python exits meanwhile.
#pragma once

#include <Python.h>

#include <chrono>
#include <thread>

namespace toolrail {

// Before 3.14, an exiting Python ends a daemon thread that asks for the GIL by unwinding its
// stack, which aborts at the first `noexcept` frame. So the thread stops here instead, for the
// moment that the process has left. `call` must be plain C, which throws nothing else.
template <class Call>
void parking_at_exit(Call&& call) {
  struct Guard {
    bool returned = false;
    ~Guard() {
      while (!returned) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  } guard;
  call();
  guard.returned = true;
}

class ReleasedGil {
 public:
  ReleasedGil() : state_(PyEval_SaveThread()) {}
  ReleasedGil(const ReleasedGil&) = delete;
  ~ReleasedGil() noexcept(false) {
    parking_at_exit([&] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_;
};

}  // namespace toolrail
