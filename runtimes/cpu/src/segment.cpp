#include "segment.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <utility>
#include <vector>

#include "device.hpp"
#include "error.hpp"
#include "sanitizers.hpp"
#include "settings.hpp"

namespace ccl::cpu {
namespace {

constexpr off_t kArenaBytes = off_t{1} << 60;
constexpr size_t kDirtyBytes = 128 << 10;  // At each end: filling all would make a large allocation slow, and resident.
constexpr int kDirt = 0xa5;
constexpr size_t kRedZoneBytes = 64;
constexpr uint64_t kMagic = 0x316765732d6c6363;

/// Written at the first export, in the page before the data. A segment's offset is that of this page.
struct Header {
  uint64_t magic;
  size_t bytes;
  hipMemLocation location;
};

size_t page_bytes() { return static_cast<size_t>(getpagesize()); }
size_t mapped_bytes(size_t bytes) { return round_up(bytes + kRedZoneBytes, page_bytes()); }
off_t file_bytes(size_t bytes) { return static_cast<off_t>(page_bytes() + mapped_bytes(bytes)); }

/// The header's first byte stands for the whole segment.
bool lock_segment(int file, off_t offset, short type) {
  struct flock range {};
  range.l_type = type;
  range.l_whence = SEEK_SET;
  range.l_start = offset;
  range.l_len = 1;
  return fcntl(file, F_OFD_SETLK, &range) == 0;
}

/// A descriptor that closes itself.
struct File {
  int descriptor;

  explicit File(int opened) : descriptor(opened) {
    const bool exhausted = errno == EMFILE || errno == ENFILE;
    require(descriptor >= 0, exhausted ? hipErrorOperatingSystem : hipErrorInvalidValue);
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    if (descriptor >= 0) close(descriptor);
  }
};

/// A new open file description for a process's arena, after checking that it is that file.
int reopen(const SegmentName& name) {
  char path[64];
  std::snprintf(path, sizeof path, "/proc/%d/fd/%d", name.process, name.descriptor);
  struct stat status {};
  require(stat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_ino == name.inode);
  return ::open(path, O_RDWR | O_CLOEXEC);
}

struct Arena {
  struct Range {
    off_t offset;
    off_t bytes;
  };

  File file{memfd_create("ccl-cpu", MFD_CLOEXEC)};
  ino_t inode;
  std::mutex mutex;
  off_t end = 0;
  std::vector<Range> freed;  ///< Still in use elsewhere, when last looked at.
  size_t device_bytes[kMaxDevices] = {};

  Arena() {
    struct stat status {};
    require(ftruncate(file.descriptor, kArenaBytes) == 0 && fstat(file.descriptor, &status) == 0, hipErrorOutOfMemory);
    inode = status.st_ino;
  }

  void reclaim() {
    const auto try_reclaim = [&](const Range& range) {
      if (!lock_segment(file.descriptor, range.offset, F_WRLCK)) return false;
      fallocate(file.descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, range.offset, range.bytes);
      lock_segment(file.descriptor, range.offset, F_UNLCK);
      return true;
    };
    freed.erase(std::remove_if(freed.begin(), freed.end(), try_reclaim), freed.end());
  }
};

}  // namespace

Segment::Segment(int file, off_t offset, size_t bytes, hipMemLocation location, bool owned)
    : data_(static_cast<char*>(mmap(nullptr, mapped_bytes(bytes), PROT_READ | PROT_WRITE, MAP_SHARED, file,
                                    offset + static_cast<off_t>(page_bytes())))),
      offset_(offset),
      bytes_(bytes),
      location_(location),
      owned_(owned) {
  require(data_ != MAP_FAILED, hipErrorOutOfMemory);
  asan_forbid(data_ + bytes, mapped_bytes(bytes) - bytes);
}

Segment::~Segment() {
  asan_allow(data_ + bytes_, mapped_bytes(bytes_) - bytes_);
  munmap(data_, mapped_bytes(bytes_));
  if (!owned_) return;
  auto& arena = immortal<Arena>();
  const std::lock_guard lock(arena.mutex);
  if (location_.type == hipMemLocationTypeDevice) arena.device_bytes[location_.id] -= bytes_;
  arena.freed.push_back({offset_, file_bytes(bytes_)});
  arena.reclaim();
}

std::shared_ptr<Segment> Segment::create(size_t bytes, hipMemLocation location) {
  auto& arena = immortal<Arena>();
  std::unique_lock lock(arena.mutex);
  arena.reclaim();
  const bool on_device = location.type == hipMemLocationTypeDevice;
  require(bytes <= total_memory() - (on_device ? arena.device_bytes[location.id] : 0), hipErrorOutOfMemory);
  std::shared_ptr<Segment> segment(new Segment(arena.file.descriptor, arena.end, bytes, location, true));
  arena.end += file_bytes(bytes);
  if (on_device) arena.device_bytes[location.id] += bytes;
  lock.unlock();

  const size_t dirty = std::min(bytes, kDirtyBytes);
  fill_unwatched(segment->data_, kDirt, dirty);
  fill_unwatched(segment->data_ + bytes - dirty, kDirt, dirty);
  return segment;
}

size_t Segment::bytes_in_use(int device) {
  auto& arena = immortal<Arena>();
  const std::lock_guard lock(arena.mutex);
  return arena.device_bytes[device];
}

SegmentName Segment::export_name() const {
  require(owned_);
  const auto& arena = immortal<Arena>();
  const Header header{kMagic, bytes_, location_};
  require(pwrite(arena.file.descriptor, &header, sizeof header, offset_) == sizeof header, hipErrorOutOfMemory);
  return {getpid(), arena.file.descriptor, arena.inode, offset_};
}

// The descriptor's file position says which segment it stands for.
int Segment::export_descriptor() const {
  File file(reopen(export_name()));
  require(lock_segment(file.descriptor, offset_, F_RDLCK) && lseek(file.descriptor, offset_, SEEK_SET) == offset_,
          hipErrorOperatingSystem);
  return std::exchange(file.descriptor, -1);
}

std::shared_ptr<Segment> Segment::attach(int file, off_t offset) {
  Header header{};
  require(pread(file, &header, sizeof header, offset) == sizeof header && header.magic == kMagic);
  return std::shared_ptr<Segment>(new Segment(file, offset, header.bytes, header.location, false));
}

std::shared_ptr<Segment> Segment::open(const SegmentName& name) {
  require(name.process != getpid(), hipErrorInvalidContext);
  const File file(reopen(name));
  require(lock_segment(file.descriptor, name.offset, F_RDLCK));
  return attach(file.descriptor, name.offset);
}

std::shared_ptr<Segment> Segment::import_descriptor(int descriptor) {
  return attach(descriptor, lseek(descriptor, 0, SEEK_CUR));
}

// With an old size of 0, mremap duplicates a shared mapping, so no descriptor has to be kept for this.
void Segment::map_at(void* address) const {
  // UCX, once loaded, replaces the C library's mremap with one that drops the last argument.
  require(
      syscall(SYS_mremap, data_, 0L, bytes_, MREMAP_MAYMOVE | MREMAP_FIXED, address) == reinterpret_cast<long>(address),
      hipErrorOutOfMemory);
  require(mprotect(address, bytes_, PROT_NONE) == 0, hipErrorOutOfMemory);
}

}  // namespace ccl::cpu
