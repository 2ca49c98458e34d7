#include "data/tokenizer.h"

#include <utf8proc.h>
#include <zlib.h>

#include <array>
#include <queue>
#include <unordered_map>

#include "data/text.h"
#include "tensor/error.h"

namespace ppap {
namespace {

// Ids: 256 bytes, the same bytes at the end of a word, the merges by rank, then start and end.
constexpr int kFirstMerge = 512, kMaxMerges = 48'894;
constexpr std::string_view kStartText = "<|startoftext|>", kEndText = "<|endoftext|>";

bool is_printable(int byte) { return (byte > 32 && byte < 127) || (byte > 160 && byte != 173); }

// The printable bytes come first.
const std::array<int, 256> kByteIds = []() noexcept {
  std::array<int, 256> ids{};
  for (int byte = 0, printable = 0, other = 188; byte < 256; ++byte) {
    ids[byte] = is_printable(byte) ? printable++ : other++;
  }
  return ids;
}();

std::string utf8(int32_t code) {
  uint8_t bytes[4];
  return {bytes, bytes + utf8proc_encode_char(code, bytes)};
}

// Removes the first character from `text`.
int32_t take_character(std::string_view& text) {
  int32_t code = 0;
  text.remove_prefix(
      utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), text.size(), &code));
  return code;
}

std::string lower_case(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const int32_t code = take_character(text);
    result += code == 0x130 ? "i\u0307" : utf8(utf8proc_tolower(code));  // İ alone becomes two
  }
  return result;
}

enum class CharacterKind { space, letter, numeral, other };

CharacterKind kind_of(int32_t code) {
  const char family = utf8proc_category_string(code)[0];
  if (family == 'Z' || (code >= 9 && code <= 13) || code == 0x85) return CharacterKind::space;
  if (family == 'L') return CharacterKind::letter;
  return family == 'N' ? CharacterKind::numeral : CharacterKind::other;
}

// Removes and returns a contraction, a run of letters, one numeral, or a run of other signs.
// Spaces give an empty piece.
std::string_view take_piece(std::string_view& text) {
  const std::string_view whole = text;
  for (const std::string_view ending : {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"}) {
    if (!text.starts_with(ending)) continue;
    text.remove_prefix(ending.size());
    return ending;
  }
  const CharacterKind kind = kind_of(take_character(text));
  if (kind == CharacterKind::space) return {};
  for (std::string_view rest = text; kind != CharacterKind::numeral && !rest.empty(); text = rest) {
    if (kind_of(take_character(rest)) != kind) break;
  }
  return whole.substr(0, whole.size() - text.size());
}

}  // namespace

struct Tokenizer::Merges {
  static uint32_t key(int left, int right) { return static_cast<uint32_t>(left) << 16 | right; }
  std::unordered_map<uint32_t, int> merged;  // the id of a pair, which is also its rank
  int count = 0;

  // Merges the lowest-ranked pair, leftmost first, until none is left. A heap keeps a long word
  // from taking quadratic time.
  void encode_piece(std::string_view piece, std::vector<int>& out) const {
    struct Symbol {
      int id, before, after;
    };
    const int size = piece.size();
    std::vector<Symbol> symbols(size);
    for (int i = 0; i < size; ++i) {
      symbols[i] = {kByteIds[static_cast<uint8_t>(piece[i])] + (i + 1 == size ? 256 : 0), i - 1,
                    i + 1};
    }
    const auto pair_at = [&](int i) {
      if (i < 0 || symbols[i].id < 0 || symbols[i].after == size) return -1;
      const auto found = merged.find(key(symbols[i].id, symbols[symbols[i].after].id));
      return found == merged.end() ? -1 : found->second;
    };
    std::priority_queue<std::pair<int, int>, std::vector<std::pair<int, int>>, std::greater<>>
        pairs;
    const auto offer = [&](int i) {
      if (const int id = pair_at(i); id >= 0) pairs.emplace(id, i);
    };
    for (int i = 0; i < size; ++i) offer(i);
    while (!pairs.empty()) {
      const auto [id, i] = pairs.top();
      pairs.pop();
      if (pair_at(i) != id) continue;  // one of the two has been merged since
      Symbol& right = symbols[symbols[i].after];
      symbols[i] = {id, symbols[i].before, right.after};
      if (right.after < size) symbols[right.after].before = i;
      right.id = -1;
      offer(symbols[i].before);
      offer(i);
    }
    for (int i = 0; i < size; i = symbols[i].after) out.push_back(symbols[i].id);
  }
};

