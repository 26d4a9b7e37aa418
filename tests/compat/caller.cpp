// Calls a library as the first release did: built against the frozen headers, it knows nothing that
// the ABI has gained since. It passes [1, 2, 3] to the last export, "x[n] -> y[n]", and prints y.
#include <dlfcn.h>
#include <dlspan/abi.h>

#include <cstdio>
#include <cstring>

int main(int /*count*/, char** words) {
  void* file = dlopen(words[1], RTLD_NOW);
  const auto* library = reinterpret_cast<const DlsLibrary* (*)()>(dlsym(file, "dlspan_library"))();
  if (library->abi_version > DLS_ABI_VERSION) return std::puts("too new");

  // Whatever reads past the context finds no null pointer and no zero there.
  struct {
    DlsContext context;
    char beyond[256];
  } lent;
  std::memset(&lent, 0xff, sizeof lent);
  lent.context = {};
  lent.context.size = sizeof(DlsContext);
  lent.context.device = {DLS_CPU, 0};

  float values[2][3] = {{1, 2, 3}, {}};
  int64_t extent = 3;
  int64_t stride = 1;
  DlsTensor tensors[2];
  DlsValue arguments[2] = {};
  for (int i = 0; i < 2; ++i) {
    tensors[i] = {values[i], lent.context.device, 1, {DLS_FLOAT, 32, 1}, &extent, &stride, 0};
    arguments[i].tensor = &tensors[i];
  }
  const DlsFunction* function = library->exports->functions[0];
  const int status = function->call(function, &lent.context, arguments, nullptr);
  std::printf("%g %g %g\n", values[1][0], values[1][1], values[1][2]);
  return status;
}
