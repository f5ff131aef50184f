// Shows PyTorch's tensors and operators to the C API, which takes dense ranges of bytes.
#pragma once

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <halyard.h>

#include <torch/csrc/distributed/c10d/Types.hpp>

namespace halyard {

using Tensors = std::vector<at::Tensor>;
using Parts = std::vector<halyard_part>;

// How a tensor's elements are counted. A complex number is two, and a type that Halyard lacks is bytes.
struct Elements {
  uint32_t type;
  int64_t perItem;
  bool reducible;
};

inline Elements elementsOf(at::ScalarType type) {
  int64_t perItem = at::isComplexType(type) ? 2 : 1;
  switch (c10::toRealValueType(type)) {
    case at::kChar: return {HALYARD_INT8, 1, true};
    case at::kByte: return {HALYARD_UINT8, 1, true};
    case at::kShort: return {HALYARD_INT16, 1, true};
    case at::kInt: return {HALYARD_INT32, 1, true};
    case at::kUInt32: return {HALYARD_UINT32, 1, true};
    case at::kLong: return {HALYARD_INT64, 1, true};
    case at::kUInt64: return {HALYARD_UINT64, 1, true};
    case at::kBool: return {HALYARD_BOOL, 1, true};
    case at::kHalf: return {HALYARD_FLOAT16, perItem, true};
    case at::kBFloat16: return {HALYARD_BFLOAT16, perItem, true};
    case at::kFloat: return {HALYARD_FLOAT32, perItem, true};
    case at::kDouble: return {HALYARD_FLOAT64, perItem, true};
    case at::kFloat8_e4m3fn: return {HALYARD_FLOAT8_E4M3, 1, true};
    case at::kFloat8_e5m2: return {HALYARD_FLOAT8_E5M2, 1, true};
    default: return {HALYARD_UINT8, static_cast<int64_t>(c10::elementSize(type)), false};
  }
}

// A reduction of one type of tensor. Making one checks that it is defined.
class Reduction {
 public:
  Reduction(const c10d::ReduceOp& op, at::ScalarType type) {
    using Op = c10d::ReduceOp;
    bool isFloat = at::isFloatingType(type) || at::isComplexType(type);
    TORCH_CHECK(elementsOf(type).reducible, "halyard cannot reduce tensors of type ", type);
    TORCH_CHECK(!at::isComplexType(type) || op.op_ == Op::SUM || op.op_ == Op::AVG || op.op_ == Op::PREMUL_SUM,
                      "halyard does not support this reduction on complex tensors, which can only be summed or averaged");
    switch (op.op_) {
      case Op::SUM: op_ = HALYARD_SUM; break;
      case Op::AVG: op_ = HALYARD_AVG; break;
      case Op::PRODUCT: op_ = HALYARD_PROD; break;
      case Op::MIN: op_ = HALYARD_MIN; break;
      case Op::MAX: op_ = HALYARD_MAX; break;
      case Op::BAND: op_ = HALYARD_BIT_AND; break;
      case Op::BOR: op_ = HALYARD_BIT_OR; break;
      case Op::BXOR: op_ = HALYARD_BIT_XOR; break;
      case Op::PREMUL_SUM: {
        auto* factor = dynamic_cast<c10d::NCCLPreMulSumSupplement*>(op.supplement_.get());
        TORCH_CHECK(isFloat && factor, "ReduceOp.PREMUL_SUM needs a factor, and tensors of a floating-point type, not ", type);
        op_ = HALYARD_SUM;
        factor_ = factor->tensor_factor.defined() ? factor->tensor_factor.detach().reshape({}) : at::scalar_tensor(factor->double_factor, at::kDouble);
        break;
      }
      default: TORCH_CHECK(false, "halyard has no reduction number ", int{op.op_});
    }
    constexpr const char* kBitwise[] = {"BAND", "BOR", "BXOR"};
    TORCH_CHECK(op_ < HALYARD_BIT_AND || !isFloat, "Cannot use ReduceOp.", kBitwise[op_ - HALYARD_BIT_AND], " with non-integral dtype ", type);
    TORCH_CHECK(op_ != HALYARD_AVG || type != at::kBool, "Cannot use ReduceOp.AVG with boolean inputs");
  }

  uint32_t op() const { return op_; }

  // Returns this rank's term. PyTorch multiplies it, since a factor may be a tensor on the device.
  at::Tensor termOf(const at::Tensor& input) const { return factor_.defined() ? (input * factor_).to(input.scalar_type()) : input; }

