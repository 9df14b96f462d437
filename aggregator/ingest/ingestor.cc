#include "aggregator/ingest/ingestor.h"

#include <fmt/format.h>

#include <map>
#include <utility>

#include "aggregator/model/status_macros.h"
#include "aggregator/notices/notices.h"
#include "aggregator/store/streams.h"
#include "proto/wire/protocol.h"

namespace rankmem {
namespace {

// Any clock is within this of any other, which keeps sums of times from overflowing.
bool IsPlausibleTime(int64_t time_ns) {
  constexpr int64_t kLimit = INT64_MAX / 2;
  return -kLimit < time_ns && time_ns < kLimit;
}

// Keeps all ranks together to about 4,000 messages a second.
uint32_t FlushIntervalMs(size_t ranks) { return std::min<size_t>(ranks / 4, 1000); }

absl::Status Check(const v1::Hello& hello) {
  if (hello.protocol_version() == 0 || hello.protocol_version() > wire::kProtocolVersion) {
    return absl::FailedPreconditionError(
        fmt::format("the rank speaks protocol version {}, and the aggregator 1 to {}; upgrade it",
                    hello.protocol_version(), wire::kProtocolVersion));
  }
  if (hello.run().empty() || hello.run().size() > wire::kMaxNameBytes) {
    return absl::InvalidArgumentError(
        fmt::format("a run's name must have 1 to {} bytes", wire::kMaxNameBytes));
  }
  if (hello.rank() >= hello.world_size() || hello.world_size() > wire::kMaxWorldSize) {
    return absl::InvalidArgumentError(
        fmt::format("rank {} of {} is not possible; the limit is {} ranks", hello.rank(),
                    hello.world_size(), wire::kMaxWorldSize));
  }
  if (hello.ByteSizeLong() > Ingestor::kMaxHelloBytes) {
    return absl::InvalidArgumentError(
        fmt::format("a Hello can have {} bytes at most", Ingestor::kMaxHelloBytes));
  }
  if (hello.stream_id() == 0 || hello.host().size() > wire::kMaxNameBytes ||
      hello.provenance().ByteSizeLong() > wire::kMaxNameBytes ||
      hello.simulated_gpu().size() > wire::kMaxNameBytes ||
      hello.command_id().size() > wire::kMaxNameBytes ||
      !IsPlausibleTime(hello.clock_offset_ns())) {
    return absl::InvalidArgumentError(
        "the Hello has no stream id, or an absurd host, clock, provenance, GPU or command id");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::IngestResponse> Ingestor::Receive(Link& link, const v1::IngestRequest& request,
                                                     int64_t received_ns,
                                                     std::optional<int64_t> now_ns) {
  if (request.has_hello() != (link.stream_ == 0)) {
    return absl::InvalidArgumentError("a stream's first message must be a Hello, and no other");
  }
  if (request.has_hello()) RANKMEM_RETURN_IF_ERROR(Connect(link, request.hello(), received_ns));
  Stream* stream = Find(link);
  if (!stream) return absl::UnavailableError("the store failed; connect again");
  RANKMEM_RETURN_IF_ERROR(stream->fault);

  RankPipeline& pipeline = *stream->pipeline;
  if (request.sent_ns() > 0 && IsPlausibleTime(request.sent_ns())) {
    pipeline.clock().AddSample(request.sent_ns(), received_ns);
  }
  for (const v1::Batch& batch : request.batches()) {
    if (const std::string& bytes = batch.repetition().pattern(); !bytes.empty()) {
      RANKMEM_ASSIGN_OR_RETURN(link.pattern_, patterns_.Share(bytes));
    }
    const absl::Status status =
        Write([&] { return pipeline.Apply(batch, link.pattern_, now_ns.value_or(received_ns)); });
    if (absl::IsInvalidArgument(status)) stream->fault = status;
    RANKMEM_RETURN_IF_ERROR(status);
  }
  v1::IngestResponse response;
  response.set_acknowledged(pipeline.sequence());
  // Only in answer to a batch: one with a checkpoint may be next in line.
  response.set_send_checkpoint(!request.batches().empty() && pipeline.needs_checkpoint());
  response.set_flush_interval_ms(FlushIntervalMs(streams_.size()));
  response.set_trace_steps(std::exchange(stream->steps_to_trace, 0));
  return response;
}

absl::StatusOr<v1::TraceStepsResponse> Ingestor::TraceSteps(const v1::TraceStepsRequest& request) {
  if (request.steps() > kMaxStepsToTrace) {
    return absl::InvalidArgumentError(
        fmt::format("at most {} steps can be traced at a time", kMaxStepsToTrace));
  }
  v1::TraceStepsResponse response;
  response.set_steps(std::max(request.steps(), 1U));
  response.set_earliest_step(UINT64_MAX);
  std::map<int64_t, store::Attempt> attempts;
  for (auto& [id, stream] : streams_) {
    const RankPipeline& pipeline = *stream.pipeline;
    if (stream.links == 0 || pipeline.ended() || pipeline.attempt().run_name != request.run())
      continue;
    stream.steps_to_trace = response.steps();
    response.set_ranks(response.ranks() + 1);
    response.set_earliest_step(std::min(response.earliest_step(), pipeline.open_step() + 1));
    attempts.try_emplace(pipeline.attempt().id, pipeline.attempt());
  }
  for (const auto& [id, attempt] : attempts) {
    RANKMEM_ASSIGN_OR_RETURN(v1::Notices found, notices::Find(db_, attempt));
    found.clear_not_ended();  // only a job that is running can be traced
    notices::Attach(found, response);
  }
  if (response.ranks() > 0) return response;
  return absl::FailedPreconditionError(
      fmt::format("no rank of a run '{}' is connected, and only a live job can be traced; `rankmem "
                  "runs` lists the runs",
                  request.run()));
}

absl::StatusOr<v1::DeleteRunResponse> Ingestor::DeleteRun(const v1::DeleteRunRequest& request) {
  RANKMEM_ASSIGN_OR_RETURN(const auto latest, store::FindAttempt(db_, request.run(), std::nullopt));
  if (!latest)
    return absl::NotFoundError(
        fmt::format("there is no run '{}'; `rankmem runs` lists them", request.run()));
  if (const auto sites = run_sites_.find(request.run());
      sites != run_sites_.end() && !sites->second.expired()) {
    return absl::FailedPreconditionError(
        fmt::format("run '{}' has connected ranks; stop its job first", request.run()));
  }
  v1::DeleteRunResponse response;
  // A run whose rows are damaged has no notices, and can still be deleted.
  notices::Attach(notices::Find(db_, *latest).value_or(v1::Notices()), response);
  RANKMEM_RETURN_IF_ERROR(Write([&] {
    const absl::StatusOr<uint32_t> attempts = store::DeleteRun(db_, latest->run);
    response.set_attempts(attempts.value_or(0));
    return attempts.status();
  }));
  board_.Forget(request.run());
  return response;
}

void Ingestor::Recover(int64_t now_ns) {
  Write([&]() -> absl::Status {
    RANKMEM_ASSIGN_OR_RETURN(interrupted_, store::InterruptedStreams(db_));
    return RecoverSome(now_ns);
  }).IgnoreError();
}

absl::Status Ingestor::RecoverSome(int64_t now_ns) {
  std::erase_if(interrupted_, [&](uint64_t stream) { return streams_.contains(stream); });
  for (size_t count = 0; count < kRecoveriesAtOnce && !interrupted_.empty(); ++count) {
    const uint64_t stream = interrupted_.back();
    interrupted_.pop_back();
    RANKMEM_ASSIGN_OR_RETURN(const auto hello, store::ReadHello(db_, stream));
    if (!hello) continue;
    RANKMEM_ASSIGN_OR_RETURN(const auto pipeline, MakePipeline(*hello, now_ns));
    RANKMEM_RETURN_IF_ERROR(pipeline->Suspend(now_ns));
    pipeline->SetConnected(false, now_ns);
  }
  return absl::OkStatus();
}

absl::Status Ingestor::CheckRoom(const v1::Hello& hello) const {
  const bool new_run = !run_sites_.contains(hello.run());
  if (streams_.size() < kMaxConnectedRanks && (!new_run || run_sites_.size() < kMaxConnectedRuns))
    return absl::OkStatus();
  return absl::ResourceExhaustedError(
      fmt::format("the aggregator is at its limit of {} connected ranks or {} connected runs",
                  kMaxConnectedRanks, kMaxConnectedRuns));
}

absl::Status Ingestor::Connect(Link& link, const v1::Hello& hello, int64_t now_ns) {
  RANKMEM_RETURN_IF_ERROR(Check(hello));
  if (const auto known = streams_.find(hello.stream_id()); known != streams_.end()) {
    const RankPipeline& pipeline = *known->second.pipeline;
    if (pipeline.attempt().run_name != hello.run() || pipeline.rank() != hello.rank()) {
      return absl::InvalidArgumentError(
          fmt::format("stream {} belongs to another rank", hello.stream_id()));
    }
  } else {
    RANKMEM_RETURN_IF_ERROR(CheckRoom(hello));
    RANKMEM_RETURN_IF_ERROR(Write([&]() -> absl::Status {
      RANKMEM_ASSIGN_OR_RETURN(auto pipeline, MakePipeline(hello, now_ns));
      RANKMEM_RETURN_IF_ERROR(pipeline->NoteSilence(0));
      streams_[hello.stream_id()].pipeline = std::move(pipeline);
      return absl::OkStatus();
    }));
  }
  Stream& stream = streams_[hello.stream_id()];
  ++stream.links;
  link.stream_ = hello.stream_id();
  link.epoch_ = epoch_;
  stream.pipeline->SetConnected(true, now_ns);
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<RankPipeline>> Ingestor::MakePipeline(const v1::Hello& hello,
                                                                     int64_t now_ns) {
  RANKMEM_ASSIGN_OR_RETURN(store::Enrolment enrolment, store::Enrol(db_, hello, now_ns));
  if (const v1::Rank& rank = enrolment.rank.description; !rank.has_provenance())
    board_.SetSimulated(enrolment.attempt, rank.has_simulated_gpu());
  RecallPeaks(enrolment);
  std::shared_ptr<RunSites> sites = run_sites_[hello.run()].lock();
  if (!sites) {
    RANKMEM_ASSIGN_OR_RETURN(SiteTable stored, store::ReadSites(db_, enrolment.attempt.run));
    run_sites_[hello.run()] = sites = std::make_shared<RunSites>(std::move(stored));
  }
  std::shared_ptr<ClockOffset> clock = clocks_[enrolment.rank.clock].lock();
  if (!clock) {
    clocks_[enrolment.rank.clock] = clock = std::make_shared<ClockOffset>(hello.clock_offset_ns());
  }
  auto pipeline = std::make_unique<RankPipeline>(db_, board_, std::move(enrolment), hello,
                                                 std::move(sites), std::move(clock));
  RANKMEM_RETURN_IF_ERROR(pipeline->Resume(patterns_));
  return pipeline;
}

void Ingestor::RecallPeaks(const store::Enrolment& enrolment) {
  const auto& [attempt, row] = enrolment;
  if (row.sequence == 0 || row.description.has_provenance()) return;
  board_.NoteOldPeak(attempt, row.description.rank(), kCpu, row.cpu_peak_bytes);
  board_.NoteOldPeak(attempt, row.description.rank(), row.gpu_of_peak, row.gpu_peak_bytes);
}

void Ingestor::Disconnect(Link& link, int64_t now_ns) {
  Stream* stream = Find(link);
  const uint64_t id = std::exchange(link.stream_, 0);
  if (!stream || --stream->links > 0) return;
  RankPipeline& pipeline = *stream->pipeline;
  // The rank's whole machine may have died, and this is all that will ever be known.
  Write([&] { return pipeline.Suspend(now_ns); }).IgnoreError();
  Write([&] { return pipeline.NoteSilence(now_ns); }).IgnoreError();
  pipeline.SetConnected(false, now_ns);
  streams_.erase(id);
}

void Ingestor::Tick(int64_t now_ns) {
  std::set<int64_t> live;
  for (const auto& [id, stream] : streams_) {
    RankPipeline& pipeline = *stream.pipeline;
    live.insert(pipeline.attempt().id);
    if (!pipeline.is_between_steps() && now_ns - pipeline.last_stored_ns() >= kOpenStepIntervalNs) {
      Write([&] { return pipeline.StoreOpenStep(now_ns); }).IgnoreError();
    }
  }
  Write([&] { return RecoverSome(now_ns); }).IgnoreError();
  Write([&] { return store::Thin(db_, retention_, live, now_ns); }).IgnoreError();
  const auto unused = [](const auto& entry) { return entry.second.expired(); };
  absl::erase_if(run_sites_, unused);
  absl::erase_if(clocks_, unused);
  patterns_.Prune();
  board_.Prune(now_ns);
}

absl::Status Ingestor::Commit(int64_t now_ns) {
  if (store_failure_.ok() && db_.in_transaction()) store_failure_ = db_.Run("COMMIT");
  if (store_failure_.ok()) return absl::OkStatus();

  if (db_.in_transaction()) db_.Run("ROLLBACK").IgnoreError();
  // What is in memory is now ahead of the store.
  for (const auto& [id, stream] : streams_) stream.pipeline->SetConnected(false, now_ns);
  streams_.clear();
  ++epoch_;
  return std::exchange(store_failure_, absl::OkStatus());
}

Ingestor::Stream* Ingestor::Find(const Link& link) {
  const auto found = streams_.find(link.stream_);
  return link.epoch_ == epoch_ && found != streams_.end() ? &found->second : nullptr;
}

absl::Status Ingestor::Write(absl::FunctionRef<absl::Status()> write) {
  if (store_failure_.ok() && !db_.in_transaction()) store_failure_ = db_.Run("BEGIN IMMEDIATE");
  RANKMEM_RETURN_IF_ERROR(store_failure_);
  absl::Status status = write();
  if (!absl::IsInvalidArgument(status)) store_failure_ = status;
  return status;
}

}  // namespace rankmem
