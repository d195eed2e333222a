#pragma once

#include "client/python/assembler.h"
#include "client/stash.h"
#include "client/view.h"

/// The classes of `tensorstash._core`. Its stub, _core.pyi, describes them.
namespace tensorstash::python {

struct StashHandle {
  Native<Stash> stash;
};

struct DatasetHandle {
  Native<Dataset> dataset;
  Assembler assembler;
};

struct ViewHandle {
  Native<View> view;
  Assembler assembler;
};

struct CopyHandle {
  Element element;

  /// Throws InvalidArgument once it has been taken.
  Element& held();
};

void bind_stash(nb::module_& module);
void bind_writer(nb::module_& module);
void bind_copy(nb::module_& module);
void bind_dataset(nb::module_& module);
void bind_view(nb::module_& module);
void bind_batcher(nb::module_& module);
void bind_loader(nb::module_& module);
void bind_transfer(nb::module_& module);

/// Draws a bar, if `shown`.
std::function<void(uint64_t, uint64_t)> progress_bar(const std::string& name, bool shown);
nb::object make_path(std::string_view path);
nb::dict status_as_dict(StashHandle& self);
/// Takes a `tensorstash._hosts.Part`.
HostPart part_from(nb::handle part);
nb::dict info_as_dict(const DatasetInfo& info);

}  // namespace tensorstash::python
