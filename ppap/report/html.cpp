#include "ppap/report/html.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace ppap::html {
namespace {

constexpr const char* style = R"(
body { font: 15px/1.45 system-ui, sans-serif; color: #1d2329; background: #fff; max-width: 1120px;
       margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.6em; overflow-wrap: anywhere }
h2 { font-size: 1.2em; margin: 2em 0 .2em; border-top: 1px solid #d8dde2; padding-top: .8em }
p { margin: 0 0 .9em; color: #4c5661; max-width: 52em }
.table { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2em .8em; text-align: right; border-bottom: 1px solid #e8ebee }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
td.bar { min-width: 9em; background: linear-gradient(90deg, #c5ddf3 var(--bar), #0000 0) }
.flow { display: flex; flex-wrap: wrap; gap: 14px 22px; align-items: flex-start }
.flow .flow { gap: 4px }
figure { margin: 0; width: min-content }
figcaption { font-size: .82em; color: #4c5661; overflow-wrap: anywhere; white-space: pre-line }
img { display: block }
svg { width: 540px; max-width: 100%; font-size: 12px }
)";

std::string base64(std::string_view bytes) {
  constexpr std::string_view digits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += 3) {
    const size_t count = std::min<size_t>(3, bytes.size() - at);
    uint32_t bits = 0;
    for (size_t i = 0; i < count; ++i) bits |= static_cast<uint8_t>(bytes[at + i]) << (16 - 8 * i);
    for (size_t i = 0; i < 4; ++i) text += i <= count ? digits[bits >> (18 - 6 * i) & 63] : '=';
  }
  return text;
}

/// 1, 2 or 5 times a power of ten, such that about five steps cover `span`.
double round_step(double span) {
  const double power = std::pow(10, std::floor(std::log10(span / 5))), rest = span / 5 / power;
  return power * (rest > 5 ? 10 : rest > 2 ? 5 : rest > 1 ? 2 : 1);
}

std::string label(Point at, const char* anchor, const std::string& text,
                  const char* colour = "#4c5661") {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}" fill="{}">{}</text>)", at.x,
                     at.y, anchor, colour, escaped(text));
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    const bool is_special = std::string_view("<>&\"'").contains(letter);
    result += is_special ? fmt::format("&#{};", static_cast<int>(letter)) : std::string(1, letter);
  }
  return result;
}

std::string page(const std::string& title, const std::string& body_html) {
  return fmt::format(R"(<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{0}</title><style>{1}</style>
<h1>{0}</h1>
{2}</html>
)",
                     escaped(title), style, body_html);
}

std::string section(const std::string& title, const std::string& note, const std::string& html) {
  return fmt::format("<h2>{}</h2>\n<p>{}</p>\n{}\n", escaped(title), escaped(note), html);
}

std::string table(const std::vector<Row>& rows) {
  std::string html = R"(<div class="table"><table>)";
  for (const Row& row : rows) {
    html += "<tr>";
    for (const auto& [text, bar] : row) {
      html += fmt::format(
          "<{0}{1}>{2}</{0}>", &row == rows.data() ? "th" : "td",
          bar >= 0 ? fmt::format(R"( class="bar" style="--bar: {:.0f}%")", 100 * bar) : "",
          escaped(text));
    }
    html += "</tr>\n";
  }
  return html + "</table></div>";
}

std::string figure(const Image& image, const std::string& caption) {
  return fmt::format(R"(<figure><img alt="" width="{}" src="data:image/jpeg;base64,{}">)"
                     "<figcaption>{}</figcaption></figure>\n",
                     image.width, base64(encode_image(image, true)), escaped(caption));
}

std::string flow(const std::string& html) { return R"(<div class="flow">)" + html + "</div>"; }

std::string chart(const std::string& x_name, std::vector<Series> lines, bool logarithmic) {
  constexpr double left = 52, right = 430, top = 12, bottom = 250;
  constexpr std::array colours{"#1f6fb5", "#d9730d", "#2e8b57", "#a23ba8", "#b8323c", "#5b6670"};
  double end = 0, low = logarithmic ? INFINITY : 0, high = logarithmic ? -INFINITY : 1;
  for (Series& line : lines) {
    for (Point& point : line.points) point.y = logarithmic ? std::log10(point.y) : point.y;
    std::erase_if(line.points, [](Point point) { return !std::isfinite(point.x + point.y); });
    for (const Point point : line.points) {
      end = std::max(end, point.x);
      low = std::min(low, std::floor(point.y));
      high = std::max({high, std::ceil(point.y), low + 1});
    }
  }
  std::erase_if(lines, [](const Series& line) { return line.points.empty(); });
  if (end <= 0) return "";
  const auto place = [&](Point point) {
    return Point{left + (right - left) * point.x / end,
                 bottom - (bottom - top) * (point.y - low) / (high - low)};
  };

  std::string svg = R"(<svg viewBox="0 0 540 290" role="img">)";
  const double y_step = logarithmic ? std::ceil((high - low) / 8) : 0.2, x_step = round_step(end);
  for (int i = 0; i * y_step <= high - low + 1e-9; ++i) {
    const double y = low + i * y_step;
    const Point at = place({0, y});
    svg += fmt::format(R"(<path d="M{} {:.1f}H{}" stroke="#e1e5e9"/>)", left, at.y, right);
    svg += label(at + Point{-6, 4}, "end", fmt::format("{:g}", logarithmic ? std::pow(10, y) : y));
  }
  for (int i = 0; i * x_step <= end * (1 + 1e-9); ++i) {
    svg +=
        label(place({i * x_step, low}) + Point{0, 17}, "middle", fmt::format("{:g}", i * x_step));
  }
  svg += label({(left + right) / 2, bottom + 35}, "middle", x_name);
  for (size_t i = 0; i < lines.size(); ++i) {
    const char* colour = colours[i % colours.size()];
    std::string points;
    for (const Point point : lines[i].points) {
      const Point at = place(point);
      points += fmt::format("{:.1f},{:.1f} ", at.x, at.y);
      if (lines[i].points.size() > 30) continue;
      svg +=
          fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3" fill="{}"/>)", at.x, at.y, colour);
    }
    svg += fmt::format(R"(<polyline points="{}" fill="none" stroke="{}" stroke-width="1.8"/>)",
                       points, colour);
    svg += label({right + 14, top + 10 + 18 * i}, "start", lines[i].name, colour);
  }
  return svg + "</svg>\n";
}

}  // namespace ppap::html
