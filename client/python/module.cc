#include "client/python/arrays.h"
#include "client/python/bindings.h"
#include "client/python/values.h"
#include "system/data_folder.h"

NB_MODULE(_core, module) {
  using namespace tensorstash::python;
  // Objects that are alive at exit, as in a daemon thread, are no fault.
  nb::set_leak_warnings(false);
  start_runtime();
  start_numpy();
  start_values();
  module.attr("__version__") = TENSORSTASH_VERSION;
  nb::set store_entries;
  for (const char* name : tensorstash::store_entry_names) store_entries.add(name);
  module.attr("STORE_ENTRIES") = store_entries;
  bind_stash(module);
  bind_writer(module);
  bind_copy(module);
  bind_dataset(module);
  bind_view(module);
  bind_batcher(module);
  bind_loader(module);
  bind_transfer(module);
}
