#include "ppap/clip/hub.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <thread>
#include <utility>

#include "ppap/common/progress.h"

namespace ppap {
namespace {

constexpr int max_failures = 5, max_redirects = 10;

std::string variable(const char* name, const std::string& otherwise = "") {
  const char* value = std::getenv(name);
  return value && *value ? value : otherwise;
}

bool is_hexadecimal(const std::string& text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == text.npos;
}

/// The hub describes a file that is stored elsewhere in headers of its own.
std::string header(const Reply& reply, const std::string& name, const std::string& otherwise = "") {
  auto found = reply.headers.find(name);
  if (found == reply.headers.end()) found = reply.headers.find(otherwise);
  return found == reply.headers.end() ? "" : found->second;
}

/// A file opened for appending, and closed with this object.
struct OpenFile {
  explicit OpenFile(const fs::path& path) {
    std::error_code ignored;  // open reports a folder that could not be made
    fs::create_directories(path.parent_path(), ignored);
    descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    require(descriptor >= 0, "{}: cannot be written: {}; set HF_HOME to another folder",
            path.string(), std::strerror(errno));
  }
  OpenFile(const OpenFile&) = delete;
  ~OpenFile() { close(descriptor); }

  bool append(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t written = write(descriptor, bytes.data(), bytes.size());
      if (written < 0) return false;
      bytes.remove_prefix(written);
    }
    return true;
  }

  int descriptor;
};

}  // namespace

bool is_plain_name(std::string_view name) {
  return !name.empty() && name.size() < 200 && name[0] != '.' &&
         std::ranges::all_of(
             name,
             [](unsigned char letter) {
               return std::isalnum(letter) || letter == '-' || letter == '_' || letter == '.';
             });
}

bool is_hub_id(const std::string& name) {
  const size_t slash = name.find('/');
  return slash != name.npos && is_plain_name(name.substr(0, slash)) &&
         is_plain_name(name.substr(slash + 1));
}

HubSettings HubSettings::from_environment() {
  HubSettings settings;
  const std::string home = variable("HOME", ".");
  const std::string root =
      variable("HF_HOME", variable("XDG_CACHE_HOME", home + "/.cache") + "/huggingface");
  const std::string cache = variable("HF_HUB_CACHE", root + "/hub");
  settings.cache = cache.starts_with("~/") ? home + cache.substr(1) : cache;
  settings.endpoint = variable("HF_ENDPOINT", settings.endpoint);
  settings.endpoint.erase(settings.endpoint.find_last_not_of('/') + 1);
  settings.token = variable("HF_TOKEN");
  std::erase_if(settings.token, [](unsigned char letter) { return std::isspace(letter); });
  for (const char* yes : {"1", "on", "yes", "true"}) {
    settings.offline |= strcasecmp(variable("HF_HUB_OFFLINE").c_str(), yes) == 0;
  }
  const int64_t patience = std::strtol(variable("HF_HUB_DOWNLOAD_TIMEOUT").c_str(), nullptr, 10);
  if (patience > 0) settings.patience = std::min<int64_t>(patience, 86400);
  return settings;
}

HubModel::HubModel(const std::string& id, HubSettings settings)
    : id_(id), settings_(std::move(settings)) {
  require_input(is_hub_id(id), "'{}' is not a Hugging Face id, such as owner/model", id);
  folder_ = settings_.cache / ("models--" + std::string(id).replace(id.find('/'), 1, "--"));
  if (fs::exists(folder_ / "refs/main")) {
    commit_ = map_file(folder_ / "refs/main").bytes.substr(0, 40);
    if (!is_hexadecimal(commit_, 40)) commit_.clear();
  }
}

fs::path HubModel::cached(const std::string& file) const {
  require_input(is_plain_name(file), "{}: '{}' is not a plain file name", id_, file);
  const fs::path path = folder_ / "snapshots" / commit_ / file;
  return !commit_.empty() && fs::exists(path) ? path : "";
}

/// HEAD stops at a redirect that leaves the hub, since that reply describes the file.
Reply HubModel::request(std::string url, int64_t first_byte, const BodySink& sink) const {
  const auto is_on_hub = [&](const std::string& address) {
    return address.starts_with(settings_.endpoint + "/");
  };
  std::map<std::string, std::string> earlier_headers;
  for (int hop = 0; hop < max_redirects; ++hop) {
    require_input(url.starts_with("https://") ||
                      (url.starts_with("http://") && settings_.endpoint.starts_with("http://")),
                  "{}: will not fetch '{:.200}', which is not HTTPS; check HF_ENDPOINT", id_, url);
    std::vector<std::string> headers;
    if (first_byte > 0) headers.push_back(fmt::format("Range: bytes={}-", first_byte));
    if (is_on_hub(url) && !settings_.token.empty()) {
      headers.push_back("Authorization: Bearer " + settings_.token);
    }
    Reply reply = http_request(url, headers, settings_.patience, sink);
    reply.headers.merge(earlier_headers);
    if (reply.redirect.empty() || (!sink && !is_on_hub(reply.redirect))) return reply;
    url = reply.redirect;
    earlier_headers = reply.headers;
  }
  return {.failure = "too many redirects"};
}

