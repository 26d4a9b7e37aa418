// Each of dlspan's headers starts with this file and ends with end.h. Between the two, a user's
// macros such as M or width are set aside. The lists of names come from dlspan's build, and from
// the `defines` of dlspan.compile.
#pragma push_macro("DLSPAN_MACROS_HIDDEN")
#ifndef DLSPAN_MACROS_HIDDEN
#define DLSPAN_MACROS_HIDDEN
#if __has_include(<dlspan_hide_defines.h>)
#include <dlspan_hide_defines.h>
#endif
#if __has_include(<dlspan/macros/hide.h>)
#include <dlspan/macros/hide.h>
#endif
#endif
