// Downloads, against servers of our own on the loopback interface.
#include "ppap/clip/hub.h"

#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <future>
#include <mutex>
#include <thread>

#include "tests/cli/program.h"

using namespace ppap;
using namespace ppap::test;

#ifdef PPAP_DOWNLOAD

namespace {

/// Answers each request with what `answer` makes of its text, then hangs up.
class Server {
 public:
  using Answer = std::function<std::string(const std::string&)>;

  explicit Server(Answer answer) : answer_(std::move(answer)) {
    setenv("no_proxy", "*", 1);
    sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    require(bind(socket_, generic, size) == 0 && listen(socket_, 8) == 0 &&
                getsockname(socket_, generic, &size) == 0,
            "cannot listen on the loopback interface");
    url = fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port));
    thread_ = std::thread([this] { serve(); });
  }
  ~Server() {
    shutdown(socket_, SHUT_RDWR);
    thread_.join();
    close(socket_);
  }

  /// How many requests so far held `part`.
  int count(const std::string& part = "") {
    const std::lock_guard lock(mutex_);
    return std::ranges::count_if(seen_, [&](auto& text) { return text.contains(part); });
  }

  std::string url;

 private:
  void serve() {
    for (int client = 0; (client = accept(socket_, nullptr, nullptr)) >= 0; close(client)) {
      std::string request;
      for (char byte = 0; !request.ends_with("\r\n\r\n") && read(client, &byte, 1) == 1;)
        request += byte;
      const std::lock_guard lock(mutex_);
      const std::string reply = answer_(seen_.emplace_back(request));
      send(client, reply.data(), reply.size(), MSG_NOSIGNAL);
    }
  }

  int socket_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  Answer answer_;
  std::mutex mutex_;
  std::vector<std::string> seen_;
  std::thread thread_;
};

const std::string commit(40, 'c'), content = "hello\n";
// Of `content`, from `git hash-object` and `sha256sum`.
const std::string git_id = "ce013625030ba8dba906f756967f9e9ca394464a";
const std::string sha256 = "5891b5b522d5df086d0ff0b110fbd9d21bb4fc7163af34d08286a2e846f6be03";

std::string head(int status, size_t length = 0, const std::string& more = "") {
  return fmt::format("HTTP/1.1 {} X\r\nContent-Length: {}\r\n{}\r\n", status, length, more);
}

std::string about(const std::string& id, const std::string& revision = commit) {
  return fmt::format("X-Repo-Commit: {}\r\nETag: \"{}\"\r\n", revision, id);
}

/// A hub whose one file is `content`, and which answers GET with get(attempt, first byte).
Server::Answer hub_with(const std::function<std::string(int, size_t)>& get) {
  return [get, attempts = 0](const std::string& request) mutable {
    if (request.starts_with("HEAD")) return head(200, content.size(), about(git_id));
    const size_t range = request.find("bytes=");
    return get(attempts++, range == request.npos ? 0 : std::stoi(request.substr(range + 6)));
  };
}

std::string rest_from(size_t first) {
  return head(first > 0 ? 206 : 200, content.size() - first) + content.substr(first);
}

struct Cache : TempDir {
  HubModel on(const Server& server) const {
    return HubModel("owner/model", {path, server.url, "made-up-token", false, 5, 0});
  }
  std::string fetch(const Server& server) const {
    return std::string(map_file(on(server).fetch("file")).bytes);
  }
};

}  // namespace

TEST_CASE("a download lands in the usual cache, and is not asked for again") {
  const Cache cache;
  Server hub(hub_with([](int, size_t first) { return rest_from(first); }));
  CHECK(cache.fetch(hub) == content);
  const fs::path folder = cache / "models--owner--model";
  CHECK(map_file(folder / "refs/main").bytes == commit);
  CHECK(fs::read_symlink(folder / "snapshots" / commit / "file") == "../../blobs/" + git_id);
  CHECK(cache.fetch(hub) == content);
  CHECK(hub.count() == 2);
}

TEST_CASE("cut, refused and corrupt downloads are resumed or repeated") {
  Server cutting(hub_with([](int, size_t first) {
    return head(first > 0 ? 206 : 200, content.size() - first) + content[first];
  }));
  CHECK(Cache().fetch(cutting) == content);
  CHECK(cutting.count("GET") == content.size());

  Server no_ranges(hub_with([](int attempt, size_t) {
    return attempt == 0 ? head(200, content.size()) + "hel" : rest_from(0);
  }));
  CHECK(Cache().fetch(no_ranges) == content);

  Server faulty(hub_with([](int attempt, size_t first) {
    const std::string faults[] = {head(503, 4) + "busy", head(200, 6) + "jello\n",
                                  head(200, 9) + "hello\nall"};
    return attempt < 3 ? faults[attempt] : rest_from(first);
  }));
  CHECK(Cache().fetch(faulty) == content);
}

