// A device kernel here is a host function, since the idle driver's memory is the host's.
#pragma once

struct CUstream_st;

/// Stands where `<<<>>>` would, and lets a check see the stream. The preloaded driver defines it.
#ifdef __cplusplus
extern "C"
#endif
    void idle_launch(struct CUstream_st* stream);
