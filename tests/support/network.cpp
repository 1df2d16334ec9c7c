// This program defines some of UCX's functions, so ccl's calls come here first.
#include "support/network.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <list>
#include <map>
#include <mutex>
#include <random>
#include <thread>

#include "support/catch.hpp"

#if CCL_TEST_UCX
#include <ucp/api/ucp.h>
#endif

namespace {

using steady = std::chrono::steady_clock;

struct behaviour {
  bool scrambles = false;
  bool holds = false;
  bool pauses = false;
  bool altered = false;
  size_t overtakes = 0;
  size_t connections = 0;
  std::function<bool(test::network::header&)> change;
  std::function<void()> after_close;
  std::minstd_rand random;
};

std::mutex lock;
std::condition_variable changed;
behaviour now;
int paused = 0;
/// For each of UCX's workers, what ends its sleep.
std::map<const void*, std::function<void()>> alarms;

#if CCL_TEST_TSAN
// UCX's hooks hide mmap and munmap from TSan, which then takes the next use of an address for a race.
const int hooks_are_off = setenv("UCX_MEM_EVENTS", "no", 0);
#endif

}  // namespace

namespace test {

network::network() = default;

network::~network() {
  const std::lock_guard<std::mutex> guard(lock);
  now = {};
  changed.notify_all();
}

void network::scramble(uint32_t seed) {
  const std::lock_guard<std::mutex> guard(lock);
  now.scrambles = true;
  now.random.seed(seed);
}

size_t network::overtakes() const {
  const std::lock_guard<std::mutex> guard(lock);
  return now.overtakes;
}

size_t network::connections() const {
  const std::lock_guard<std::mutex> guard(lock);
  return now.connections;
}

void network::hold() {
  const std::lock_guard<std::mutex> guard(lock);
  now.holds = true;
}

void network::release() {
  const std::lock_guard<std::mutex> guard(lock);
  now.holds = false;
}

void network::pause_proxies(int count) {
  std::unique_lock<std::mutex> guard(lock);
  now.pauses = true;
  for (const auto& [worker, wake] : alarms) wake();
  REQUIRE(changed.wait_for(guard, std::chrono::seconds(30), [&] { return paused == count; }));
}

void network::resume_proxies() {
  const std::lock_guard<std::mutex> guard(lock);
  now.pauses = false;
  changed.notify_all();
}

void network::alter_one(std::function<bool(header&)> change) {
  const std::lock_guard<std::mutex> guard(lock);
  now.change = std::move(change);
  now.altered = false;
}

bool network::altered() const {
  const std::lock_guard<std::mutex> guard(lock);
  return now.altered;
}

void network::after_next_close(std::function<void()> then) {
  const std::lock_guard<std::mutex> guard(lock);
  now.after_close = std::move(then);
}

}  // namespace test

#if CCL_TEST_UCX

// UCX 1.13 leaks a table when it fails to attach the shared memory of a peer that has gone. A worker or an endpoint
// that ccl forgets still shows, by what libucp allocates for it.
extern "C" const char* __lsan_default_suppressions() { return "leak:libuct.so"; }

// Clang 14's sanitizers guess the size of a loaded library's thread-local storage, and crash when they guess wrong.
extern "C" const char* __asan_default_options() { return "intercept_tls_get_addr=0"; }
extern "C" const char* __tsan_default_options() { return "intercept_tls_get_addr=0"; }

