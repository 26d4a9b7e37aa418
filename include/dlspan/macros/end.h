// See begin.h.
#pragma pop_macro("DLSPAN_MACROS_HIDDEN")
#ifndef DLSPAN_MACROS_HIDDEN
#if __has_include(<dlspan/macros/restore.h>)
#include <dlspan/macros/restore.h>
#endif
#if __has_include(<dlspan_restore_defines.h>)
#include <dlspan_restore_defines.h>
#endif
#endif
