// Points, poses, boxes and affine maps. Units are pixels, with pixel centres at integers.
#pragma once

#include <vector>

namespace ppap {

struct Point {
  double x = 0, y = 0;
  bool operator==(const Point&) const = default;
};
inline Point operator+(Point a, Point b) { return {a.x + b.x, a.y + b.y}; }
inline Point operator-(Point a, Point b) { return {a.x - b.x, a.y - b.y}; }
inline Point operator*(double factor, Point a) { return {factor * a.x, factor * a.y}; }
inline double dot(Point a, Point b) { return a.x * b.x + a.y * b.y; }

struct Keypoint : Point {
  /// In a label, COCO's flag: 0 unlabelled, 1 hidden, 2 visible. In a prediction, the confidence.
  double score = 0;
  bool labelled() const { return score > 0; }
  bool operator==(const Keypoint&) const = default;
};

/// One animal's keypoints, in its skeleton's order.
using Pose = std::vector<Keypoint>;

struct Box {
  double x = 0, y = 0, width = 0, height = 0;
  Point centre() const { return {x + width / 2, y + height / 2}; }
  double area() const { return width * height; }
  double longer_side() const { return width > height ? width : height; }
  bool empty() const { return !(width > 0 && height > 0); }
  bool contains(Point p) const {
    return p.x >= x && p.x <= x + width && p.y >= y && p.y <= y + height;
  }
  bool operator==(const Box&) const = default;
};

/// What two boxes share; all zeros if nothing.
Box overlap(const Box& a, const Box& b);

int count_labelled(const Pose& pose);

/// x, y and score of each point in turn, as COCO lists them.
std::vector<double> flatten(const Pose& pose);

/// The tight box around the labelled points; all zeros if there is none.
Box bounds(const Pose& pose);

/// (x, y) -> (xx * x + xy * y + shift.x, yx * x + yy * y + shift.y)
struct Affine {
  double xx = 1, xy = 0, yx = 0, yy = 1;
  Point shift;
  Point operator()(Point p) const {
    return Point{xx * p.x + xy * p.y, yx * p.x + yy * p.y} + shift;
  }
  Pose operator()(Pose pose) const;
  Affine inverse() const;
};

}  // namespace ppap