TEST_CASE("a download that keeps failing leaves no bad file, and the next run carries on") {
  const Cache cache;
  const Server corrupt(hub_with([](int, size_t) { return head(200, 6) + "jello\n"; }));
  CHECK_CONTAINS(message_of([&] { cache.fetch(corrupt); }), "checksum is wrong");
  CHECK(cache.on(corrupt).cached("file").empty());

  // A limit on the size of files stands in for a full disk.
  Server good(hub_with([](int, size_t first) { return rest_from(first); }));
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tight{4, usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  const std::string message = message_of([&] { cache.fetch(good); });
  setrlimit(RLIMIT_FSIZE, &usual);
  CHECK_CONTAINS(message, "make room");
  CHECK(cache.fetch(good) == content);
  CHECK(good.count("bytes=4-") == 1);
}

TEST_CASE("the token goes to the hub and not to where it redirects") {
  Server store([](const std::string&) { return rest_from(0); });
  Server hub([&](const std::string&) {
    return head(302, 0,
                fmt::format("{}X-Linked-Etag: \"{}\"\r\nX-Linked-Size: 6\r\nLocation: {}/x\r\n",
                            about("other"), sha256, store.url));
  });
  CHECK(Cache().fetch(hub) == content);
  CHECK(hub.count("Authorization: Bearer made-up-token") == 2);
  CHECK(store.count() == 1);
  CHECK(store.count("made-up-token") == 0);
}

TEST_CASE("a hub's answers cannot choose where files are written") {
  const TempDir outer;
  for (const std::string& lie : {about("../../../escaped"), about(git_id, "../../../escaped")}) {
    Server hub([&](const std::string&) { return head(200, content.size(), lie); });
    HubModel model("owner/model", {outer / "cache", hub.url});
    CHECK_CONTAINS(message_of([&] { model.fetch("file"); }), "no valid commit");
    CHECK_THROWS_AS(model.fetch("../file"), InputError);
    CHECK(hub.count("GET") == 0);
    fs::remove_all(outer / "cache");
    CHECK(fs::is_empty(outer.path));
  }
  for (const char* id : {"../model", "a/../b", "/a", "a/b/c", "a/b?c"}) CHECK(!is_hub_id(id));
}

TEST_CASE("--clip takes an id, and honours Hugging Face's variables") {
  const TempDir home;
  Server hub([](const std::string& request) {
    if (!request.contains("/owner/tiny/")) return head(401);
    const std::string path = request.substr(0, request.find(" HTTP/"));
    const fs::path file = fixture("clip/sharded") / fs::path(path).filename();
    if (!fs::exists(file)) return head(404, 0, about(""));
    const std::string bytes(map_file(file).bytes);
    return head(200, bytes.size(), about(content_id(bytes, false))) +
           (request.starts_with("GET") ? bytes : "");
  });
  const auto embed = [&](const fs::path& clip, const std::string& offline) {
    return run_ppap({"clip", "embed", "a cat", "--clip", clip},
                    {"HF_HOME=" + home.path.string(), "HF_HUB_CACHE=", "HF_TOKEN=",
                     "HF_ENDPOINT=" + hub.url + "/", "HF_HUB_OFFLINE=" + offline});
  };
  CHECK_CONTAINS(embed("owner/tiny", "TRUE").err, "unset HF_HUB_OFFLINE");
  CHECK(hub.count() == 0);
  const Outcome local = embed(fixture("clip/sharded"), "1");
  REQUIRE(local.status == 0);
  // Two processes at once, as the ranks of a job are, fetch each file once.
  auto other = std::async(std::launch::async, embed, "owner/tiny", "0");
  CHECK(embed("owner/tiny", "0").out == local.out);
  CHECK(other.get().out == local.out);
  CHECK(hub.count("GET") == 5);
  const int requests = hub.count();
  CHECK(embed("owner/tiny", "0").out == local.out);
  CHECK(hub.count() == requests);
  CHECK(fs::exists(home / "hub/models--owner--tiny/refs/main"));
  const Outcome unknown = embed("owner/other", "0");
  CHECK(unknown.status == 2);
  CHECK_CONTAINS(unknown.err, "answered 401");
}

#else

TEST_CASE("downloads") { SKIP("built without libcurl"); }

#endif
