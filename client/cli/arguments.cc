#include "client/cli/arguments.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <stdexcept>

namespace quarkd::cli {
namespace {

using client::Coarsening;

constexpr int kUsageError = 2;

// Values are read here, not by CLI11, which takes 010 as octal and rounds doubles twice. A mass
// must have the same bits in every client, or they would not share a setup.
// Each Parse throws std::invalid_argument with what it expected.

void Parse(const std::string& text, std::string& value) {
  if (text.empty()) throw std::invalid_argument("a value");
  value = text;
}

void Parse(const std::string& text, std::filesystem::path& value) {
  if (text.empty()) throw std::invalid_argument("a file name");
  value = text;
}

void Parse(const std::string& text, double& value) {
  if (!absl::SimpleAtod(text, &value)) throw std::invalid_argument("a number");
}

void Parse(const std::string& text, int& value) {
  if (!absl::SimpleAtoi(text, &value)) throw std::invalid_argument("a 32-bit integer");
}

void Parse(const std::string& text, uint64_t& value) {
  if (!absl::SimpleAtoi(text, &value)) throw std::invalid_argument("an integer from 0 to 2^64 - 1");
}

template <typename Number>
void Parse(const std::string& text, std::array<Number, 4>& values) {
  const std::vector<std::string> parts = absl::StrSplit(text, absl::ByAnyChar(",x"));
  if (parts.size() != 4) throw std::invalid_argument("four values in the order X,Y,Z,T");
  for (int mu = 0; mu < 4; ++mu) Parse(parts[mu], values[mu]);
}

template <typename Value>
void Parse(const std::string& text, std::optional<Value>& value) {
  Parse(text, value.emplace());
}

// `names` is indexed by the enumeration.
template <typename Enum>
void ParseChoice(const std::string& text, const std::vector<std::string>& names, Enum& value) {
  const auto found = std::find(names.begin(), names.end(), text);
  if (found == names.end()) throw std::invalid_argument("one of " + absl::StrJoin(names, ", "));
  value = static_cast<Enum>(found - names.begin());
}

void Parse(const std::string& text, client::Action& value) {
  for (const char* planned : {"twisted", "staggered", "asqtad", "hisq", "mobius", "eofa"}) {
    if (text == planned) {
      throw CLI::ValidationError("--action",
                                 text + " is not in this version, which has wilson and clover");
    }
  }
  ParseChoice(text, {"wilson", "clover"}, value);
}

void Parse(const std::string& text, client::Method& value) {
  ParseChoice(text, {kMethodNames.begin(), kMethodNames.end()}, value);
}

void Parse(const std::string& text, client::Smoother& value) {
  ParseChoice(text, {kSmootherNames.begin(), kSmootherNames.end()}, value);
}

void Parse(const std::string& text, client::VectorMethod& value) {
  ParseChoice(text, {kVectorMethodNames.begin(), kVectorMethodNames.end()}, value);
}

void Parse(const std::string& text, client::CoarsestSolver& value) {
  ParseChoice(text, {kCoarsestSolverNames.begin(), kCoarsestSolverNames.end()}, value);
}

void Parse(const std::string& text, client::FileFormat& value) {
  ParseChoice(text, {"ildg", "nersc"}, value);
}

void Parse(const std::string& text, client::Precision& value) {
  ParseChoice(text, {"double", "single"}, value);
}

void Parse(const std::string& text, client::PointSource& value) {
  constexpr std::string_view kPrefix = "point:";
  if (!text.starts_with(kPrefix)) throw std::invalid_argument("point:X,Y,Z,T");
  Parse(text.substr(kPrefix.size()), value.site);
}

template <typename Value>
void ParseOption(const std::string& name, const std::string& text, Value& value) {
  try {
    Parse(text, value);
  } catch (const std::invalid_argument& expected) {
    throw CLI::ValidationError(name,
                               absl::StrCat("expected ", expected.what(), " in '", text, "'"));
  }
}

template <typename Value>
CLI::Option* Add(CLI::App& app, const std::string& name, const char* type, Value& value,
                 const char* help) {
  const auto read = [name, &value](const CLI::results_t& texts) {
    ParseOption(name, texts.at(0), value);
    return true;
  };
  return app.add_option(name, CLI::callback_t(read), help)->type_name(type);
}

// An option with one value for each coarsening, finest first. "auto" leaves one to the daemon.
template <typename Value>
CLI::Option* AddPerLevel(CLI::App& app, const std::string& name, const char* type,
                         std::vector<Coarsening>& steps, Value Coarsening::*member,
                         const char* help) {
  const auto read = [name, &steps, member](const CLI::results_t& texts) {
    steps.resize(std::max(steps.size(), texts.size()));
    for (size_t level = 0; level < texts.size(); ++level) {
      if (texts[level] != "auto") ParseOption(name, texts[level], steps[level].*member);
    }
    return true;
  };
  return app.add_option(name, CLI::callback_t(read), help)
      ->type_name(type)
      ->expected(1, 2)
      ->allow_extra_args();
}

CLI::App& AddCommand(CLI::App& app, const char* name, Command command, Arguments& arguments,
                     const char* help) {
  CLI::App& sub = *app.add_subcommand(name, help);
  sub.preparse_callback([&arguments, command](size_t) { arguments.command = command; });
  sub.option_defaults()->group("Daemon and output");
  CLI::Option* server =
      Add(sub, "--server", "ADDRESS", arguments.connection.server,
          "unix:PATH or HOST:PORT (default: $QUARKD_SERVER, else your own daemon)");
  if (command != Command::kStatus) {
    Add(sub, "--backend", "NAME", arguments.connection.backend,
        "Start a private daemon on auto, cpu, cuda or emulated")
        ->excludes(server);
    sub.add_flag("-q,--quiet", arguments.quiet, "Show no progress");
  }
  sub.add_flag("--json", arguments.json, "Print one JSON object");
  sub.option_defaults()->group("Options");
  return sub;
}

void AddLoadOptions(CLI::App& app, client::LoadOptions& load) {
  app.option_defaults()->group("Loading the gauge file");
  Add(app, "--dims", "X,Y,Z,T", load.dims, "The extents, for a file that does not state them");
  app.add_flag("--reunitarise", load.reunitarise, "Project the links onto SU(3), as MILC does");
  app.add_flag("--ignore-checksum", load.ignore_checksum, "Accept a wrong checksum");
  app.add_flag("--ignore-unitarity", load.ignore_unitarity, "Accept links far from unitary");
}

void AddGenerateOptions(CLI::App& app, Arguments& arguments) {
  client::GenerateOptions& options = arguments.generate;
  Add(app, "--dims", "X,Y,Z,T", options.dims, "Even extents; 16x16x16x32 also works")->required();
  Add(app, "--beta", "BETA", options.beta, "The coupling of the Wilson gauge action")->required();
  Add(app, "--seed", "N", options.seed, "The same seed gives the same links (default: 1)");
  Add(app, "--sweeps", "N", options.sweeps, "Heatbath sweeps (default: enough to thermalise)");
  Add(app, "--overrelaxation", "N", options.overrelaxation, "Overrelaxation passes in each sweep");
  Add(app, "--out", "FILE", arguments.out, "The file to write")->required();
  const CLI::Option* format = Add(app, "--format", "NAME", arguments.format,
                                  "ildg or nersc (default: nersc for *.nersc, else ildg)");
  Add(app, "--precision", "NAME", arguments.precision, "double (default) or single");
  app.callback([&arguments, format] {
    if (format->empty() && arguments.out.extension() == ".nersc") {
      arguments.format = client::FileFormat::kNersc;
    }
  });
}

void AddOperatorOptions(CLI::App& app, client::Operator& dirac) {
  app.option_defaults()->group("Operator");
  Add(app, "--action", "NAME", dirac.action, "wilson or clover")->required();
  CLI::Option* mass = Add(app, "--mass", "M", dirac.mass, "The bare mass");
  Add(app, "--kappa", "K", dirac.kappa, "Names the mass 1/(2K) - 4")->excludes(mass);
  Add(app, "--csw", "C", dirac.csw, "The clover coefficient (default: 0)");
  Add(app, "--csw-t", "C", dirac.csw_t, "The same for planes that include time (default: --csw)");
  Add(app, "--xi", "XI", dirac.xi, "The anisotropy (default: 1)");
  Add(app, "--nu", "NU", dirac.nu, "The bare speed of light (default: 1)");
  Add(app, "--boundary", "X,Y,Z,T", dirac.boundary, "Angles in units of pi (default: 0,0,0,1)");
}

void AddSolverOptions(CLI::App& app, client::Solver& solver) {
  app.option_defaults()->group("Solver");
  Add(app, "--solver", "NAME", solver.method, "auto (default), mg, bicgstab, cg or gcr");
  Add(app, "--tol", "R", solver.tolerance, "The true relative residual (default: 1e-10)");
  Add(app, "--max-iterations", "N", solver.max_iterations, "Fail after this many iterations");
  Add(app, "--timeout", "SECONDS", solver.timeout_seconds, "Fail after this long");

  client::Multigrid& multigrid = solver.multigrid;
  std::vector<Coarsening>& steps = multigrid.coarsenings;
  app.option_defaults()->group(
      "Multigrid (automatic by default; where two values fit, the finest level comes first)");
  Add(app, "--mg-levels", "N", multigrid.levels, "2 or 3");
  AddPerLevel(app, "--mg-block", "X,Y,Z,T", steps, &Coarsening::block, "Sites per aggregate");
  AddPerLevel(app, "--mg-vectors", "N", steps, &Coarsening::vectors, "Near-null vectors");
  AddPerLevel(app, "--mg-vector-method", "NAME", steps, &Coarsening::vector_method,
              "relax, chebyshev or eigenvectors");
  AddPerLevel(app, "--mg-setup-iterations", "N", steps, &Coarsening::setup_iterations,
              "Relaxation steps that make the first vectors");
  AddPerLevel(app, "--mg-smoother", "NAME", steps, &Coarsening::smoother,
              "polynomial, ca-gcr or, on the finest level, sap");
  AddPerLevel(app, "--mg-smoother-steps", "N", steps, &Coarsening::smoother_steps,
              "Operator applications after each coarse correction");
  AddPerLevel(app, "--mg-coarse-tolerance", "R", steps, &Coarsening::coarse_tolerance,
              "The relative residual at which a coarse solve stops");
  AddPerLevel(app, "--mg-coarse-iterations", "N", steps, &Coarsening::coarse_iterations,
              "The iteration cap of a coarse solve");
  Add(app, "--mg-coarsest-solver", "NAME", multigrid.coarsest_solver, "gcr or ca-gcr");
  Add(app, "--mg-deflation", "N", multigrid.deflation,
      "Singular vectors that deflate the coarsest level; 0 for none");
  Add(app, "--mg-refinements", "N", multigrid.refinements, "Passes that improve the vectors");
  Add(app, "--mg-restart", "N", multigrid.restart, "Directions that the outer GCR keeps");
  Add(app, "--mg-seed", "N", multigrid.seed, "Of the random starting vectors");
  Add(app, "--mg-storage-bits", "N", multigrid.storage_bits,
      "16 or 32, for each real number in the preconditioner");
  app.add_flag("--mg-pinned", multigrid.pinned,
               "Build the setup from these options alone, and never improve it");
}

void AddSolveOptions(CLI::App& app, Arguments& arguments) {
  Add(app, "--gauge", "FILE", arguments.gauge, "An ILDG, SciDAC, NERSC, MILC or openQCD file")
      ->required();
  Add(app, "--source", "point:X,Y,Z,T", arguments.source, "The source (default: point:0,0,0,0)");
  Add(app, "--out", "FILE.npy", arguments.out,
      "Write (T,Z,Y,X, sink spin, source spin, sink colour, source colour)");
  AddOperatorOptions(app, arguments.dirac);
  AddSolverOptions(app, arguments.solver);
  AddLoadOptions(app, arguments.load);
  for (const char* planned : {"--gaussian", "--spatial-stout"}) {
    const auto refuse = [planned](const CLI::results_t&) -> bool {
      throw CLI::ValidationError(planned, "smearing is not in this version");
    };
    app.add_option(planned, CLI::callback_t(refuse))->group("");
  }
  app.callback([&arguments] {
    if (!arguments.dirac.mass && !arguments.dirac.kappa) {
      throw CLI::RequiredError("--mass or --kappa");
    }
    if (!arguments.out.empty() && arguments.out.extension() != ".npy") {
      throw CLI::ValidationError("--out", "propagators are written for NumPy, so end it in .npy");
    }
  });
}

}  // namespace

std::variant<Arguments, int> ParseArguments(int argc, char** argv) {
  Arguments arguments;
  CLI::App app("Lattice-QCD propagators from the quarkd daemon.", "quark");
  app.set_version_flag("--version", "quark " QUARKD_VERSION);
  app.require_subcommand(0, 1);
  app.failure_message([](const CLI::App*, const CLI::Error& error) {
    return absl::StrCat("quark: ", error.what(), "\nRun with --help for the options.\n");
  });

  AddGenerateOptions(
      AddCommand(app, "generate", Command::kGenerate, arguments, "Make a quenched gauge field"),
      arguments);
  CLI::App& inspect =
      AddCommand(app, "inspect", Command::kInspect, arguments, "Verify and describe a gauge file");
  Add(inspect, "file", "FILE", arguments.gauge, "An ILDG, SciDAC, NERSC, MILC or openQCD file")
      ->required();
  AddLoadOptions(inspect, arguments.load);
  AddSolveOptions(
      AddCommand(app, "solve", Command::kSolve, arguments, "Compute a point-source propagator"),
      arguments);
  AddCommand(app, "status", Command::kStatus, arguments, "Describe a running daemon");

  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) {
      throw CLI::RequiredError("a command (generate, inspect, solve or status)");
    }
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageError;
  }
  return arguments;
}

}  // namespace quarkd::cli
