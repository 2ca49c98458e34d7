// Poses drawn on pictures, for people to look at.
#pragma once

#include "data/image.h"
#include "data/skeleton.h"

namespace ppap {

/// Draws the keypoints whose score is above `threshold`, and the edges between them. The first of
/// each flip pair (the left one) is green, the second orange, and the others blue.
void draw_pose(Image& image, const Pose& pose, const Skeleton& skeleton, double threshold = 0);

void draw_box(Image& image, const Box& box);

/// A square of `size` pixels that shows `box` and its surroundings, with `pose` drawn on it.
/// Red lines lead from its keypoints to their `labels`, if any.
Image pose_tile(const Image& image, const Box& box, const Pose& pose, const Skeleton& skeleton,
                double threshold = 0, int size = 256, const Pose& labels = {});

/// Pictures in a grid, row by row.
Image contact_sheet(const std::vector<Image>& tiles, int columns = 4);

}  // namespace ppap