// UCX's own function of that name. This program does not link UCX: the library loads it.
#define REAL(function)                                                                            \
  [] {                                                                                            \
    static const auto found = reinterpret_cast<decltype(&function)>(dlsym(RTLD_NEXT, #function)); \
    return found;                                                                                 \
  }()

namespace {

/// A send, or the fetch of a large payload, that UCX has not been told of yet.
struct operation {
  ucp_worker_h worker;
  /// Null for a fetch.
  ucp_ep_h endpoint;
  steady::time_point due;
  std::function<ucs_status_ptr_t()> start;
  std::function<void(ucs_status_t)> complete;
};

/// In the order of their calls.
std::list<operation> withheld;
std::map<ucp_ep_h, ucp_worker_h> workers;
/// UCX may read a header for as long as its send lasts.
std::list<test::network::header> altered_headers;
/// The request that a withheld operation goes by.
int stand_in;

steady::time_point pick_due_time(bool large) {
  if (!now.scrambles) return {};
  const unsigned longest_us = large || now.random() % 8 == 0 ? 8000 : 500;
  return steady::now() + std::chrono::microseconds(now.random() % longest_us);
}

/// Takes out the worker's operation that has been due for longest, if there is one.
std::list<operation> take_due(ucp_worker_h worker) {
  auto chosen = withheld.end();
  for (auto each = withheld.begin(); each != withheld.end(); ++each) {
    const bool may_start = each->worker == worker && !(now.holds && each->endpoint != nullptr);
    if (may_start && (chosen == withheld.end() || each->due < chosen->due)) chosen = each;
  }
  std::list<operation> taken;
  if (chosen == withheld.end() || chosen->due > steady::now()) return taken;
  now.overtakes += chosen->endpoint != nullptr && std::any_of(withheld.begin(), chosen, [&](const operation& earlier) {
                     return earlier.endpoint == chosen->endpoint;
                   });
  taken.splice(taken.end(), withheld, chosen);
  return taken;
}

void start(const operation& due) {
  ucs_status_ptr_t request = due.start();
  if (!UCS_PTR_IS_PTR(request)) due.complete(UCS_PTR_STATUS(request));
}

}  // namespace

ucs_status_t ucp_worker_create(ucp_context_h context, const ucp_worker_params_t* params, ucp_worker_h* worker_p) {
  const ucs_status_t status = REAL(ucp_worker_create)(context, params, worker_p);
  const std::lock_guard<std::mutex> guard(lock);
  if (status == UCS_OK) alarms[*worker_p] = [worker = *worker_p] { REAL(ucp_worker_signal)(worker); };
  return status;
}

void ucp_worker_destroy(ucp_worker_h worker) {
  std::function<void()> then;
  {
    const std::lock_guard<std::mutex> guard(lock);
    alarms.erase(worker);
    then.swap(now.after_close);
  }
  REAL(ucp_worker_destroy)(worker);
  if (then) then();
}

ucs_status_t ucp_ep_create(ucp_worker_h worker, const ucp_ep_params_t* params, ucp_ep_h* ep_p) {
  const ucs_status_t status = REAL(ucp_ep_create)(worker, params, ep_p);
  const std::lock_guard<std::mutex> guard(lock);
  if (status == UCS_OK) workers[*ep_p] = worker;
  ++now.connections;
  return status;
}

ucs_status_ptr_t ucp_am_send_nbx(ucp_ep_h ep, unsigned id, const void* header, size_t header_length, const void* buffer,
                                 size_t count, const ucp_request_param_t* param) {
  std::unique_lock<std::mutex> guard(lock);
  if (now.change && !now.altered) {
    const auto* bytes = static_cast<const unsigned char*>(header);
    test::network::header copy(bytes, bytes + header_length);
    now.altered = now.change(copy);
    if (now.altered) {
      header_length = copy.size();
      header = altered_headers.emplace_back(std::move(copy)).data();
    }
  }
  const auto send = [=, how = *param] {
    return REAL(ucp_am_send_nbx)(ep, id, header, header_length, buffer, count, &how);
  };
  if (!now.scrambles && !now.holds) {
    guard.unlock();
    return send();
  }
  withheld.push_back({workers.at(ep), ep, pick_due_time(count > 0 && now.random() % 2 == 0), send,
                      [how = *param](ucs_status_t status) { how.cb.send(&stand_in, status, how.user_data); }});
  return &stand_in;
}

ucs_status_ptr_t ucp_am_recv_data_nbx(ucp_worker_h worker, void* data_desc, void* buffer, size_t count,
                                      const ucp_request_param_t* param) {
  const auto fetch = [=, how = *param] { return REAL(ucp_am_recv_data_nbx)(worker, data_desc, buffer, count, &how); };
  std::unique_lock<std::mutex> guard(lock);
  if (!now.scrambles) {
    guard.unlock();
    return fetch();
  }
  withheld.push_back({worker, nullptr, pick_due_time(true), fetch, [count, how = *param](ucs_status_t status) {
                        how.cb.recv_am(&stand_in, status, count, how.user_data);
                      }});
  return &stand_in;
}

unsigned ucp_worker_progress(ucp_worker_h worker) {
  std::unique_lock<std::mutex> guard(lock);
  if (now.pauses) {
    ++paused;
    changed.notify_all();
    changed.wait(guard, [] { return !now.pauses; });
    --paused;
  }
  const std::list<operation> due = take_due(worker);
  guard.unlock();
  for (const operation& each : due) start(each);
  return static_cast<unsigned>(due.size()) + REAL(ucp_worker_progress)(worker);
}

// No event would wake a worker for what is withheld, so it gets a short nap in place of its sleep.
ucs_status_t ucp_worker_arm(ucp_worker_h worker) {
  std::unique_lock<std::mutex> guard(lock);
  const bool busy =
      std::any_of(withheld.begin(), withheld.end(), [&](const operation& each) { return each.worker == worker; });
  guard.unlock();
  if (!busy) return REAL(ucp_worker_arm)(worker);
  std::this_thread::sleep_for(std::chrono::microseconds(50));
  return UCS_ERR_BUSY;
}

// What is withheld from a connection is lost when that is cut.
ucs_status_ptr_t ucp_ep_close_nbx(ucp_ep_h ep, const ucp_request_param_t* param) {
  std::list<operation> ended;
  {
    const std::lock_guard<std::mutex> guard(lock);
    for (auto each = withheld.begin(); each != withheld.end();) {
      const auto here = each++;
      if (here->endpoint == ep || (here->endpoint == nullptr && here->worker == workers.at(ep))) {
        ended.splice(ended.end(), withheld, here);
      }
    }
    workers.erase(ep);
  }
  for (const operation& each : ended) {
    if (each.endpoint == nullptr) {
      start(each);
    } else {
      each.complete(UCS_ERR_CANCELED);
    }
  }
  return REAL(ucp_ep_close_nbx)(ep, param);
}

void ucp_request_free(void* request) {
  if (request != &stand_in) REAL(ucp_request_free)(request);
}

#endif
