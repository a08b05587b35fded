// The command line of quark.
#pragma once

#include <array>
#include <filesystem>
#include <string>
#include <variant>

#include "client/cpp/client.h"

namespace quarkd::cli {

// Each is indexed by the client library's enumeration of that name.
inline constexpr std::array kMethodNames = {"auto", "mg", "bicgstab", "cg", "gcr"};
inline constexpr std::array kSmootherNames = {"auto", "polynomial", "ca-gcr", "sap"};
inline constexpr std::array kVectorMethodNames = {"auto", "relax", "chebyshev", "eigenvectors"};
inline constexpr std::array kCoarsestSolverNames = {"auto", "gcr", "ca-gcr"};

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
