// What the stand-in's streams and its graphs share.
#pragma once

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

struct Step {
  std::function<void()> action;
  std::set<std::size_t> after;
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

}  // namespace standin

struct CUstream_st {
  CUcontext context;
  /// Whether it and the legacy stream wait for each other.
  bool blocking;
  bool legacy = false;
  int priority = 0;
  standin::Position position = {};
};

struct CUgraph_st {
  std::vector<standin::Step> steps;
  std::vector<std::shared_ptr<CUuserObject_st>> user_objects;
};
