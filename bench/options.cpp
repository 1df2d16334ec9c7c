#include "options.hpp"

#include <getopt.h>

#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <stdexcept>
#include <string_view>

namespace bench {
namespace {

constexpr int kMaxSamples = 1000;
constexpr const char* kHelp =
    "  --quick        a few short runs: shows that it works, not how fast it is\n"
    "  --samples N    timed runs of each cell, 1 to 1000 (default 9, or 3 with --quick)\n"
    "  --filter TEXT  only the cells whose name contains TEXT\n"
    "  --json FILE    also write the results to FILE\n"
    "  --help         show this text\n";

int parse_samples(std::string_view text) {
  int samples = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), samples);
  if (error != std::errc() || end != text.data() + text.size() || samples < 1 || samples > kMaxSamples) {
    throw std::invalid_argument("--samples takes a whole number from 1 to 1000, not '" + std::string(text) + "'");
  }
  return samples;
}

/// Gives nothing for --help.
std::optional<options> parse(int argc, char** argv) {
  const option known[] = {{"quick", no_argument, nullptr, 'q'},        {"samples", required_argument, nullptr, 's'},
                          {"filter", required_argument, nullptr, 'f'}, {"json", required_argument, nullptr, 'j'},
                          {"help", no_argument, nullptr, 'h'},         {}};
  options chosen;
  std::optional<int> samples;
  for (;;) {
    const std::string word = optind < argc ? argv[optind] : "";
    const int found = getopt_long(argc, argv, "+:h", known, nullptr);  // NOLINT(concurrency-mt-unsafe)
    if (found == -1) break;
    if (found == ':' || (found == 'j' && *optarg == '\0')) throw std::invalid_argument(word + " needs a value");
    switch (found) {
      case 'q': chosen.quick = true; break;
      case 's': samples = parse_samples(optarg); break;
      case 'f': chosen.filter = optarg; break;
      case 'j': chosen.json = optarg; break;
      case 'h': return std::nullopt;
      default: throw std::invalid_argument("unknown option '" + word + "'");
    }
  }
  if (optind < argc) throw std::invalid_argument("unexpected argument '" + std::string(argv[optind]) + "'");
  chosen.samples = samples.value_or(chosen.quick ? 3 : chosen.samples);
  return chosen;
}

}  // namespace

int guard(const char* program, const std::function<void()>& body) {
  // Ranks that share a GPU need a hardware queue each. The runtimes read these when they start.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);  // NOLINT(concurrency-mt-unsafe)
  setenv("GPU_MAX_HW_QUEUES", "32", 0);            // NOLINT(concurrency-mt-unsafe)
  try {
    body();
    return 0;
  } catch (const std::invalid_argument& error) {
    std::fprintf(stderr, "%s: %s; see --help\n", program, error.what());
    return 2;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", program, error.what());
    return 1;
  }
}

int run(int argc, char** argv, const char* summary, const std::function<void(const options&)>& benchmark) {
  return guard(argv[0], [&] {
    if (const std::optional<options> chosen = parse(argc, argv)) {
      benchmark(*chosen);
    } else {
      std::printf("usage: %s [OPTION]...\n%s\n\n%s", argv[0], summary, kHelp);
    }
  });
}

}  // namespace bench
