#include "client/probe/torch/annotation_hook.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include "client/probe/core/session.h"

#ifndef NDEBUG
#error "RecordFunction's layout depends on NDEBUG, which torch's builds define"
#endif

namespace rankmem::probe {
namespace {

std::unique_ptr<at::ObserverContext> OnAnnotationBegin(const at::RecordFunction& scope) {
  // An asynchronous scope, such as a collective's, does not enclose what its thread does next.
  if (scope.isAsync()) return nullptr;
  WithTracker([&](Tracker& tracker, ThreadScopes& thread) {
    tracker.BeginAnnotation(thread, &scope, scope.name());
  });
  return nullptr;
}

void OnAnnotationEnd(const at::RecordFunction& scope, at::ObserverContext* /*unused*/) {
  WithTracker([&](Tracker& tracker, ThreadScopes&) { tracker.EndAnnotation(&scope); });
}

at::RecordFunctionCallback AnnotationCallback() {
  return at::RecordFunctionCallback(OnAnnotationBegin, OnAnnotationEnd)
      .scopes({at::RecordScope::USER_SCOPE});
}

// The dispatcher passes every operator through this key, also one that has no tensors.
constexpr c10::DispatchKey kInterceptedKey = c10::DispatchKey::BackendSelect;

// An annotation remembers the callbacks that it began with, and so also reports its end.
void BeginWithCallback(const c10::OperatorHandle& begin, c10::DispatchKeySet keys,
                       torch::jit::Stack* arguments) {
  const at::CallbackHandle callback = at::addThreadLocalCallback(AnnotationCallback());
  const auto remove = c10::make_scope_exit([&] { at::removeCallback(callback); });
  begin.redispatchBoxed(
      keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kInterceptedKey), arguments);
}

}  // namespace

void ReportScriptedAnnotations() {
  static auto& library =
      *new torch::Library(torch::Library::IMPL, "profiler", kInterceptedKey, __FILE__, __LINE__);
  for (const char* name : {"_record_function_enter", "_record_function_enter_new"})
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<&BeginWithCallback>());
}

void ReportAllAnnotations() { at::addGlobalCallback(AnnotationCallback()); }

}  // namespace rankmem::probe
