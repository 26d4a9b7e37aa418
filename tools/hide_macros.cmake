# Writes the two files that keep a user's macros, such as M or width, out of dlspan's headers. They
# list every name that the headers use, so they are made from the headers at each build.
function(dlspan_write_macro_lists folder)
  file(GLOB_RECURSE headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/dlspan/*)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
  set(code "")
  foreach(header IN LISTS headers)
    file(READ ${header} text)
    string(APPEND code "${text}")
  endforeach()
  string(REGEX REPLACE "//[^\n]*|\"[^\"\n]*\"|/\\*[^*]*\\*/" " " code "${code}")
  string(REGEX MATCHALL "[A-Za-z0-9_]+" names "${code}")
  list(REMOVE_DUPLICATES names)
  list(SORT names)
  # Numbers, and what is or may be a macro of the system, of Python or of dlspan.
  list(FILTER names EXCLUDE REGEX "^([0-9_]|Py|dlspan|[A-Z0-9]+_[A-Z0-9_]*$)")
  list(REMOVE_ITEM names NDEBUG NULL alignas alignof and assert bool defined errno false not
    offsetof or static_assert stderr stdout true)

  set(hide "// Written by dlspan's build. See begin.h.\n")
  set(restore "${hide}")
  foreach(name IN LISTS names)
    string(APPEND hide "#ifdef ${name}\n#pragma push_macro(\"${name}\")\n#undef ${name}\n"
      "#define DLSPAN_HID_${name}\n#endif\n")
    string(APPEND restore "#ifdef DLSPAN_HID_${name}\n#undef DLSPAN_HID_${name}\n"
      "#pragma pop_macro(\"${name}\")\n#endif\n")
  endforeach()
  file(CONFIGURE OUTPUT ${folder}/dlspan/macros/hide.h CONTENT "${hide}" @ONLY)
  file(CONFIGURE OUTPUT ${folder}/dlspan/macros/restore.h CONTENT "${restore}" @ONLY)
endfunction()
