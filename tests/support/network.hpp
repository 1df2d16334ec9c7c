// A network that misbehaves in every way that UCX may. It stands between ccl's proxies and the real UCX of this
// process.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

namespace test {

/// One may exist at a time. Messages pass untouched until it is told otherwise, and again after its end.
class network {
 public:
  using header = std::vector<unsigned char>;

  network();
  ~network();
  network(const network&) = delete;
  network& operator=(const network&) = delete;

  /// Holds each message back for a random time, so that later ones overtake it. Its buffer is read only when it
  /// leaves, and a large payload reaches the receiver's buffer late too.
  void scramble(uint32_t seed);

  /// How many messages have overtaken an earlier one to the same peer.
  size_t overtakes() const;

  /// How many connections have been opened, counted at each end.
  size_t connections() const;

  /// No message leaves between these two.
  void hold();
  void release();

  /// Returns once `count` proxies stand still. They do nothing at all until `resume_proxies`, which any thread may
  /// call.
  void pause_proxies(int count);
  void resume_proxies();

  /// Shows `change` the header of each message that is sent, until it returns true.
  void alter_one(std::function<bool(header&)> change);

  /// Whether `change` has returned true.
  bool altered() const;

  /// The next rank to close its network calls `then` just after, inside its ncclCommDestroy.
  void after_next_close(std::function<void()> then);
};

}  // namespace test
