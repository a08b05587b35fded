// What quark prints on standard output: a table for people, or one JSON object.
#pragma once

#include <string>

#include "client/cpp/types.h"

namespace quarkd::cli {

// The stages of a solve as the client saw them. With the job's own, they add up to the wall time.
struct ClientTimes {
  double connect_seconds = 0;
  double load_seconds = 0;
  double fetch_seconds = 0;
  double wall_seconds = 0;
};

std::string Describe(const client::GaugeInfo& info, bool json);
std::string Describe(const client::GaugeInfo& info, const client::SolveResult& result,
                     const ClientTimes& times, bool json);
std::string Describe(const std::string& address, const client::DaemonStatus& status, bool json);

}  // namespace quarkd::cli
