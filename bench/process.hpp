// What this process uses, as Linux tells it.
#pragma once

#include <string>
#include <vector>

namespace bench {

/// The CPU time so far of each thread that has this name, in microseconds.
std::vector<double> cpu_times(const std::string& thread_name);

int open_sockets();

/// Resident memory. A page that is mapped several times counts once.
double resident_mebibytes();

/// Raises the limit on descriptors as far as it may go.
void allow_many_descriptors();

}  // namespace bench
