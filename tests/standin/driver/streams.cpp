// The stand-in's streams, events and graphs.
#include <algorithm>
#include <map>
#include <thread>
#include <utility>

#include "standin.hpp"

struct CUstream_st {
  CUcontext context;
  /// Whether it and the legacy stream wait for each other.
  bool blocking;
  bool legacy = false;
  standin::Position position = {};
};

struct CUevent_st {
  CUcontext context;
  standin::Position position = {};
};

struct CUuserObject_st {
  std::shared_ptr<void> data;
};

struct CUgraph_st {
  CUstream origin;
  CUstreamCaptureMode mode;
  bool invalidated = false;
  std::vector<std::function<void()>> steps = {};
  std::vector<std::shared_ptr<void>> user_objects = {};
};

struct CUgraphExec_st {
  std::shared_ptr<const CUgraph_st> graph;
};

namespace standin {
namespace {

auto& streams = immortal<std::set<CUstream>>();
// Keyed by no thread for the legacy stream.
auto& default_streams = immortal<std::map<std::pair<CUcontext, std::thread::id>, CUstream>>();
// Of streams that were destroyed with work still queued.
auto& orphans = immortal<std::vector<std::shared_ptr<Work>>>();
thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
int waits_until_drop = 0;

/// Calls `visit` on `work` after all that it waits for, and marks each as done, until `visit`
/// returns false. Iterative, since a queue can be long.
bool drain(const std::shared_ptr<Work>& work, const auto& visit) {
  std::vector<std::shared_ptr<Work>> path{work};
  while (!path.empty()) {
    const std::shared_ptr<Work> top = path.back();
    if (top && !top->after.empty()) {
      path.push_back(top->after.back());
      continue;
    }
    if (top && top->action && !visit(*top)) return false;
    path.pop_back();
    if (!path.empty() && !path.back()->after.empty()) path.back()->after.pop_back();
  }
  return true;
}

void finish(const std::shared_ptr<Work>& work) {
  drain(work, [](Work& next) {
    std::exchange(next.action, nullptr)();
    return true;
  });
}

bool is_default(CUstream handle) { return reinterpret_cast<std::uintptr_t>(handle) <= 2; }

CUstream find_stream(CUstream handle) {
  if (!is_default(handle)) {
    require(streams.contains(handle), CUDA_ERROR_INVALID_HANDLE);
    return handle;
  }
  const bool legacy = handle != CU_STREAM_PER_THREAD;
  CUcontext context = current_context();
  CUstream& stream =
      default_streams[{context, legacy ? std::thread::id() : std::this_thread::get_id()}];
  if (stream == nullptr) streams.insert(stream = new CUstream_st{context, !legacy, legacy});
  return stream;
}

[[noreturn]] void invalidate(CUgraph graph, CUresult error) {
  graph->invalidated = true;
  throw Refusal(error);
}

/// The capture that makes `stream` unusable, if it is a legacy stream.
CUgraph capture_blocking(CUstream stream) {
  for (CUstream other : streams) {
    const bool coupled = stream->legacy && other->blocking && other->context == stream->context;
    if (coupled && is_captured(other)) return other->position.graph;
  }
  return nullptr;
}

/// The work now on a stream, for the host to ask about.
std::shared_ptr<Work> work_on(CUstream stream) {
  if (is_captured(stream))
    invalidate(stream->position.graph, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  require_unsafe_calls_allowed();
  return enqueue(stream, nullptr).last;
}

std::shared_ptr<Work> work_on(CUevent event) {
  require(event->position.graph == nullptr, CUDA_ERROR_CAPTURED_EVENT);
  require_unsafe_calls_allowed();
  return event->position.last;
}

CUstreamCaptureStatus capture_status(CUstream stream) {
  require(capture_blocking(stream) == nullptr, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (!is_captured(stream)) return CU_STREAM_CAPTURE_STATUS_NONE;
  return stream->position.graph->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                             : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

void wait(CUstream stream, const Position& awaited) {
  Position& position = stream->position;
  if (awaited.graph == nullptr) {
    if (is_captured(stream)) invalidate(position.graph, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    enqueue(stream, nullptr).last->after.push_back(awaited.last);
    return;
  }
  if (stream->legacy) invalidate(awaited.graph, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (is_captured(stream) && position.graph != awaited.graph) {
    invalidate(position.graph, CUDA_ERROR_STREAM_CAPTURE_MERGE);
  }
  position.graph = awaited.graph;
  position.steps.insert(awaited.steps.begin(), awaited.steps.end());
}

}  // namespace

CUstream resolve(CUstream handle) {
  CUstream stream = find_stream(handle);
  require(stream->context == current_context(), CUDA_ERROR_INVALID_CONTEXT);
  return stream;
}

Position enqueue(CUstream stream, std::function<void()> action) {
  Position& position = stream->position;
  if (is_captured(stream)) {
    require(!position.graph->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    if (action) {
      position.steps.insert(position.graph->steps.size());
      position.graph->steps.push_back(std::move(action));
    }
    return position;
  }
  if (CUgraph graph = capture_blocking(stream))
    invalidate(graph, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  auto work = std::make_shared<Work>(Work{std::move(action), {position.last}});
  for (CUstream other : streams) {
    const bool coupled = (stream->legacy && other->blocking) || (stream->blocking && other->legacy);
    if (coupled && other->context == stream->context) work->after.push_back(other->position.last);
  }
  position.last = std::move(work);
  return position;
}

bool is_captured(CUstream stream) { return stream->position.graph != nullptr; }

bool is_done(const std::shared_ptr<Work>& work) {
  return drain(work, [](const Work&) { return false; });
}

void require_unsafe_calls_allowed() {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  for (CUstream stream : streams) {
    if (is_captured(stream) && stream->position.graph->mode != CU_STREAM_CAPTURE_MODE_RELAXED) {
      invalidate(stream->position.graph, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
  }
}

}  // namespace standin

using namespace standin;

void standin_drop_wait(int n) {
  const std::scoped_lock lock(mutex());
  waits_until_drop = n;
}

void standin_finish() {
  const std::scoped_lock lock(mutex());
  for (CUstream stream : streams) orphans.push_back(stream->position.last);
  for (const auto& work : std::exchange(orphans, {})) finish(work);
}

CUresult cuStreamCreate(CUstream* phStream, unsigned Flags) {
  return enter(__func__, [&] {
    CUcontext context = current_context();
    streams.insert(*phStream = new CUstream_st{context, (Flags & CU_STREAM_NON_BLOCKING) == 0});
  });
}

CUresult cuStreamDestroy(CUstream hStream) {
  return enter(__func__, [&] {
    require(streams.erase(hStream) != 0, CUDA_ERROR_INVALID_HANDLE);
    orphans.push_back(hStream->position.last);
    delete hStream;
  });
}

CUresult cuStreamGetCtx(CUstream hStream, CUcontext* pctx) {
  return enter(__func__, [&] { *pctx = find_stream(hStream)->context; });
}

CUresult cuStreamQuery(CUstream hStream) {
  return enter(__func__,
               [&] { require(is_done(work_on(find_stream(hStream))), CUDA_ERROR_NOT_READY); });
}

CUresult cuStreamSynchronize(CUstream hStream) {
  return enter(__func__, [&] { finish(work_on(find_stream(hStream))); });
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned /*Flags*/) {
  return enter(__func__, [&] {
    CUstream stream = find_stream(hStream);
    const bool dropped = waits_until_drop == 1;
    if (waits_until_drop > 0) --waits_until_drop;
    if (!dropped) wait(stream, hEvent->position);
  });
}

CUresult cuLaunchHostFunc(CUstream hStream, CUhostFn fn, void* userData) {
  return enter(__func__, [&] { enqueue(find_stream(hStream), [=] { fn(userData); }); });
}

CUresult cuEventCreate(CUevent* phEvent, unsigned /*Flags*/) {
  return enter(__func__, [&] { *phEvent = new CUevent_st{current_context()}; });
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream) {
  return enter(__func__, [&] {
    CUstream stream = find_stream(hStream);
    require(stream->context == hEvent->context, CUDA_ERROR_INVALID_HANDLE);
    hEvent->position = enqueue(stream, nullptr);
  });
}

CUresult cuEventQuery(CUevent hEvent) {
  return enter(__func__, [&] { require(is_done(work_on(hEvent)), CUDA_ERROR_NOT_READY); });
}

CUresult cuEventSynchronize(CUevent hEvent) {
  return enter(__func__, [&] { finish(work_on(hEvent)); });
}

CUresult cuEventDestroy(CUevent hEvent) {
  return enter(__func__, [&] { delete hEvent; });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return enter(__func__, [&] { std::swap(*mode, thread_mode); });
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode) {
  return enter(__func__, [&] {
    CUstream stream = find_stream(hStream);
    require(!stream->legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    require(!is_captured(stream), CUDA_ERROR_ILLEGAL_STATE);
    stream->position.graph = new CUgraph_st{stream, mode};
  });
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph* phGraph) {
  return enter(__func__, [&] {
    CUstream origin = find_stream(hStream);
    require(is_captured(origin) && origin->position.graph->origin == origin,
            CUDA_ERROR_ILLEGAL_STATE);
    std::unique_ptr<CUgraph_st> graph(origin->position.graph);
    const bool joined = origin->position.steps.size() == graph->steps.size();
    for (CUstream stream : streams) {
      if (stream->position.graph == graph.get())
        stream->position = {stream->position.last, nullptr, {}};
    }
    require(!graph->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    require(joined, CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
    *phGraph = graph.release();
  });
}

CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus* captureStatus) {
  return enter(__func__, [&] { *captureStatus = capture_status(find_stream(hStream)); });
}

CUresult cuStreamGetCaptureInfo(CUstream hStream, CUstreamCaptureStatus* captureStatus_out,
                                cuuint64_t* id_out, CUgraph* graph_out,
                                const CUgraphNode** dependencies_out,
                                const CUgraphEdgeData** edgeData_out, size_t* numDependencies_out) {
  return enter(__func__, [&] {
    require(!id_out && !dependencies_out && !edgeData_out && !numDependencies_out,
            CUDA_ERROR_NOT_SUPPORTED);
    CUstream stream = find_stream(hStream);
    *captureStatus_out = capture_status(stream);
    if (graph_out != nullptr) *graph_out = stream->position.graph;
  });
}

CUresult cuUserObjectCreate(CUuserObject* object_out, void* ptr, CUhostFn destroy,
                            unsigned initialRefcount, unsigned flags) {
  return enter(__func__, [&] {
    require(flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, CUDA_ERROR_INVALID_VALUE);
    require(initialRefcount == 1, CUDA_ERROR_NOT_SUPPORTED);
    *object_out = new CUuserObject_st{{ptr, destroy}};
  });
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count,
                                 unsigned flags) {
  return enter(__func__, [&] {
    require(count == 1 && flags == CU_GRAPH_USER_OBJECT_MOVE, CUDA_ERROR_NOT_SUPPORTED);
    graph->user_objects.push_back(object->data);
    delete object;
  });
}

CUresult cuGraphInstantiate(CUgraphExec* phGraphExec, CUgraph hGraph,
                            unsigned long long /*flags*/) {
  return enter(__func__,
               [&] { *phGraphExec = new CUgraphExec_st{std::make_shared<CUgraph_st>(*hGraph)}; });
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream) {
  return enter(__func__, [&] {
    enqueue(find_stream(hStream), [graph = hGraphExec->graph] {
      for (const auto& step : graph->steps) step();
    });
  });
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec) {
  return enter(__func__, [&] { delete hGraphExec; });
}

CUresult cuGraphDestroy(CUgraph hGraph) {
  return enter(__func__, [&] { delete hGraph; });
}
