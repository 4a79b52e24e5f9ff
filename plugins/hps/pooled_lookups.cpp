#include "hps/pooled_lookups.hpp"

#include "hps/error.hpp"

namespace hps {

PooledLookups::PooledLookups(PoolingPlan plan, std::vector<std::shared_ptr<const Table>> tables)
    : plan_(std::move(plan)), tables_(std::move(tables)), gpu_(device::current()) {
  for (const PoolingPlan::Part& part : plan_.parts) {
    const size_t bytes = part.bags.size() * sizeof(Bag);
    device::upload(gpu_, bags_.emplace_back(device::allocate(gpu_, bytes)).get(), part.bags.data(), bytes);
  }
}

void PooledLookups::run(const std::vector<Matrix>& inputs, float* const* outputs,
                        device::Stream stream) const {
  std::vector<PoolJob> jobs;
  for (size_t number = 0; number < plan_.parts.size(); ++number) {
    tables_.at(number)->pool(request_for(number, inputs, outputs), jobs, stream);
  }
  device::launch_pooling(gpu_, jobs, stream);
}

PoolRequest PooledLookups::request_for(size_t number, const std::vector<Matrix>& inputs,
                                       float* const* outputs) const {
  const PoolingPlan::Part& part = plan_.parts[number];
  const Matrix& keys = inputs.at(part.keys);
  const Matrix weights =
      part.weights ? inputs.at(*part.weights) : Matrix{nullptr, {}, keys.rows, keys.columns};
  const Matrix divisors =
      part.divisors ? inputs.at(*part.divisors) : Matrix{nullptr, {}, keys.rows, UINT32_MAX};
  bool fits = keys.columns <= UINT32_MAX && weights.rows == keys.rows && weights.columns == keys.columns &&
              divisors.rows == keys.rows && divisors.columns <= UINT32_MAX;
  for (const Bag& bag : part.bags) {
    fits = fits && uint64_t{bag.first} + bag.count <= keys.columns && bag.divisor < divisors.columns;
  }
  if (!fits) {
    throw Error("The keys of table ", part.table_id, " have the shape [", keys.rows, ", ", keys.columns,
                "], which doesn't fit the pooling that follows their lookup.");
  }
  return {keys.values,
          static_cast<const float*>(weights.values),
          static_cast<const float*>(divisors.values),
          static_cast<const Bag*>(bags_[number].get()),
          outputs[part.output],
          keys.rows,
          static_cast<uint32_t>(keys.columns),
          static_cast<uint32_t>(divisors.columns),
          static_cast<uint32_t>(part.bags.size()),
          plan_.outputs[part.output].places,
          keys.key_type,
          part.mean};
}

}  // namespace hps
