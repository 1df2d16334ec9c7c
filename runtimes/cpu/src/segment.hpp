// Physical memory that processes can share.
//
// All of a process's segments are ranges of one sparse memfd, so they cost one descriptor together, and no offset is
// used twice. Whoever else uses a range holds a read lock on it, through an open file description of their own. Such a
// lock lasts while a descriptor or a mapping refers to that description, and ends with its process. The owner gives a
// freed range back to the system only when it can get the write lock.
#pragma once

#include <hip/hip_runtime_api.h>
#include <sys/types.h>

#include <memory>

namespace ccl::cpu {

constexpr size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

/// How another process finds a segment, while its owner lives.
struct SegmentName {
  pid_t process;
  int descriptor;
  ino_t inode;
  off_t offset;
};

class Segment {
 public:
  /// New memory, of which the ends are not zero. Throws hipErrorOutOfMemory.
  static std::shared_ptr<Segment> create(size_t bytes, hipMemLocation location);

  /// Throws hipErrorInvalidContext for this process's own name, hipErrorInvalidValue for one that is stale or garbage.
  static std::shared_ptr<Segment> open(const SegmentName& name);

  /// Takes what export_descriptor() gave, in any process, and leaves it open.
  static std::shared_ptr<Segment> import_descriptor(int descriptor);

  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment();

  /// Only the owner can export; for others these throw. The descriptor keeps the memory alive.
  SegmentName export_name() const;
  int export_descriptor() const;

  /// Maps the segment once more, over `address`, with no access.
  void map_at(void* address) const;

  char* data() const { return data_; }
  size_t bytes() const { return bytes_; }
  hipMemLocation location() const { return location_; }

  /// The bytes of this process's own live segments on a device.
  static size_t bytes_in_use(int device);

 private:
  Segment(int file, off_t offset, size_t bytes, hipMemLocation location, bool owned);
  static std::shared_ptr<Segment> attach(int file, off_t offset);

  char* data_;
  off_t offset_;
  size_t bytes_;
  hipMemLocation location_;
  bool owned_;
};

}  // namespace ccl::cpu
