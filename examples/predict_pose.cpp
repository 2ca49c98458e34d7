// predict_pose MODEL PICTURE: the keypoints of an animal that fills the picture.
#include "ppap/pose/batches.h"
#include "ppap/pose/model_file.h"

using namespace ppap;

int main(int argc, char** argv) try {
  require_input(argc == 3, "usage: predict_pose MODEL PICTURE");
  const auto saved = pose::SavedModel::open(argv[1]);
  const pose::Model model(saved, Device::cpu(), Device::cpu().fastest_dtype());

  const Image picture = read_image(argv[2]);
  const CropConfig crop = saved.config.crop(saved.towers);
  const Frame frame = crop.frame({0, 0, picture.width - 1.0, picture.height - 1.0});
  const Pose points = model->poses(pose::stack_crops({crop.crop(picture, frame)}), {frame})[0];
  for (size_t k = 0; k < points.size(); ++k) {
    fmt::print("{:<20} {:7.1f} {:7.1f}\n", saved.skeleton.names[k], points[k].x, points[k].y);
  }
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
