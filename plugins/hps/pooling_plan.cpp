#include "hps/pooling_plan.hpp"

#include <map>
#include <set>

#include "hps/error.hpp"

namespace hps {
namespace {

void expect(bool holds) {
  if (!holds) throw Error("The attribute plan is malformed. Build the engine again with hps-migrate build.");
}

class Numbers {
 public:
  explicit Numbers(const std::vector<int32_t>& numbers) : numbers_(numbers) {}

  std::optional<uint32_t> next_if_any() {
    expect(!ended() && numbers_[at_] >= -1);
    const int32_t number = numbers_[at_++];
    return number < 0 ? std::nullopt : std::optional(static_cast<uint32_t>(number));
  }

  uint32_t next(uint32_t least = 0) {
    const auto number = next_if_any();
    expect(number && *number >= least);
    return *number;
  }

  bool ended() const { return at_ == numbers_.size(); }

 private:
  const std::vector<int32_t>& numbers_;
  size_t at_ = 0;
};

PoolingPlan::Part read_part(Numbers& numbers) {
  PoolingPlan::Part part{numbers.next(),
                         numbers.next(),
                         numbers.next(),
                         numbers.next_if_any(),
                         numbers.next_if_any(),
                         numbers.next() != 0,
                         {}};
  for (uint32_t left = numbers.next(1); left > 0; --left) {
    part.bags.push_back({numbers.next(), numbers.next(), numbers.next(), numbers.next()});
    expect(part.bags.back().count != Bag::kAllColumns || part.bags.back().first == 0);
  }
  std::stable_sort(part.bags.begin(), part.bags.end(),
                   [](const Bag& a, const Bag& b) { return a.count > b.count; });
  return part;
}

void check_places(const PoolingPlan& plan) {
  std::vector<std::set<uint32_t>> filled(plan.outputs.size());
  for (const PoolingPlan::Part& part : plan.parts) {
    expect(part.output < plan.outputs.size());
    for (const Bag& bag : part.bags) {
      expect(bag.place < plan.outputs[part.output].places && filled[part.output].insert(bag.place).second);
    }
  }
  for (size_t at = 0; at < filled.size(); ++at) expect(filled[at].size() == plan.outputs[at].places);
}

std::vector<bool> find_key_inputs(const PoolingPlan& plan) {
  std::map<uint32_t, bool> inputs;
  const auto note = [&](std::optional<uint32_t> input, bool keys) {
    expect(!input || inputs.emplace(*input, keys).first->second == keys);
  };
  for (const PoolingPlan::Part& part : plan.parts) {
    note(part.keys, true);
    note(part.weights, false);
    note(part.divisors, false);
  }
  std::vector<bool> holds_keys;
  for (const auto& [input, keys] : inputs) {
    expect(input == holds_keys.size());
    holds_keys.push_back(keys);
  }
  return holds_keys;
}

}  // namespace

PoolingPlan PoolingPlan::parse(const std::vector<int32_t>& written) {
  Numbers numbers(written);
  PoolingPlan plan;
  for (uint32_t left = numbers.next(1); left > 0; --left)
    plan.outputs.push_back({numbers.next(1), numbers.next(1)});
  for (uint32_t left = numbers.next(1); left > 0; --left) plan.parts.push_back(read_part(numbers));
  expect(numbers.ended());
  check_places(plan);
  plan.holds_keys = find_key_inputs(plan);
  return plan;
}

}  // namespace hps