void HubModel::refuse_or_wait(const Reply& reply, const std::string& file, int failures) const {
  const int status = reply.status;
  require_input(status < 400 || status >= 500 || status == 408 || status == 429,
                "{}: is not a file or folder here, and {} answered {} for its {}; check the name, "
                "and set HF_TOKEN if the model is private or gated",
                id_, settings_.endpoint, status, file);
  const std::string cause = status > 0 ? fmt::format("status {}", status) : reply.failure;
  require(failures < max_failures,
          "{}: could not fetch {} from {}: {}; run again to carry on from where it stopped", id_,
          file, settings_.endpoint, cause);
  say("{}: {}: {}; trying again", id_, file, cause);
  std::this_thread::sleep_for(
      std::chrono::duration<double>(settings_.first_wait * (1 << failures)));
}

void HubModel::download(const std::string& url, const std::string& file, const fs::path& blob,
                        int64_t size) const {
  const std::string id = blob.filename();
  const OpenFile lock(settings_.cache / ".locks" / folder_.filename() / (id + ".lock"));
  flock(lock.descriptor, LOCK_EX);  // another process may be fetching the same file
  if (fs::exists(blob)) return;

  const fs::path draft = blob.string() + ".incomplete";
  const OpenFile out(draft);
  int64_t held = fs::file_size(draft), furthest = held;
  const auto start_again = [&] { return (held = ftruncate(out.descriptor, 0)) == 0; };
  if (size > 1'000'000) say("downloading {} of {} ({} MB)", file, id_, size / 1'000'000);
  Progress progress(file, size / 1'000'000, "MB", held / 1'000'000);
  for (int failures = 0;; ++failures) {
    int write_error = 0;
    bool is_first_piece = true;
    const auto keep = [&](int status, std::string_view bytes) {
      if (status != 200 && status != 206) return true;
      // 200 is the whole file, even where only the rest was asked for.
      const bool is_restart = std::exchange(is_first_piece, false) && status == 200;
      if ((is_restart && !start_again()) || !out.append(bytes)) write_error = errno;
      held += std::ssize(bytes);
      progress.update(held / 1'000'000);
      return write_error == 0 && held <= size;
    };
    Reply reply = held < size ? request(url, held, keep) : Reply{};
    require(write_error == 0, "{}: cannot be written: {}; make room and run again to carry on",
            draft.string(), std::strerror(write_error));
    if (held >= size) {
      if (content_id(map_file(draft).bytes, id.size() == 64) == id) break;
      start_again();
      reply = {.failure = "its checksum is wrong"};
    }
    if (held > furthest) failures = 0;
    furthest = std::max(furthest, held);
    refuse_or_wait(reply, file, failures);
  }
  require(fsync(out.descriptor) == 0, "{}: cannot be written: {}", draft.string(),
          std::strerror(errno));
  fs::rename(draft, blob);
}

fs::path HubModel::fetch(const std::string& file) {
  const auto absence = [&] { return folder_ / ".no_exist" / commit_ / file; };
  if (!cached(file).empty() || settings_.offline || fs::exists(absence())) return cached(file);

  const auto url = [&] {
    return fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, id_,
                       commit_.empty() ? "main" : commit_, file);
  };
  Reply reply;
  const auto is_absent = [&] {
    return reply.status == 404 && header(reply, "x-error-code") != "RepoNotFound";
  };
  for (int failures = 0;; ++failures) {
    reply = request(url());
    if (reply.status == 200 || !reply.redirect.empty() || is_absent()) break;
    refuse_or_wait(reply, file, failures);
  }
  // The commit and the checksum become parts of paths, so nothing but hexadecimal digits will do.
  const std::string commit = header(reply, "x-repo-commit");
  if (commit_.empty() && is_hexadecimal(commit, 40)) {
    commit_ = commit;
    write_file(folder_ / "refs/main", commit_);
  }
  if (is_absent()) {
    if (!commit_.empty()) write_file(absence(), "");
    return {};
  }
  std::string id = header(reply, "x-linked-etag", "etag");
  if (id.starts_with("W/")) id.erase(0, 2);
  std::erase(id, '"');
  const std::string size = header(reply, "x-linked-size", "content-length");
  require(!commit_.empty() && (is_hexadecimal(id, 40) || is_hexadecimal(id, 64)) && !size.empty(),
          "{}: {} gave no valid commit, checksum and size for {}; check HF_ENDPOINT", id_,
          settings_.endpoint, file);
  download(url(), file, folder_ / "blobs" / id, std::strtoll(size.c_str(), nullptr, 10));

  fs::path link = folder_ / "snapshots" / commit_ / file;
  fs::create_directories(link.parent_path());
  std::error_code error;  // harmless if another process has just made it
  if (fs::is_symlink(link) && !fs::exists(link)) fs::remove(link, error);
  fs::create_symlink("../../blobs/" + id, link, error);
  require(fs::exists(link), "{}: cannot be linked: {}", link.string(), error.message());
  return link;
}

}  // namespace ppap
