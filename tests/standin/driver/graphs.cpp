// The stand-in's captures and graphs.
#include <algorithm>
#include <utility>

#include "streams.hpp"

struct CUuserObject_st {
  std::shared_ptr<void> data;
  /// The references that no graph holds.
  std::vector<std::shared_ptr<CUuserObject_st>> references = {};
};

struct CUgraphExec_st {
  std::shared_ptr<const CUgraph_st> graph;
};

namespace standin {
namespace {

auto& captures = immortal<std::vector<std::shared_ptr<Capture>>>();
thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
cuuint64_t captures_begun = 0;

bool forbids_unsafe_calls(const Capture& capture) {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
  if (capture.thread == std::this_thread::get_id()) {
    return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
  }
  return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == capture.mode;
}

CUstreamCaptureStatus capture_status(CUstream stream) {
  require(capture_blocking(stream) == nullptr, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (!is_captured(stream)) return CU_STREAM_CAPTURE_STATUS_NONE;
  return stream->position.capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                               : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

/// Steps that no edge orders run in reverse, so a missing fence gives a wrong value here too.
void replay(const std::shared_ptr<const CUgraph_st>& graph, CUstream stream) {
  require(!is_captured(stream), CUDA_ERROR_NOT_SUPPORTED);
  launch_memory_nodes(*graph);
  const std::shared_ptr<Work> start = enqueue(stream, nullptr);
  std::vector<std::shared_ptr<Work>> steps;
  for (const CUgraphNode_st& step : graph->steps) {
    Work work{step.action, {start}};
    for (const std::size_t earlier : step.after) work.after.push_back(steps[earlier]);
    steps.push_back(std::make_shared<Work>(std::move(work)));
  }
  // A launch holds the graph's user objects until it is done.
  const std::shared_ptr<Work> end = enqueue(stream, [graph] {});
  end->after.insert(end->after.end(), steps.begin(), steps.end());
}

void drop_references(CUuserObject object, unsigned count) {
  require(count <= object->references.size(), CUDA_ERROR_INVALID_VALUE);
  const auto alive = object->references.front();
  object->references.resize(object->references.size() - count);
}

}  // namespace

void invalidate(Capture& capture, CUresult error) {
  capture.invalidated = true;
  throw Refusal(error);
}

Capture* capture_blocking(CUstream stream) {
  if (!stream->legacy || captures.empty()) return nullptr;
  for (CUstream other : streams()) {
    if (other->blocking && other->context == stream->context && is_captured(other)) {
      return other->position.capture.get();
    }
  }
  return nullptr;
}

void require_unsafe_calls_allowed() {
  for (const auto& capture : captures) {
    if (forbids_unsafe_calls(*capture)) invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }
}

}  // namespace standin

using namespace standin;

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return enter(__func__, [&] { std::swap(*mode, thread_mode); });
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode) {
  return enter(__func__, [&] {
    CUstream stream = find_stream(hStream);
    require(!stream->legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    require(!is_captured(stream), CUDA_ERROR_ILLEGAL_STATE);
    stream->position.capture =
        captures.emplace_back(new Capture{new CUgraph_st, stream, mode, ++captures_begun});
  });
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph* phGraph) {
  return enter(__func__, [&] {
    CUstream origin = find_stream(hStream);
    const std::shared_ptr<Capture> capture = origin->position.capture;
    require(capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
    require(capture->origin == origin, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    *phGraph = nullptr;
    std::unique_ptr<CUgraph_st> graph(std::exchange(capture->graph, nullptr));
    const bool joined = origin->position.steps.size() == graph->steps.size();
    std::erase(captures, capture);
    for (CUstream stream : streams()) {
      if (stream->position.capture == capture) stream->position = {stream->position.last, {}, {}};
    }
    require(!capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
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
    CUstream stream = find_stream(hStream);
    *captureStatus_out = capture_status(stream);
    if (*captureStatus_out != CU_STREAM_CAPTURE_STATUS_ACTIVE) return;
    require(!dependencies_out && !edgeData_out && !numDependencies_out, CUDA_ERROR_NOT_SUPPORTED);
    if (id_out != nullptr) *id_out = stream->position.capture->id;
    if (graph_out != nullptr) *graph_out = stream->position.capture->graph;
  });
}

CUresult cuUserObjectCreate(CUuserObject* object_out, void* ptr, CUhostFn destroy,
                            unsigned initialRefcount, unsigned flags) {
  return enter(__func__, [&] {
    require(flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC && initialRefcount != 0,
            CUDA_ERROR_INVALID_VALUE);
    const std::shared_ptr<CUuserObject_st> object(new CUuserObject_st{{ptr, destroy}});
    object->references.assign(initialRefcount, object);
    *object_out = object.get();
  });
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned count) {
  return enter(__func__, [&] { drop_references(object, count); });
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count,
                                 unsigned flags) {
  return enter(__func__, [&] {
    require(!object->references.empty(), CUDA_ERROR_INVALID_VALUE);
    graph->user_objects.insert(graph->user_objects.end(), count, object->references.front());
    if (flags == CU_GRAPH_USER_OBJECT_MOVE) drop_references(object, count);
  });
}

CUresult cuGraphReleaseUserObject(CUgraph graph, CUuserObject object, unsigned count) {
  return enter(__func__, [&] {
    for (; count != 0; --count) {
      const auto found =
          std::ranges::find(graph->user_objects, object, [](auto& held) { return held.get(); });
      require(found != graph->user_objects.end(), CUDA_ERROR_INVALID_VALUE);
      graph->user_objects.erase(found);
    }
  });
}

CUresult cuGraphGetNodes(CUgraph hGraph, CUgraphNode* nodes, size_t* numNodes) {
  return enter(__func__, [&] {
    auto& steps = hGraph->steps;
    require(nodes == nullptr || *numNodes != 0, CUDA_ERROR_INVALID_VALUE);
    *numNodes = nodes == nullptr ? steps.size() : std::min(*numNodes, steps.size());
    for (std::size_t i = 0; nodes != nullptr && i < *numNodes; ++i) nodes[i] = &steps[i];
  });
}

CUresult cuGraphNodeGetType(CUgraphNode hNode, CUgraphNodeType* type) {
  return enter(__func__, [&] { *type = hNode->type; });
}

CUresult cuGraphMemAllocNodeGetParams(CUgraphNode hNode, CUDA_MEM_ALLOC_NODE_PARAMS* params_out) {
  return enter(__func__, [&] {
    require(hNode->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC, CUDA_ERROR_INVALID_VALUE);
    *params_out = {};
    params_out->bytesize = hNode->bytes;
    params_out->dptr = hNode->address;
  });
}

CUresult cuGraphInstantiate(CUgraphExec* phGraphExec, CUgraph hGraph,
                            unsigned long long /*flags*/) {
  return enter(__func__,
               [&] { *phGraphExec = new CUgraphExec_st{std::make_shared<CUgraph_st>(*hGraph)}; });
}

CUresult cuGraphInstantiateWithParams(CUgraphExec* phGraphExec, CUgraph hGraph,
                                      CUDA_GRAPH_INSTANTIATE_PARAMS* instantiateParams) {
  instantiateParams->result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
  return cuGraphInstantiate(phGraphExec, hGraph, instantiateParams->flags);
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream) {
  return enter(__func__, [&] { replay(hGraphExec->graph, find_stream(hStream)); });
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec) {
  return enter(__func__, [&] { delete hGraphExec; });
}

CUresult cuGraphDestroy(CUgraph hGraph) {
  return enter(__func__, [&] { delete hGraph; });
}
