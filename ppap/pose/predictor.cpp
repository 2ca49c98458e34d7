#include "ppap/pose/predictor.h"

#include <algorithm>
#include <utility>

#include "data/loader.h"
#include "ppap/common/progress.h"
#include "ppap/pose/batches.h"
#include "tensor/ranks.h"

namespace ppap::pose {
namespace {

/// For each (column, keypoint) of a heatmap row, the one that holds it in the mirrored crop's maps.
Tensor mirror_places(const CropConfig& crop, const Skeleton& skeleton, Device device) {
  const std::vector<int> swapped = skeleton.flip_order();
  std::vector<int32_t> places;
  for (int x = 0; x < crop.heatmap_size; ++x) {
    const int column = crop.heatmap_size - 1 - std::max(0, x - crop.flip_shift());
    for (const int keypoint : swapped) places.push_back(column * skeleton.size() + keypoint);
  }
  return tensor_of(places, {-1}, device);
}

struct Crops {
  std::vector<int> instances;
  std::vector<Frame> frames;
  Tensor images;
  std::vector<std::string> problems;
};

/// Neighbouring instances of one picture share its decoding.
Crops cut_crops(const PoseSet& set, std::span<const int> instances, const CropConfig& crop) {
  const int count = instances.size();
  const auto picture_of = [&](int i) { return set.instances[instances[i]].image; };
  std::vector<Frame> frames(count);
  std::vector<Image> images(count);
  std::vector<std::string> errors(count);
  parallel_for(count, [&](int64_t first) {
    if (first > 0 && picture_of(first) == picture_of(first - 1)) return;
    try {
      const Image picture = read_image(set.images[picture_of(first)].path);
      for (int i = first; i < count && picture_of(i) == picture_of(first); ++i) {
        frames[i] = crop.frame(set.crop_box(instances[i]));
        images[i] = crop.crop(picture, frames[i]);
      }
    } catch (const InputError& error) {
      errors[first] = error.what();
    }
  });

  Crops crops;
  for (int i = 0; i < count; ++i) {
    if (!errors[i].empty()) crops.problems.push_back(errors[i]);
    if (images[i].pixels.empty()) continue;
    crops.instances.push_back(instances[i]);
    crops.frames.push_back(frames[i]);
  }
  std::erase_if(images, [](const Image& image) { return image.pixels.empty(); });
  if (!images.empty()) crops.images = stack_crops(images);
  return crops;
}

std::vector<Pose> decode_poses(const Peaks& peaks, const CropConfig& crop,
                               const std::vector<Frame>& frames) {
  const int keypoints = peaks.positions.size(1);
  const int32_t* positions = peaks.positions.data<int32_t>();
  const Tensor windows = dense(peaks.windows, DType::f32, Device::cpu());
  constexpr size_t window = kPeakWindow * kPeakWindow;

  std::vector<Pose> poses(frames.size());
  parallel_for(std::ssize(frames), [&](int64_t animal) {
    for (size_t i = animal * keypoints; i < (animal + 1) * keypoints; ++i) {
      poses[animal].push_back(
          crop.decode(positions[i] % crop.heatmap_size, positions[i] / crop.heatmap_size,
                      {windows.data<float>() + i * window, window}, frames[animal]));
    }
  });
  return poses;
}

}  // namespace

Predictor::Predictor(const Network& network, const Tensor& encodings, const Skeleton& skeleton,
                     const PredictOptions& options)
    : network_(network), options_(options), was_training_(network.params().training) {
  const Device device = network.params().device();
  if (options_.batch == 0) options_.batch = device.is_cpu() ? 8 : 64;
  if (options.int8) network.params().allow_int8("clip.visual");
  const NoGrad no_grad;
  if (encodings) state_ = network.prepare(dense(encodings, network.params().dtype(), device));
  if (network.config().flip_test && skeleton.mirror) {
    unmirror_ = mirror_places(network.crop(), skeleton, device);
  }
  find_peaks_ = capture(device, [this](const TensorMap& batch) {
    const Peaks peaks = find_peaks(run(batch.at("images")), kPeakWindow / 2);
    return TensorMap{{"positions", peaks.positions}, {"windows", peaks.windows}};
  });
  network.params().training = false;
}

Predictor::~Predictor() { network_.params().training = was_training_; }

Tensor Predictor::inputs(const Tensor& crops) const {
  return unmirror_ ? with_mirror_images(crops) : crops;
}

Tensor Predictor::run(const Tensor& inputs) const {
  const NoGrad no_grad;
  Tensor maps = widen(network_(inputs, state_, {}, options_.flatten_scores).heatmaps);
  if (!unmirror_) return maps;
  const int64_t batch = maps.size(0) / 2;
  const Tensor rows = reshape(maps, {2, -1, unmirror_.size()});
  const Tensor mirrored_back = transpose(gather(transpose(select(rows, 0, 1)), unmirror_));
  return reshape((select(rows, 0, 0) + mirrored_back) * 0.5, maps.shape().with(0, batch));
}

Tensor Predictor::heatmaps(const Tensor& crops) const {
  return run(dense(inputs(crops), DType::u8, network_.params().device()));
}

Tensor Predictor::score_maps(const Tensor& crops) const {
  const NoGrad no_grad;
  const Tensor maps = network_(dense(crops, DType::u8, network_.params().device()), state_).scores;
  return maps ? widen(maps) : maps;
}

std::function<std::vector<Pose>()> Predictor::begin_poses(const Tensor& crops,
                                                          std::vector<Frame> frames) const {
  const TensorMap peaks = find_peaks_({{"images", inputs(crops)}});
  return [positions = fetch(peaks.at("positions")), windows = fetch(peaks.at("windows")),
          crop = crop(), frames = std::move(frames)] {
    return decode_poses({positions(), windows()}, crop, frames);
  };
}

std::vector<Prediction> Predictor::predict(const PoseSet& set, const std::vector<int>& instances,
                                           Findings& findings) const {
  const int64_t count = std::ssize(instances), batch = options_.batch;
  const int64_t steps = (count + batch - 1) / batch;
  const auto make = [&](int64_t step) {
    const auto rest = std::span(instances).subspan(step * batch);
    return cut_crops(set, rest.first(std::min(batch, std::ssize(rest))), network_.crop());
  };
  Loader<Crops> loader(make, 0, steps, loader_threads(network_.params().device()));
  Progress progress("predict", count, "animals");

  std::vector<Prediction> predictions;
  std::function<void()> end_batch = [] {};
  for (int64_t step = 0; step < steps; ++step) {
    const Crops crops = loader.next();
    for (const std::string& problem : crops.problems) {
      // One picture's instances may span two batches.
      const bool repeats = !findings.problems.empty() && findings.problems.back() == problem;
      if (!repeats) findings.problems.push_back(problem);
    }
    if (crops.images) {
      if (network_.config().sample_at_test) network_.params().set_step(crops.instances[0]);
      const auto end = [&, begun = crops.instances,
                        poses = begin_poses(crops.images, crops.frames)] {
        for (int i = 0; Pose& pose : poses()) {
          predictions.push_back(prediction_for(set, begun[i++], std::move(pose)));
        }
      };
      std::exchange(end_batch, end)();
    }
    progress.update(std::min(count, (step + 1) * batch));
  }
  end_batch();
  return predictions;
}

Predictor::Evaluation Predictor::evaluate(const PoseSet& set) const {
  // Ranks take whole batches, so each crop is computed exactly as one process would.
  const std::vector<int> all = set.usable();
  const int64_t count = std::ssize(all), batch = options_.batch;
  const ranks::Share own = ranks::share((count + batch - 1) / batch);
  const auto place = [&](int64_t step) { return all.begin() + std::min(count, step * batch); };
  Findings findings;
  const auto found = predict(set, {place(own.first), place(own.first + own.count)}, findings);
  findings.reject_problems();
  Evaluation result{gather_predictions(found, set.skeleton.size())};
  require(std::ssize(result.predictions) == count, "the ranks do not all have the same labels");
  suppress_duplicates(result.predictions, set.skeleton, network_.crop().padding);
  result.scores = score_predictions(set, result.predictions);
  return result;
}

std::vector<Prediction> gather_predictions(const std::vector<Prediction>& own, int keypoints) {
  const auto each_field = [](auto& one, const auto& visit) {
    for (auto* index : {&one.image, &one.category, &one.instance}) visit(index, sizeof(int));
    visit(&one.score, sizeof one.score);
    visit(&one.box, sizeof one.box);
    visit(one.pose.data(), one.pose.size() * sizeof(Keypoint));
  };
  std::string bytes;
  for (const Prediction& one : own) {
    each_field(one, [&](const void* from, size_t size) {
      bytes.append(static_cast<const char*>(from), size);
    });
  }
  bytes = join(ranks::gather(bytes), "");
  std::vector<Prediction> all;
  for (size_t at = 0; at < bytes.size();) {
    each_field(all.emplace_back(Prediction{.pose = Pose(keypoints)}),
               [&](void* to, size_t size) { at += bytes.copy(static_cast<char*>(to), size, at); });
  }
  return all;
}

}  // namespace ppap::pose
