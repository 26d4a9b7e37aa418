// Whatever a parser of element types accepts is a real dtype, and survives being written out again.
#include "core/tensor/buffer_format.hpp"
#include "fuzz.hpp"

void dlspan::fuzz::run(std::string_view input) {
  DType dtype{};
  const auto check_spellings = [&] {
    REQUIRE(is_known(dtype));
    REQUIRE(itemsize(dtype) == 1 || (input[0] != '>' && input[0] != '!'));
    REQUIRE(parse_buffer_format(buffer_format(dtype), itemsize(dtype)) == dtype);
    REQUIRE(parse_typestr(typestr(dtype)) == dtype);
  };
  const bool has_objects = holds_objects(input);
  for (const int bytes : {0, 1, 2, 4, 8, 16}) {
    if (!succeeds({DLS_BUFFER_ERROR}, [&] { dtype = parse_buffer_format(input, bytes); })) continue;
    REQUIRE(itemsize(dtype) == bytes && !has_objects);
    check_spellings();
  }
  if (succeeds({DLS_BUFFER_ERROR}, [&] { dtype = parse_typestr(input); })) {
    REQUIRE(input.ends_with(std::to_string(itemsize(dtype))));
    check_spellings();
  }
  if (const auto named = parse_dtype(input)) {
    REQUIRE(is_known(*named));
    REQUIRE(parse_dtype(to_string(*named)) == named);
  }
}