  // Reduces the tensors of one rank, which may pass several.
  at::Tensor combine(const Tensors& inputs) const {
    at::Tensor result = inputs[0];
    for (const auto& input : at::TensorList(inputs).slice(1)) {
      switch (op_) {
        case HALYARD_PROD: result = result * input; break;
        case HALYARD_MIN: result = at::minimum(result, input); break;
        case HALYARD_MAX: result = at::maximum(result, input); break;
        case HALYARD_BIT_AND: result = at::bitwise_and(result, input); break;
        case HALYARD_BIT_OR: result = at::bitwise_or(result, input); break;
        case HALYARD_BIT_XOR: result = at::bitwise_xor(result, input); break;
        default: result = result + input;
      }
    }
    return op_ == HALYARD_AVG && inputs.size() > 1 ? (result / static_cast<int64_t>(inputs.size())).to(result.scalar_type()) : result;
  }

 private:
  uint32_t op_ = HALYARD_SUM;
  at::Tensor factor_;
};

// torch_npu may keep a tensor in tiles, which its strides do not show.
inline bool isTiled(const at::Tensor& tensor) {
  if (!tensor.is_privateuseone()) return false;
  static const auto formatOf = c10::Dispatcher::singleton().findSchema({"npu::get_npu_format", ""});
  if (!formatOf) return false;
  c10::Stack stack{tensor};
  formatOf->callBoxed(stack);
  constexpr int64_t kNCHW = 0, kNHWC = 1, kND = 2, kNCDHW = 30;
  int64_t format = stack[0].toInt();
  return format != kNCHW && format != kNHWC && format != kND && format != kNCDHW;
}

// Reports whether the tensor's memory holds its values in their logical order. Ranks may differ in strides.
inline bool isDense(const at::Tensor& tensor) { return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg() && !isTiled(tensor); }

inline at::Tensor denseLike(const at::Tensor& tensor) { return at::empty(tensor.sizes(), tensor.options()); }

inline at::Tensor dense(const at::Tensor& tensor) { return isDense(tensor) ? tensor : denseLike(tensor).copy_(tensor); }

// Returns where a call can write the tensor's new values. Pass that to store afterwards.
inline at::Tensor roomFor(const at::Tensor& tensor) { return isDense(tensor) ? tensor : denseLike(tensor); }

inline void store(const at::Tensor& tensor, const at::Tensor& values) {
  if (!values.is_same(tensor)) tensor.copy_(values);
}

inline halyard_span spanOf(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.numel() == 0) return {};
  TORCH_CHECK(tensor.storage_offset() * tensor.itemsize() + tensor.nbytes() <= tensor.storage().nbytes(), "halyard: a tensor's storage has been freed or shrunk");
  return {tensor.is_cpu() ? HALYARD_UNCHECKED_HOST_ADDRESS : HALYARD_DEVICE_ADDRESS, reinterpret_cast<uintptr_t>(tensor.data_ptr()), tensor.nbytes()};
}

inline int64_t numelOf(const Tensors& tensors) {
  int64_t count = 0;
  for (const auto& tensor : tensors) count += tensor.numel();
  return count;
}

inline at::Tensor roomForAll(const Tensors& tensors) { return at::empty({numelOf(tensors)}, tensors[0].options()); }

// Calls visit with each tensor, and its place in a flat one.
template <class Visit>
void forEachPlace(const Tensors& tensors, const at::Tensor& flat, Visit visit) {
  int64_t offset = 0;
  for (const auto& tensor : tensors) {
    visit(tensor, flat.narrow(0, offset, tensor.numel()).view(tensor.sizes()));
    offset += tensor.numel();
  }
}

inline at::Tensor pack(const Tensors& tensors) {
  at::Tensor flat = roomForAll(tensors);
  forEachPlace(tensors, flat, [](const at::Tensor& tensor, const at::Tensor& place) { place.copy_(tensor); });
  return flat;
}

inline void unpack(const Tensors& tensors, const at::Tensor& flat) { forEachPlace(tensors, flat, store); }

// Lays parts of so many items back to back.
inline Parts partsOf(c10::ArrayRef<int64_t> items, at::ScalarType type) {
  Parts parts;
  uint64_t offset = 0;
  for (int64_t count : items) {
    parts.push_back({offset, static_cast<uint64_t>(count * elementsOf(type).perItem)});
    offset += parts.back().count;
  }
  return parts;
}

inline Parts partsOf(const Tensors& tensors) {
  return partsOf(c10::fmap(tensors, [](const at::Tensor& tensor) { return tensor.numel(); }), tensors[0].scalar_type());
}

inline bool areEven(const Parts& parts) {
  return std::all_of(parts.begin(), parts.end(), [&](halyard_part part) { return part.count == parts[0].count; });
}

}  // namespace halyard
