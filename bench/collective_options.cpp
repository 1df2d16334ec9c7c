#include "collective_options.hpp"

#include <getopt.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <stdexcept>
#include <string_view>

namespace bench {
namespace {

constexpr const char* kHelp = R"(usage: %s [OPTION]...
Times the host collectives, with all ranks in this process. A LIST has commas; all but --sizes also take "all".

  -C, --collective LIST      all_reduce (default), reduce_scatter, all_gather, alltoall, broadcast, reduce, gather,
                             scatter, sendrecv
  -b, --minbytes SIZE        the first size of the larger buffer, with K, M or G for powers of 1024 (default 8)
  -e, --maxbytes SIZE        the limit of the sizes (default 32M)
  -f, --stepfactor N         from one size to the next (default 2)
      --sizes LIST           these sizes instead
      --per-block            sizes are those of `count` elements, not of the larger buffer
  -g, --ngpus N              ranks, dealt out over the devices (default 2)
  -d, --datatype LIST        int8, uint8, int32, uint32, int64, uint64, half, float (default), double, bfloat16,
                             f8e4m3, f8e5m2
  -o, --op LIST              sum (default), prod, max, min, avg
  -r, --root N               (default 0)
  -R, --local_register LIST  0 or plain (default), 2 or windows
  -n, --iters N              calls in a timed run (default 100, and fewer above 6 MiB)
  -w, --warmup_iters N       untimed calls before (default 1)
  -G, --cudagraph N          replays of a graph of those calls in a run (default 1); 0 times eager calls
  -c, --check N              single calls to check, besides every timed run (default 1); 0 checks nothing
  -T, --timeout N            give up when a row takes N seconds, or the set-up twice that (default: never)
      --out-of-place         leave out the runs in place
      --samples N            timed runs of each cell (default 5)
      --json FILE            also write the results to FILE, as they come
  -h, --help                 show this text
)";

enum { kSizes = 256, kPerBlock, kOutOfPlace, kSamples, kJson };
constexpr option kLongOptions[] = {{"collective", required_argument, nullptr, 'C'},
                                   {"minbytes", required_argument, nullptr, 'b'},
                                   {"maxbytes", required_argument, nullptr, 'e'},
                                   {"stepfactor", required_argument, nullptr, 'f'},
                                   {"sizes", required_argument, nullptr, kSizes},
                                   {"per-block", no_argument, nullptr, kPerBlock},
                                   {"ngpus", required_argument, nullptr, 'g'},
                                   {"datatype", required_argument, nullptr, 'd'},
                                   {"op", required_argument, nullptr, 'o'},
                                   {"root", required_argument, nullptr, 'r'},
                                   {"local_register", required_argument, nullptr, 'R'},
                                   {"iters", required_argument, nullptr, 'n'},
                                   {"warmup_iters", required_argument, nullptr, 'w'},
                                   {"cudagraph", required_argument, nullptr, 'G'},
                                   {"check", required_argument, nullptr, 'c'},
                                   {"timeout", required_argument, nullptr, 'T'},
                                   {"out-of-place", no_argument, nullptr, kOutOfPlace},
                                   {"samples", required_argument, nullptr, kSamples},
                                   {"json", required_argument, nullptr, kJson},
                                   {"help", no_argument, nullptr, 'h'},
                                   {}};

constexpr buffer_kind kBufferKinds[] = {{"plain", false}, {"windows", true}};
constexpr int kMostRanks = 64, kMostRepeats = 100000;
constexpr size_t kMostBytes = size_t{1} << 40;

[[noreturn]] void refuse(const char* flag, const std::string& wanted, std::string_view text) {
  throw std::invalid_argument(std::string(flag) + " takes " + wanted + ", not '" + std::string(text) + "'");
}

int number(const char* flag, std::string_view text, int least, int most) {
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < least || value > most) {
    refuse(flag, "a whole number from " + std::to_string(least) + " to " + std::to_string(most), text);
  }
  return value;
}

size_t size(const char* flag, std::string_view text) {
  size_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const std::string_view unit = text.substr(end - text.data());
  const size_t place = unit.size() == 1 ? std::string_view("KkMmGg").find(unit) : std::string_view::npos;
  const size_t shift = place == std::string_view::npos ? 0 : 10 * (place / 2 + 1);
  if (error != std::errc() || (shift == 0 && !unit.empty()) || value == 0 || value > kMostBytes >> shift) {
    refuse(flag, "a size from 1 to 1024G, such as 64K", text);
  }
  return value << shift;
}

