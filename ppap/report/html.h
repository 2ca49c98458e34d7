// Pieces of a web page that needs no script and no other file. Parameters are plain text, which is
// escaped, unless their names say that they are HTML.
#pragma once

#include <string>
#include <vector>

#include "data/image.h"

namespace ppap::html {

std::string escaped(std::string_view text);

std::string page(const std::string& title, const std::string& body_html);
/// A heading, a line under it, and the content.
std::string section(const std::string& title, const std::string& note, const std::string& html);

struct Cell {
  Cell(std::string text, double bar = -1) : text(std::move(text)), bar(bar) {}
  Cell(const char* text) : Cell(std::string(text)) {}
  std::string text;
  double bar;  // the length of a bar behind the text, up to 1; none if negative
};
using Row = std::vector<Cell>;
/// The first row holds the headings.
std::string table(const std::vector<Row>& rows);

std::string figure(const Image& image, const std::string& caption);
/// Keeps its content side by side as far as the page allows.
std::string flow(const std::string& html);

struct Series {
  std::string name;
  std::vector<Point> points;
};
/// Lines over a shared x axis. The y axis is logarithmic, or runs from 0 to 1. Nothing if there is
/// no point to show.
std::string chart(const std::string& x_name, std::vector<Series> lines, bool logarithmic);

}  // namespace ppap::html
