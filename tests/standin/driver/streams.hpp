// What the stand-in's streams and its graphs share.
#pragma once

#include <deque>
#include <set>
#include <thread>

#include "standin.hpp"

namespace standin {

struct Capture;

/// A place in a stream: in its queue, or else in the graph that it is being captured into.
struct Position {
  std::shared_ptr<Work> last;
  std::shared_ptr<Capture> capture;
  /// The graph's steps that come before this place.
  std::set<std::size_t> steps;
};

struct Capture {
  /// Null once it has ended.
  CUgraph graph;
  CUstream origin;
  CUstreamCaptureMode mode;
  cuuint64_t id;
  std::thread::id thread = std::this_thread::get_id();
  bool invalidated = false;
};

/// Those that have not been destroyed.
std::set<CUstream>& streams();

[[noreturn]] void invalidate(Capture& capture, CUresult error);

/// The capture that makes `stream` unusable, if it is a legacy stream.
Capture* capture_blocking(CUstream stream);

/// Notes the allocations and frees of a launch. It fails if the last one's memory is still there.
void launch_memory_nodes(const CUgraph_st& graph);

}  // namespace standin

struct CUstream_st {
  CUcontext context;
  /// Whether it and the legacy stream wait for each other.
  bool blocking;
  bool legacy = false;
  int priority = 0;
  standin::Position position = {};
};

struct CUgraphNode_st {
  std::function<void()> action;
  std::set<std::size_t> after;
  /// All but those that allocate or free pass for kernels.
  CUgraphNodeType type = CU_GRAPH_NODE_TYPE_KERNEL;
  CUdeviceptr address = 0;
  std::size_t bytes = 0;
};

struct CUgraph_st {
  std::deque<CUgraphNode_st> steps;
  std::vector<std::shared_ptr<CUuserObject_st>> user_objects;
};
