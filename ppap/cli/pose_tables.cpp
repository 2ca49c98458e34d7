// The CLAMP and PPAP rows of the PPAP paper's tables, with the figures that it gives.
#include <fmt/core.h>

#include "ppap/cli/reproduce.h"
#include "ppap/pose/recipe.h"

namespace ppap::cli {
namespace {

struct Backbone {
  const char *name, *key;
};
constexpr Backbone rn50{"RN50", "rn50"}, vitb{"ViT-B", "vitb"}, vitl{"ViT-L", "vitl"};

struct Method {
  const char *name, *key, *recipe;
};
constexpr Method plain{"Plain", "plain", "paper"}, clamp{"CLAMP", "clamp", "clamp"},
    ppap{"PPAP", "ppap", "paper"};

/// The method is also set by its key, so that a row keeps its meaning under another --recipe.
TableRow row(const TableRequest& request, Method method, Backbone backbone,
             std::vector<double> published) {
  const std::string own = fmt::format("{}-{}", method.recipe, backbone.key);
  return {.name = fmt::format("{} {}", method.name, backbone.name),
          .run = fmt::format("{}-{}", method.key, backbone.key),
          .train = {"train", "--recipe", request.recipe.empty() ? own : request.recipe, "--data",
                    request.data},
          .settings = {fmt::format("method={}", method.key)},
          .published = std::move(published)};
}

/// PPAP on ViT-B with some keys changed. With none, it shares the run of the other tables.
TableRow ablation(const TableRequest& request, const char* name, const Words& settings,
                  std::vector<double> published) {
  TableRow result = row(request, ppap, vitb, std::move(published));
  result.name = name;
  for (const std::string& setting : settings) {
    result.run += "-" + setting;
    result.settings.push_back(setting);
  }
  return result;
}

/// Adds CLAMP's and PPAP's rows for training on Animal Kingdom's `protocol`, and then testing on
/// the class `target` if one is given.
void add_kingdom_rows(Table& table, const TableRequest& request, Backbone backbone,
                      const std::string& protocol, const std::string& target, double clamp_pck,
                      double ppap_pck) {
  for (TableRow result :
       {row(request, clamp, backbone, {clamp_pck}), row(request, ppap, backbone, {ppap_pck})}) {
    result.name += ", " + protocol + (target.empty() ? "" : " to " + target);
    result.run += "-" + protocol;
    result.train.insert(result.train.end(), {"--train-split", "ak_" + protocol + "/train",
                                             "--val-split", "ak_" + protocol + "/test"});
    if (!target.empty()) {
      result.score = {"eval",       "{run}",   "--data",
                      request.data, "--split", "ak_P3_" + target + "/test"};
    }
    table.rows.push_back(result);
  }
}

struct KingdomRow {
  const char *protocol, *target;
  double rn50_clamp, rn50_ppap, vitb_clamp, vitb_ppap;
};

Table kingdom_table(const char* title, const TableRequest& request,
                    const std::vector<KingdomRow>& rows) {
  Table table{.title = title, .columns = {"PCK"}};
  for (const KingdomRow& it : rows) {
    add_kingdom_rows(table, request, rn50, it.protocol, it.target, it.rn50_clamp, it.rn50_ppap);
    add_kingdom_rows(table, request, vitb, it.protocol, it.target, it.vitb_clamp, it.vitb_ppap);
  }
  return table;
}

Table table1(const TableRequest& request) {
  return {.title = "Table 1: backbones, published for AP-10K",
          .columns = {"AP", "AP50", "AP75", "APM", "APL", "AR"},
          .rows = {row(request, clamp, rn50, {72.9, 95.4, 79.4, 43.2, 73.2, 76.3}),
                   row(request, ppap, rn50, {73.4, 94.1, 79.9, 57.1, 73.8, 76.5}),
                   row(request, clamp, vitb, {74.3, 95.8, 81.4, 47.6, 74.9, 77.5}),
                   row(request, ppap, vitb, {75.4, 95.8, 83.0, 53.4, 75.9, 78.7}),
                   row(request, clamp, vitl, {77.8, 96.8, 85.0, 58.7, 78.1, 81.0}),
                   row(request, ppap, vitl, {78.6, 97.1, 86.1, 59.3, 78.9, 81.7})}};
}

Table table2(const TableRequest& request) {
  Table table = kingdom_table("Table 2: Animal Kingdom, as a whole and by class", request,
                              {{"P3_amphibian", "", 51.8, 51.9, 58.9, 60.9},
                               {"P3_bird", "", 76.1, 76.5, 76.9, 78.0},
                               {"P3_fish", "", 62.4, 62.4, 65.3, 66.1},
                               {"P3_mammal", "", 54.0, 55.5, 59.2, 61.2},
                               {"P3_reptile", "", 43.5, 48.2, 55.7, 56.6},
                               {"P1", "", 60.5, 60.9, 62.8, 64.5}});
  add_kingdom_rows(table, request, vitl, "P1", "", 65.6, 68.4);
  return table;
}

Table table3(const TableRequest& request) {
  return kingdom_table("Table 3: Animal Kingdom, from one class to another", request,
                       {{"P3_fish", "bird", 9.5, 9.8, 0.1, 12.0},
                        {"P3_mammal", "amphibian", 6.8, 9.8, 12.3, 16.5},
                        {"P3_reptile", "amphibian", 19.2, 19.3, 20.8, 21.8}});
}

Table table4(const TableRequest& request) {
  // If the recipe has GKP already, the last row is the run that the other tables share.
  const bool has_gkp = request.recipe.empty() || pose::Recipe::load(request.recipe).model.gkp;
  const Words with_gkp = has_gkp ? Words{} : Words{"gkp=true"};
  return {.title = "Table 4: PPAP's parts, published for AP-10K",
          .columns = {"AP"},
          .rows = {row(request, plain, vitb, {}), row(request, clamp, vitb, {74.3}),
                   ablation(request, "Diversity loss", {"gkp=false", "kl_loss=false"}, {74.9}),
                   ablation(request, "KL loss", {"gkp=false", "diversity_loss=false"}, {74.9}),
                   ablation(request, "Both losses", {"gkp=false"}, {75.2}),
                   ablation(request, "PPAP: both losses and GKP", with_gkp, {75.4})}};
}

Table table5(const TableRequest& request) {
  return {.title = "Table 5: templates, samples and loss weights, published for AP-10K",
          .columns = {"AP"},
          .rows = {ablation(request, "Np = Ns = 2, beta 1e-5, gamma 5e-4", {}, {75.4}),
                   ablation(request, "Np = Ns = 1", {"templates=1", "samples=1"}, {74.8}),
                   ablation(request, "Np = Ns = 3", {"templates=3", "samples=3"}, {75.1}),
                   ablation(request, "Np = Ns = 4", {"templates=4", "samples=4"}, {75.0}),
                   ablation(request, "Ns = 4", {"samples=4"}, {74.7}),
                   ablation(request, "Ns = 6", {"samples=6"}, {74.5}),
                   ablation(request, "Ns = 8", {"samples=8"}, {74.6}),
                   ablation(request, "beta 1e-4", {"beta=1e-4"}, {74.5}),
                   ablation(request, "beta 5e-5", {"beta=5e-5"}, {74.8}),
                   ablation(request, "beta 1e-6", {"beta=1e-6"}, {74.9}),
                   ablation(request, "gamma 5e-3", {"gamma=5e-3"}, {73.5}),
                   ablation(request, "gamma 5e-5", {"gamma=5e-5"}, {74.7}),
                   ablation(request, "gamma 5e-6", {"gamma=5e-6"}, {75.1})}};
}

Table table6(const TableRequest& request) {
  return {.title = "Table 6: fusion, published for AP-10K",
          .columns = {"AP", "AP50", "AP75"},
          .rows = {ablation(request, "Heuristic", {"fusion=heuristic"}, {75.1, 95.6, 82.1}),
                   ablation(request, "Ensemble", {}, {75.4, 95.8, 83.0}),
                   ablation(request, "Attention", {"fusion=attention"}, {74.6, 95.7, 82.3})}};
}

const TableRegistration registrations[] = {{"table1", table1}, {"table2", table2},
                                           {"table3", table3}, {"table4", table4},
                                           {"table5", table5}, {"table6", table6}};

}  // namespace
}  // namespace ppap::cli
