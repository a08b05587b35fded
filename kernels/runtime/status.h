// Early returns for absl::Status and absl::StatusOr.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <utility>

#define QUARKD_RETURN_IF_ERROR(expression)                                \
  do {                                                                    \
    if (absl::Status quarkd_status = (expression); !quarkd_status.ok()) { \
      return quarkd_status;                                               \
    }                                                                     \
  } while (false)

#define QUARKD_JOIN_EXPANDED(a, b) a##b
#define QUARKD_JOIN(a, b) QUARKD_JOIN_EXPANDED(a, b)

// `target` may be a declaration, so it cannot stand in parentheses.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define QUARKD_ASSIGN_OR_RETURN(target, expression)          \
  auto QUARKD_JOIN(quarkd_result_, __LINE__) = (expression); \
  if (!QUARKD_JOIN(quarkd_result_, __LINE__).ok()) {         \
    return QUARKD_JOIN(quarkd_result_, __LINE__).status();   \
  }                                                          \
  target = *std::move(QUARKD_JOIN(quarkd_result_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)
