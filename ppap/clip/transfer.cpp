#include "ppap/clip/transfer.h"

#include "tensor/error.h"

#ifdef PPAP_DOWNLOAD

#include <curl/curl.h>
#include <openssl/evp.h>

#include <memory>

namespace ppap {
namespace {

struct Exchange {
  CURL* curl;
  const BodySink& sink;
  Reply reply;

  int status() const {
    long code = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &code);
    return static_cast<int>(code);
  }
};

size_t take_header(char* data, size_t, size_t size, void* exchange) {
  const std::string_view line(data, size);
  const size_t colon = line.find(':'), first = line.find_first_not_of(" \r\n", colon + 1);
  if (colon == line.npos || first == line.npos) return size;
  std::string name(line.substr(0, colon));
  for (char& letter : name) letter = std::tolower(static_cast<unsigned char>(letter));
  static_cast<Exchange*>(exchange)->reply.headers[name] =
      line.substr(first, line.find_last_not_of(" \r\n") + 1 - first);
  return size;
}

size_t take_body(char* data, size_t, size_t size, void* context) {
  const auto& exchange = *static_cast<Exchange*>(context);
  return exchange.sink(exchange.status(), {data, size}) ? size : 0;
}

}  // namespace

Reply http_request(const std::string& url, const std::vector<std::string>& headers, int patience,
                   const BodySink& sink) {
  const std::unique_ptr<CURL, void (*)(CURL*)> handle(curl_easy_init(), curl_easy_cleanup);
  CURL* curl = handle.get();
  require(curl != nullptr, "libcurl did not start");
  curl_slist* list = nullptr;
  for (const std::string& header : headers) list = curl_slist_append(list, header.c_str());
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> owned_list(list, curl_slist_free_all);

  Exchange exchange{curl, sink};
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, list);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "ppap");
  curl_easy_setopt(curl, CURLOPT_NOBODY, sink ? 0L : 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, static_cast<long>(patience));
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, static_cast<long>(patience));
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, take_header);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &exchange);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &exchange);
  const CURLcode result = curl_easy_perform(curl);
  if (result != CURLE_OK) return {.failure = curl_easy_strerror(result)};

  exchange.reply.status = exchange.status();
  char* redirect = nullptr;
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &redirect);
  if (redirect) exchange.reply.redirect = redirect;
  return exchange.reply;
}

std::string content_id(std::string_view bytes, bool is_large) {
  const std::string prefix = is_large ? "" : fmt::format("blob {}{}", bytes.size(), '\0');
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  unsigned char digest[EVP_MAX_MD_SIZE];
  unsigned size = 0;
  require(EVP_DigestInit(hash.get(), is_large ? EVP_sha256() : EVP_sha1()) &&
              EVP_DigestUpdate(hash.get(), prefix.data(), prefix.size()) &&
              EVP_DigestUpdate(hash.get(), bytes.data(), bytes.size()) &&
              EVP_DigestFinal(hash.get(), digest, &size),
          "libcrypto could not compute a checksum");
  std::string id;
  for (unsigned i = 0; i < size; ++i) id += fmt::format("{:02x}", digest[i]);
  return id;
}

}  // namespace ppap

#else

namespace ppap {
namespace {
[[noreturn]] void refuse() {
  reject(
      "this build cannot download; install libcurl4-openssl-dev and libssl-dev and build again, "
      "or give --clip a folder or a file");
}
}  // namespace

Reply http_request(const std::string&, const std::vector<std::string>&, int, const BodySink&) {
  refuse();
}
std::string content_id(std::string_view, bool) { refuse(); }

}  // namespace ppap

#endif
