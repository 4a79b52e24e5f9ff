#include <doctest/doctest.h>

#include <numeric>

#include "host/instructions.hpp"
#include "host/interaction.hpp"
#include "host/pooling.hpp"
#include "hps/cached_table.hpp"
#include "hps/local_table.hpp"
#include "hps/pooled_lookups.hpp"
#include "hps/scanned_rows.hpp"
#include "hps/store.hpp"
#include "tests/host_device.hpp"
#include "tests/pooling_case.hpp"

namespace hps::test {
namespace {

using Tables = std::vector<std::shared_ptr<const Table>>;

std::vector<Matrix> inputs_of(const PoolingCase& given) {
  return {{given.keys.data(), KeyType::kInt64, given.samples, given.columns},
          {given.weights.data(), {}, given.samples, given.columns},
          {given.divisors.data(), {}, given.samples, given.sizes.size()}};
}

Vectors by_kernel(const PoolingCase& given, const std::shared_ptr<const Table>& table, uint32_t width) {
  Vectors output(given.samples * given.sizes.size() * width, NAN);
  float* const outputs[] = {output.data()};
  PooledLookups(PoolingPlan::parse(given.plan(width)), {table}).run(inputs_of(given), outputs, nullptr);
  return output;
}

Vectors by_cores(const PoolingCase& given, const TableView& table, unsigned instructions, unsigned threads) {
  const std::vector<Bag> bags = PoolingPlan::parse(given.plan(table.width)).parts[0].bags;
  const auto count = static_cast<uint32_t>(bags.size());
  Vectors output(given.samples * count * table.width, NAN);
  const PoolRequest request{given.keys.data(),
                            given.scaled ? given.weights.data() : nullptr,
                            given.scaled ? given.divisors.data() : nullptr,
                            bags.data(),
                            output.data(),
                            given.samples,
                            static_cast<uint32_t>(given.columns),
                            count,
                            count,
                            count,
                            KeyType::kInt64,
                            given.scaled};
  CHECK(host::pool({table, request}, instructions, threads));
  return output;
}

TEST_CASE("the kernel and each of the host's instruction sets pool to the same bits") {
  const TemporaryFolder folder;
  Keys consecutive(40), asked(50);
  std::iota(consecutive.begin(), consecutive.end(), 0);
  std::iota(asked.begin(), asked.end(), -5);
  Keys compact(consecutive.rbegin(), consecutive.rend()), sparse = compact;
  sparse.push_back(INT64_MIN);
  const Keys* kinds[] = {&consecutive, &compact, &sparse};
  for (const RowFormat format : kRowFormats) {
    for (const uint32_t width : {1u, 12u, 128u, 255u, 260u}) {
      Sample sample(folder / "table", *kinds[width % 3], width, format);
      sample.config.default_value = 0.1f;
      const LocalTable whole(TableFiles(sample.config), 0, 1);
      sample.config.gpu_share = 0.5;
      const auto cached =
          std::make_shared<CachedTable>(sample.config, std::make_unique<ScannedRows>(sample.config), 0);
      for (const bool scaled : {false, true}) {
        INFO(name_of(format), ", width ", width, ", scaled ", scaled);
        const PoolingCase given(asked, {3, 1, 9, 4}, 3, scaled);
        const Vectors expected = given.expected(sample);
        CHECK(by_kernel(given, acquire_table(sample.config), width) == expected);
        CHECK(by_kernel(given, cached, width) == expected);
        for (unsigned set = 0; set < host::instruction_sets().size(); ++set) {
          CHECK(by_cores(given, whole.view(), set, 1) == expected);
        }
      }
    }
  }
}

TEST_CASE("the host shares many keys among threads, and takes a bag longer than a chunk") {
  const TemporaryFolder folder;
  const Keys stored = random_keys(100, 1);
  const Sample sample(folder / "table", stored, 4);
  const LocalTable table(TableFiles(sample.config), 0, 1);
  for (const PoolingCase& given :
       {PoolingCase(stored, {2, 5}, 4001, true), PoolingCase(stored, {5000}, 5, false)}) {
    CHECK(by_cores(given, table.view(), 0, 3) == given.expected(sample));
  }
}

TEST_CASE("the interaction gives each pair once, in HugeCTR's order") {
  for (const uint32_t slots : {1u, 2u, 5u, 8u}) {
    constexpr uint32_t kWidth = 19;
    const Vectors dense(2 * kWidth, 1);
    Vectors vectors, expected;
    for (uint32_t sample = 0; sample < 2; ++sample) {
      const auto value = [&](uint32_t feature) { return static_cast<float>(1 + feature * (1 + sample)); };
      expected.insert(expected.end(), kWidth, 1);
      for (uint32_t i = 1; i <= slots; ++i) {
        vectors.insert(vectors.end(), kWidth, value(i));
        for (uint32_t j = 0; j < i; ++j) expected.push_back(kWidth * value(i) * value(j));
      }
      expected.push_back(0);
    }
    for (unsigned set = 0; set < host::instruction_sets().size(); ++set) {
      Vectors output(expected.size(), NAN);
      host::interact({dense.data(), vectors.data(), output.data(), 2, slots, kWidth}, set);
      CHECK(output == expected);
    }
  }
}

TEST_CASE("many tables fill one output in few launches") {
  const TemporaryFolder folder;
  const Sample samples[] = {{folder / "a", {1, 2}, 4}, {folder / "b", {1, 2}, 4, 100}};
  const std::vector<int32_t> keys{1, 2, 2, 7};
  for (const int32_t count : {26, 57}) {
    std::vector<int32_t> plan{1, count, 4, count};
    Tables tables;
    for (int32_t part = 0; part < count; ++part) {
      plan.insert(plan.end(), {part, 0, 0, -1, -1, 0, 1, 0, Bag::kAllColumns, part, 0});
      tables.push_back(acquire_table(samples[part % 2].config));
    }
    Vectors output(2 * tables.size() * 4, NAN);
    float* const outputs[] = {output.data()};
    device::host::pooling_launches = 0;
    PooledLookups(PoolingPlan::parse(plan), tables)
        .run({{keys.data(), KeyType::kInt32, 2, 2}}, outputs, nullptr);
    CHECK(device::host::pooling_launches == (count == 26 ? 1 : 3));
    for (size_t part = 0; part < tables.size(); ++part) {
      CHECK(output[part * 4] == (part % 2 ? 100 + 104 : 1 + 5));
      CHECK(output[(tables.size() + part) * 4 + 3] == (part % 2 ? 107 : 8));
    }
  }
}

TEST_CASE("inputs that a plan would overrun are refused") {
  const TemporaryFolder folder;
  const Sample sample(folder / "table", {1}, 4);
  const PoolingCase given({1}, {2, 3}, 2, true);
  std::vector<Matrix> inputs = inputs_of(given);
  SUBCASE("keys") { inputs[0].columns = inputs[1].columns = 4; }
  SUBCASE("weights") { inputs[1].rows = 1; }
  SUBCASE("divisors") { inputs[2].columns = 1; }
  float* const outputs[] = {nullptr};
  const PooledLookups lookups(PoolingPlan::parse(given.plan(4)), {acquire_table(sample.config)});
  CHECK_REFUSED(lookups.run(inputs, outputs, nullptr), "doesn't fit the pooling");
}

TEST_CASE("a malformed plan is refused") {
  std::vector<int32_t> plan = PoolingCase({1}, {2, 3}, 1, true).plan(4);
  CHECK(PoolingPlan::parse(plan).holds_keys == std::vector<bool>{true, false, false});
  SUBCASE("short") { plan.pop_back(); }
  SUBCASE("long") { plan.push_back(0); }
  SUBCASE("a place left empty") { plan[1] = 3; }
  SUBCASE("a place filled twice") { plan[plan.size() - 2] = 0; }
  SUBCASE("no such output") { plan[5] = 1; }
  SUBCASE("keys as weights") { plan[7] = 0; }
  SUBCASE("an input left out") { plan[8] = 3; }
  SUBCASE("a negative column") { plan[11] = -1; }
  CHECK_REFUSED(PoolingPlan::parse(plan), "plan is malformed");
}

}  // namespace
}  // namespace hps::test
