// These macros return early from a function when an absl::Status or absl::StatusOr holds an error.
// They have no state, and work on any thread:
//
//   RANKMEM_RETURN_IF_ERROR(writer.Commit());
//   RANKMEM_ASSIGN_OR_RETURN(const SiteTable sites, reader.ReadSites(run));
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <utility>

#define RANKMEM_RETURN_IF_ERROR(expression)                                 \
  do {                                                                      \
    if (absl::Status failure = (expression); !failure.ok()) return failure; \
  } while (false)

// `target` may be a declaration. The macro is several statements, so it needs braces under an `if`.
#define RANKMEM_ASSIGN_OR_RETURN(target, expression) \
  RANKMEM_ASSIGN_OR_RETURN_AS(RANKMEM_JOIN(result_, __LINE__), target, expression)

// NOLINTBEGIN(bugprone-macro-parentheses): a declaration cannot stand in parentheses
#define RANKMEM_ASSIGN_OR_RETURN_AS(result, target, expression) \
  auto result = (expression);                                   \
  if (!result.ok()) return result.status();                     \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define RANKMEM_JOIN(a, b) RANKMEM_JOIN_EXPANDED(a, b)
#define RANKMEM_JOIN_EXPANDED(a, b) a##b
