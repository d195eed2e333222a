#pragma once

#include <string>
#include <vector>

#include "client/python/runtime.h"
#include "codec/schema.h"

namespace tensorstash::python {

/// Thrown for a value that cannot be stored, to be caught where its path is known. Ends "field X ...".
struct Unstorable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// One Python value on its way to becoming a field. It is measured first, and laid out only once the whole element is
/// known to be within the limits. A value that lies in memory as it is stored is never copied.
class Leaf {
 public:
  /// Its dimensions go at the end of `dimensions`, which the leaves of an element share.
  explicit Leaf(std::vector<uint64_t>& dimensions) : dimensions_(&dimensions), first_dimension_(dimensions.size()) {}

  /// Returns false if `value` is no leaf. `bytes_before` lets it stop scanning a value that would pass the size limit.
  bool measure(nb::handle value, uint64_t bytes_before);
  /// For a type that the hooks know as a torch tensor.
  void measure_tensor(nb::handle tensor);
  /// By itself, this makes a field whose data the caller will supply.
  void describe_as(Form form, DType dtype, Shape shape);

  Form form() const { return form_; }
  DType dtype() const { return dtype_; }
  Shape shape() const { return {dimensions_->data() + first_dimension_, rank_}; }
  uint64_t size_bytes() const { return size_bytes_; }

  /// Valid while the leaf and the dimensions stay where they are.
  Tensor lay_out();

 private:
  /// What lay_out has to do.
  enum class Packing : uint8_t { none, number, array, tensor, numbers, strings };

  bool measure_builtin(nb::handle value);
  void measure_string(nb::handle value, Form form, uint64_t bytes_before);
  void measure_array(nb::handle value, uint64_t bytes_before);
  void measure_strings(nb::handle value, uint64_t bytes_before);
  bool measure_scalar(nb::handle value, uint64_t bytes_before);
  bool measure_list(nb::handle list, uint64_t bytes_before);

  /// Replaces the source with bytes that `fill` makes from it.
  void pack(void (Leaf::*fill)(uint8_t*) const);
  void pack_swapped(uint8_t* out) const;
  void pack_numbers(uint8_t* out) const;
  void pack_strings(uint8_t* out) const;

  std::vector<uint64_t>* dimensions_;
  size_t first_dimension_;
  size_t rank_ = 0;
  Form form_ = Form::builtin;
  DType dtype_ = DType::none;
  Packing packing_ = Packing::none;
  uint64_t size_bytes_ = 0;
  /// Keeps `data_` alive, even if another thread takes the value out of its container.
  nb::object source_;
  const void* data_ = nullptr;
  /// Of a list of numbers.
  const PyTypeObject* item_type_ = nullptr;
  /// Room for the largest number, a complex128.
  std::array<uint64_t, 2> number_{};
};

}  // namespace tensorstash::python
