#include "server/cluster/map_json.h"

#include <cmath>
#include <functional>

#include "tests/cluster/sample_map.h"
#include "tests/support/status_matchers.h"

namespace hotrow::cluster {
namespace {

using test::Fails;
using test::Must;
using test::SampleMap;

TEST(MapJson, KeepsEveryField) {
  ClusterMap map = SampleMap(~uint64_t{0}, 3, 2);
  map.last_changes = {{"a", 7}, {"b", 0}, {"c", 2}};
  map.abandoned = true;
  map.forked_below = Epoch{4};
  map.settings.replicas_follow_nodes = map.settings.min_copies_follow_nodes = true;
  map.shards[1].committed = storage::Sequence{9};
  const MapPtr read = Must(DecodeMap(EncodeMap(map)));
  EXPECT_EQ(read->id, map.id);
  EXPECT_EQ(read->version, map.version);
  EXPECT_EQ(read->tables_version, map.tables_version);
  EXPECT_EQ(read->next_generation, map.next_generation);
  EXPECT_TRUE(read->settings == map.settings);
  EXPECT_TRUE(read->nodes == map.nodes);
  EXPECT_EQ(read->last_changes, map.last_changes);
  EXPECT_TRUE(read->abandoned);
  EXPECT_EQ(read->forked_below, map.forked_below);
  EXPECT_TRUE(read->shards == map.shards);
  ASSERT_EQ(read->tables->size(), 2);
  EXPECT_EQ(read->tables->back().name, map.tables->back().name);
  EXPECT_EQ(read->tables->back().generation, 2);
  EXPECT_EQ(read->tables->back().spec.l2, 1.0 / 3);
  EXPECT_EQ(EncodeMap(*read), EncodeMap(map));
}

TEST(MapJson, AMapWithoutTheOptionalFieldsKeepsItsSettings) {
  ClusterMap map = *Must(DecodeMap(
      R"({"format":1,"id":1,"version":1,"tables_version":1,"next_generation":1,"abandoned":false,)"
      R"("forked_below":0,"settings":{"shards":1,"replicas":2,"min_copies":1,"durability":"log"},)"
      R"("nodes":[{"name":"a","address":"a:1","zone":"","weight":1,"incarnation":1,"run":1,)"
      R"("draining":false,"last_change":1}],"shards":[[1,1,[0],[0],0]],"tables":[],)"
      R"("notes":{"stages":[],"models":[],"jobs":[]}})"));
  map.nodes["b"] = map.nodes["c"] = map.nodes["a"];
  EXPECT_FALSE(map.FitSettingsToNodes());
  EXPECT_TRUE(map.settings == (ClusterSettings{1, 2, 1, Durability::kLog}));
}

TEST(MapSettings, MoreCopiesAreNeededOnlyOnceEveryShardHasThem) {
  ClusterMap map = SampleMap(1, 2, 0);
  map.settings = {2, 1, 1, Durability::kLog, true, true};
  map.nodes["a"].draining = false;
  const std::vector<Member> members = map.shards[0].members;
  map.shards[0].members.resize(1);
  EXPECT_TRUE(map.FitSettingsToNodes());
  EXPECT_EQ(std::pair(map.settings.replicas, map.settings.min_copies), std::pair(3U, 1U));
  map.shards[0].members = members;
  EXPECT_TRUE(map.FitSettingsToNodes());
  map.shards[0].members.resize(1);
  EXPECT_FALSE(map.FitSettingsToNodes());
  EXPECT_EQ(map.settings.min_copies, 2U);
}

TEST(MapJson, TakesLittleRoomForTheMostShards) {
  EXPECT_LT(EncodeMap(SampleMap(1, 4096, 0)).size(), 200'000);
}

TEST(MapJson, RefusesAMapThatBreaksARule) {
  const auto refused = [](const std::function<void(ClusterMap&, std::vector<TableInfo>&)>& damage) {
    ClusterMap map = SampleMap(1, 2, 2);
    const auto tables = std::make_shared<std::vector<TableInfo>>(*map.tables);
    map.tables = tables;
    damage(map, *tables);
    return !ValidateMap(map).ok() && absl::IsInvalidArgument(DecodeMap(EncodeMap(map)).status());
  };
  using Tables = std::vector<TableInfo>;
  EXPECT_FALSE(refused([](ClusterMap&, Tables&) {}));
  EXPECT_TRUE(refused([](ClusterMap& map, Tables&) { map = SampleMap(1, 0, 0); }));
  EXPECT_TRUE(refused([](ClusterMap& map, Tables&) { map = SampleMap(1, 4097, 0); }));
  EXPECT_TRUE(refused([](ClusterMap& map, Tables&) { map.shards.pop_back(); }));
  EXPECT_TRUE(refused([](ClusterMap& map, Tables&) { map.settings.min_copies = 4; }));
  EXPECT_TRUE(refused([](ClusterMap& map, Tables&) { map.shards[1].members.clear(); }));
  EXPECT_TRUE(refused([](ClusterMap& map, Tables&) { map.shards[1].target.clear(); }));
  EXPECT_TRUE(refused([](ClusterMap& map, Tables&) { map.shards[1].members[1].node = "b"; }));
  EXPECT_TRUE(refused([](ClusterMap& map, Tables&) { map.shards[1].target[0] = "b"; }));
  EXPECT_TRUE(refused([](ClusterMap& map, Tables&) { map.shards[1].epoch = Epoch{1}; }));
  EXPECT_TRUE(refused([](ClusterMap& map, Tables&) { map.nodes.erase("a"); }));
  EXPECT_TRUE(refused([](ClusterMap& map, Tables&) { map.nodes.erase("c"); }));
  EXPECT_TRUE(refused([](ClusterMap& map, Tables&) { map.nodes["a"].weight = 0; }));
  EXPECT_TRUE(refused([](ClusterMap& map, Tables&) { map.nodes["a"].weight = NAN; }));
  EXPECT_TRUE(refused([](ClusterMap&, Tables& tables) { tables[1].name = "a/b"; }));
  EXPECT_TRUE(refused([](ClusterMap&, Tables& tables) { tables[1].name = tables[0].name; }));
  EXPECT_TRUE(refused([](ClusterMap&, Tables& tables) { tables[1].spec.dim = 0; }));
  EXPECT_TRUE(refused([](ClusterMap&, Tables& tables) { tables[1].generation = 1; }));
  EXPECT_TRUE(refused([](ClusterMap& map, Tables&) { map.next_generation = 2; }));
}

TEST(MapJson, SaysWhenAMapIsFromANewerRelease) {
  EXPECT_TRUE(Fails(DecodeMap(R"({"format": 2})"), absl::StatusCode::kFailedPrecondition,
                    "upgrade hotrow"));
}

TEST(MapJson, RefusesNumbersThatAreNotWhole) {
  const std::string text = EncodeMap(SampleMap(1, 1, 0));
  const std::string field = R"("replicas":)";
  for (const char* const number : {"-3", "3.5", "true", "4294967299", "1e999"}) {
    std::string changed = text;
    changed.replace(text.find(field) + field.size(), 1, number);
    EXPECT_TRUE(absl::IsInvalidArgument(DecodeMap(changed).status())) << number;
  }
}

TEST(MapJson, SurvivesAnyDamage) {
  const std::string text = EncodeMap(SampleMap(1, 2, 1));
  for (size_t at = 0; at < text.size(); ++at) {
    EXPECT_FALSE(DecodeMap(text.substr(0, at)).ok());
    for (const char byte : std::string_view("09-\"[x\xff")) {
      std::string changed = text;
      changed[at] = byte;
      const absl::StatusOr<MapPtr> map = DecodeMap(changed);
      EXPECT_TRUE(!map.ok() || DecodeMap(EncodeMap(**map)).ok()) << changed;
    }
  }
}

TEST(MapJson, SurvivesDeepNesting) {
  const std::string deep = std::string(100'000, '[') + std::string(100'000, ']');
  EXPECT_FALSE(DecodeMap(deep).ok());
  const std::string text = EncodeMap(SampleMap(1, 1, 1));
  // Hides each value under a new key, and puts the nest in its place.
  for (const std::string key : {"id", "settings", "nodes", "name", "generation", "spec", "dim"}) {
    std::string changed = text;
    changed.insert(text.rfind('"' + key + "\":") + key.size() + 3, deep + R"(,"x":)");
    EXPECT_FALSE(DecodeMap(changed).ok()) << key;
  }
}

}  // namespace
}  // namespace hotrow::cluster