std::vector<std::string_view> split(std::string_view list) {
  std::vector<std::string_view> words;
  for (size_t from = 0; from <= list.size(); from += words.back().size() + 1) {
    words.push_back(list.substr(from, list.find(',', from) - from));
  }
  return words;
}

template <class Entry, size_t Count>
std::vector<Entry> pick(const char* flag, const std::vector<std::string_view>& words, const Entry (&table)[Count]) {
  if (words.size() == 1 && words[0] == "all") return {table, table + Count};
  std::vector<Entry> picked;
  for (const std::string_view word : words) {
    const Entry* found = std::find_if(table, table + Count, [&](const Entry& each) { return word == each.name; });
    if (found == table + Count) {
      std::string names;
      for (const Entry& each : table) names += std::string(each.name) + ", ";
      refuse(flag, names + "or all", word);
    }
    picked.push_back(*found);
  }
  return picked;
}

std::vector<buffer_kind> pick_buffers(std::string_view list) {
  std::vector<std::string_view> words = split(list);
  for (std::string_view& word : words) {
    if (word == "0") word = "plain";
    if (word == "2") word = "windows";
  }
  return pick("-R", words, kBufferKinds);
}

}  // namespace

std::optional<collective_options> parse_collective_options(int argc, char** argv) {
  collective_options chosen;
  chosen.types = pick("-d", {"float"}, kTypes);
  chosen.buffers = pick_buffers("plain");
  size_t least = 8, most = size_t{32} << 20, factor = 2;
  const char* root = "0";
  for (;;) {
    const std::string word = optind < argc ? argv[optind] : "";
    // NOLINTNEXTLINE(concurrency-mt-unsafe)
    const int found = getopt_long(argc, argv, "+:C:b:e:f:g:d:o:r:R:n:w:G:c:T:h", kLongOptions, nullptr);
    if (found == -1) break;
    if (found == ':' || (found == kJson && *optarg == '\0')) throw std::invalid_argument(word + " needs a value");
    switch (found) {
      case 'C': chosen.collectives = pick("-C", split(optarg), kCollectives); break;
      case 'b': least = size("-b", optarg); break;
      case 'e': most = size("-e", optarg); break;
      case 'f': factor = number("-f", optarg, 2, 1 << 20); break;
      case kSizes:
        for (const std::string_view each : split(optarg)) chosen.sizes.push_back(size("--sizes", each));
        break;
      case kPerBlock: chosen.per_block = true; break;
      case 'g': chosen.ranks = number("-g", optarg, 1, kMostRanks); break;
      case 'd': chosen.types = pick("-d", split(optarg), kTypes); break;
      case 'o': chosen.ops = pick("-o", split(optarg), kOps); break;
      case 'r': root = optarg; break;
      case 'R': chosen.buffers = pick_buffers(optarg); break;
      case 'n': chosen.calls = number("-n", optarg, 1, kMostRepeats); break;
      case 'w': chosen.warm_ups = number("-w", optarg, 0, kMostRepeats); break;
      case 'G': chosen.replays = number("-G", optarg, 0, kMostRepeats); break;
      case 'c': chosen.checks = number("-c", optarg, 0, kMostRepeats); break;
      case 'T': chosen.patience_seconds = number("-T", optarg, 0, kMostRepeats); break;
      case kOutOfPlace: chosen.out_of_place_only = true; break;
      case kSamples: chosen.samples = number("--samples", optarg, 1, 1000); break;
      case kJson: chosen.json = optarg; break;
      case 'h': std::printf(kHelp, argv[0]); return std::nullopt;
      default: throw std::invalid_argument("unknown option '" + word + "'");
    }
  }
  if (optind < argc) throw std::invalid_argument("unexpected argument '" + std::string(argv[optind]) + "'");
  chosen.root = number("-r", root, 0, chosen.ranks - 1);
  if (chosen.sizes.empty()) {
    if (least > most) throw std::invalid_argument("-b is above -e, which is " + std::to_string(most));
    for (size_t bytes = least; bytes <= most; bytes *= factor) chosen.sizes.push_back(bytes);
  }
  return chosen;
}

}  // namespace bench
