// Files of a Hugging Face model, through the cache that Hugging Face's own libraries use.
#pragma once

#include <string>
#include <vector>

#include "ppap/clip/transfer.h"
#include "tensor/file.h"

namespace ppap {

/// Letters, digits and "-_." only, and no leading dot: safe as one part of a path or an address.
bool is_plain_name(std::string_view name);
/// Whether `name` has the form "owner/model".
bool is_hub_id(const std::string& name);

struct HubSettings {
  fs::path cache;
  std::string endpoint = "https://huggingface.co", token;
  bool offline = false;
  int patience = 30;        // seconds of silence that end a request
  double first_wait = 0.5;  // seconds before a retry; it doubles each time

  /// From HF_HUB_CACHE, HF_HOME, XDG_CACHE_HOME, HF_ENDPOINT, HF_TOKEN, HF_HUB_OFFLINE and
  /// HF_HUB_DOWNLOAD_TIMEOUT.
  static HubSettings from_environment();
};

/// All files come from one commit: the cached one if there is one, else the newest.
class HubModel {
 public:
  explicit HubModel(const std::string& id, HubSettings settings = HubSettings::from_environment());

  /// The file in the cache, or an empty path. Uses no network.
  fs::path cached(const std::string& file) const;
  /// The same, downloading it first unless offline. Empty if the model has no such file. Downloads
  /// carry on from where they were cut, and are checked against the hub's checksum.
  fs::path fetch(const std::string& file);
  bool offline() const { return settings_.offline; }

 private:
  Reply request(std::string url, int64_t first_byte = 0, const BodySink& sink = {}) const;
  void refuse_or_wait(const Reply& reply, const std::string& file, int failures) const;
  void download(const std::string& url, const std::string& file, const fs::path& blob,
                int64_t size) const;

  std::string id_, commit_;
  HubSettings settings_;
  fs::path folder_;
};

}  // namespace ppap