Tokenizer Tokenizer::load(const fs::path& merges) {
  map_file(merges);  // for its message, if the file cannot be read
  // zlib passes a file that is not compressed straight through.
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(merges.c_str(), "rb"), gzclose);
  std::unordered_map<std::string, int> ids(kFirstMerge + kMaxMerges);
  for (int byte = 0; byte < 256; ++byte) {
    const std::string symbol = utf8(is_printable(byte) ? byte : 256 + kByteIds[byte] - 188);
    ids[symbol] = kByteIds[byte];
    ids[symbol + "</w>"] = kByteIds[byte] + 256;
  }
  auto table = std::make_shared<Merges>();
  table->merged.reserve(kMaxMerges);
  char buffer[1024];
  for (int line = 1; table->count < kMaxMerges && gzgets(file.get(), buffer, sizeof buffer);
       ++line) {
    const std::string_view row = text::trimmed(buffer);
    if (row.empty() || (line == 1 && row.contains("#version"))) continue;
    const size_t gap = row.find(' ');
    const auto left = ids.find(std::string(row.substr(0, gap)));
    const auto right = ids.find(std::string(row.substr(gap + 1)));
    if (gap == row.npos || left == ids.end() || right == ids.end()) {
      reject("{}: line {}: is not a pair of known symbols; give CLIP's merges.txt", merges.string(),
             line);
    }
    const int id = kFirstMerge + table->count++;
    table->merged.emplace(Merges::key(left->second, right->second), id);
    ids.emplace(left->first + right->first, id);
  }
  int status = Z_OK;
  gzerror(file.get(), &status);
  require_input(status == Z_OK && table->count > 0,
                "{}: is empty or damaged; download CLIP's merges.txt again", merges.string());
  Tokenizer tokenizer;
  tokenizer.merges_ = std::move(table);
  return tokenizer;
}

std::vector<int> Tokenizer::encode(std::string_view text) const {
  const size_t bad = text::find_invalid_utf8(text);
  require_input(bad == text.npos, "the text is not UTF-8 at byte {}", bad);
  std::vector<int> ids;
  if (!merges_) {
    for (const char byte : text) ids.push_back(static_cast<uint8_t>(byte));
    return ids;
  }
  for (std::string_view rest = text; !rest.empty();) {
    // The start and end tokens may be spelled out in the text.
    size_t mark = rest.find("<|");
    const auto is_at = [&](std::string_view word) { return rest.substr(mark).starts_with(word); };
    while (mark != rest.npos && !is_at(kStartText) && !is_at(kEndText))
      mark = rest.find("<|", mark + 1);
    const std::string normal = lower_case(text::composed(rest.substr(0, mark)));
    for (std::string_view words = normal; !words.empty();) {
      merges_->encode_piece(take_piece(words), ids);
    }
    if (mark == rest.npos) break;
    ids.push_back(is_at(kStartText) ? start_token() : end_token());
    rest.remove_prefix(mark + (is_at(kStartText) ? kStartText : kEndText).size());
  }
  return ids;
}

std::vector<int> Tokenizer::encode_sentence(std::string_view text) const {
  std::vector<int> ids = encode(text);
  ids.insert(ids.begin(), start_token());
  ids.push_back(end_token());
  return ids;
}

int Tokenizer::vocabulary_size() const {
  return (merges_ ? kFirstMerge + merges_->count : 256) + 2;
}

}  // namespace ppap
