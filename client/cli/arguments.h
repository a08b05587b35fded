// The command line of quark.
#pragma once

#include <array>
#include <filesystem>
#include <string>
#include <variant>

#include "client/cpp/client.h"

namespace quarkd::cli {

// Indexed by client::Method.
inline constexpr std::array<const char*, 5> kMethodNames = {"auto", "mg", "bicgstab", "cg", "gcr"};

enum class Command { kGenerate, kInspect, kSolve, kStatus };

struct Arguments {
  Command command = Command::kStatus;
  client::ConnectOptions connection;
  bool json = false;
  bool quiet = false;
  std::filesystem::path out;

  // For inspect and solve.
  std::filesystem::path gauge;
  client::LoadOptions load;

  // For generate.
  client::GenerateOptions generate;
  client::FileFormat format = client::FileFormat::kIldg;
  client::Precision precision = client::Precision::kDouble;

  // For solve.
  client::Operator dirac;
  client::PointSource source;
  client::Solver solver;
};

// Gives the exit status instead if it has printed help or an error.
std::variant<Arguments, int> ParseArguments(int argc, char** argv);

}  // namespace quarkd::cli
