// One HTTP request, and checksums: all that downloading needs from libcurl and libcrypto.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

namespace ppap {

struct Reply {
  int status = 0;                              // 0 if the exchange did not finish
  std::string failure;                         // why not
  std::map<std::string, std::string> headers;  // by lower-case name
  std::string redirect;                        // an absolute address, or empty
};

/// Takes the reply's status and a piece of its body. Returning false ends the transfer.
using BodySink = std::function<bool(int status, std::string_view bytes)>;

/// GET, or HEAD without a sink. Redirects are not followed. Gives up after `patience` seconds in
/// which nothing arrives.
Reply http_request(const std::string& url, const std::vector<std::string>& headers, int patience,
                   const BodySink& sink = {});

/// The hub's name for these bytes, in hexadecimal: SHA-256 for a large file, else Git's blob id.
std::string content_id(std::string_view bytes, bool is_large);

}  // namespace ppap
