// An animal is a list of strokes, laid out facing right with its trunk one unit long, and then
// placed in a landscape. The legs on the viewer's side are lighter and painted in front; they are
// the right legs, or the left ones if the animal is mirrored.
#include "data/animals.h"

#include "data/paint.h"
#include "data/pose_data.h"
#include "data/purpose.h"
#include "tensor/threads.h"

namespace ppap {
namespace {

constexpr int kWidth = 208, kHeight = 176;

enum class Coat { plain, stripes, spots, patches };

// Lengths are in trunks, and angles in radians above the horizontal.
struct Species {
  const char* name;
  double girth, leg, leg_radius, neck, neck_angle, head, muzzle, ear, tail, tail_radius, tail_angle;
  Coat coat;
  Colour fur, marks;
};
constexpr Species kSpecies[] = {
    {"dog",
     0.22,
     0.74,
     0.058,
     0.40,
     0.8,
     0.17,
     0.30,
     0.24,
     0.50,
     0.045,
     0.6,
     Coat::patches,
     {205, 160, 105},
     {245, 235, 220}},
    {"horse",
     0.27,
     1.00,
     0.056,
     0.62,
     0.9,
     0.15,
     0.40,
     0.20,
     0.68,
     0.070,
     -0.4,
     Coat::plain,
     {190, 125, 80},
     {70, 45, 30}},
    {"tiger",
     0.23,
     0.70,
     0.070,
     0.32,
     0.4,
     0.20,
     0.18,
     0.21,
     0.72,
     0.042,
     0.1,
     Coat::stripes,
     {240, 150, 55},
     {70, 45, 30}},
    {"cow",
     0.32,
     0.80,
     0.064,
     0.40,
     0.4,
     0.19,
     0.30,
     0.24,
     0.58,
     0.032,
     -0.5,
     Coat::patches,
     {235, 230, 220},
     {70, 60, 60}},
    {"giraffe",
     0.24,
     1.15,
     0.050,
     0.95,
     1.0,
     0.13,
     0.28,
     0.20,
     0.50,
     0.030,
     -0.5,
     Coat::spots,
     {235, 200, 125},
     {160, 95, 45}},
    {"zebra",
     0.27,
     0.88,
     0.058,
     0.52,
     0.8,
     0.16,
     0.35,
     0.23,
     0.56,
     0.040,
     -0.4,
     Coat::stripes,
     {238, 236, 230},
     {55, 55, 60}},
    {"fox",
     0.19,
     0.62,
     0.048,
     0.32,
     0.6,
     0.16,
     0.28,
     0.28,
     0.66,
     0.095,
     0.0,
     Coat::plain,
     {225, 120, 55},
     {250, 240, 225}},
};

// Each leg has a knee and then a paw; left legs come before right ones.
enum Part {
  kNose,
  kEye,
  kEar,
  kWithers,
  kTailBase,
  kTailTip,
  kFrontLegs,
  kBackLegs = kFrontLegs + 4
};

Point heading(double angle, double length) {
  return {length * std::cos(angle), -length * std::sin(angle)};
}

// Smooth value noise between 0 and 1.
double noise(Point at, uint32_t key) {
  const double x = std::floor(at.x), y = std::floor(at.y);
  const auto corner = [&](int dx, int dy) {
    uint32_t hash =
        key + 0x9E3779B1U * (static_cast<int>(x) + dx) + 0x85EBCA77U * (static_cast<int>(y) + dy);
    hash = (hash ^ hash >> 15) * 0x2C1B3C6DU;
    return ((hash ^ hash >> 13) * 0x297A2D39U) * 0x1p-32;
  };
  const auto blend = [](double a, double b, double t) { return a + (b - a) * t * t * (3 - 2 * t); };
  return blend(blend(corner(0, 0), corner(1, 0), at.x - x),
               blend(corner(0, 1), corner(1, 1), at.x - x), at.y - y);
}

Colour varied(Colour colour, double spread, Rng& rng) {
  const auto vary = [&](double channel) { return channel + rng.uniform(-spread, spread); };
  return {vary(colour.red), vary(colour.green), vary(colour.blue)};
}

void paint_landscape(Image& image, const Box& animal, Rng& rng) {
  constexpr Colour kGrounds[] = {{95, 145, 70}, {165, 155, 105}, {110, 135, 110}, {170, 190, 205}};
  const Colour ground = varied(kGrounds[rng.below(4)], 18, rng),
               sky = varied({140, 180, 220}, 28, rng);
  const Colour leaves = varied({75, 125, 75}, 20, rng);
  const double horizon = animal.y + rng.uniform(-0.2, 0.55) * animal.height;
  const uint32_t key = rng.below(1 << 30);
  for (int x = 0; x < image.width; ++x) {
    const double skyline = horizon + 30 * (noise({x / 70.0, 0}, key) - 0.5);
    for (int y = 0; y < image.height; ++y) {
      const double blotch = noise({x / 34.0, y / 13.0}, key + 1);
      const Colour colour =
          y < skyline ? mix(sky, {245, 245, 250}, blotch * blotch)
                      : (0.75 + 0.3 * blotch + 0.15 * noise({x / 2.0, y / 4.0}, key)) * ground;
      paint_pixel(image.at(x, y), colour);
    }
  }
  for (int bush = rng.below(6); bush > 0; --bush) {
    const Point centre{rng.uniform(0, image.width), horizon + rng.uniform(-8, 16)};
    const double radius = rng.uniform(6, 17);
    paint(image, {centre, centre + Point{radius, 2}, radius, 0.8 * radius},
          [&](Point pixel, Point) { return (0.7 + 0.6 * noise(0.3 * pixel, key)) * leaves; });
  }
}

struct Figure {
  enum Finish { far_fur, fur, near_fur, marked, dark, white };
  struct Piece {
    Stroke stroke;
    Finish finish;
  };
  std::vector<Piece> pieces;  // from the back to the front
  Pose pose = Pose(kBackLegs + 4);

  void add(Point from, Point to, double from_radius, double to_radius, Finish finish) {
    pieces.push_back({{from, to, from_radius, to_radius}, finish});
  }
  Point mark(int part, Point at) { return pose[part] = {at, 2}; }
};

Figure lay_out(const Species& kind, bool mirrored, Rng& rng) {
  const auto about = [&](double value) { return value * rng.uniform(0.88, 1.12); };
  const double girth = about(kind.girth), leg = about(kind.leg), limb = about(kind.leg_radius),
               head = about(kind.head);
  const Point hip{0, rng.uniform(-0.03, 0.05)}, shoulder{1, 0};
  constexpr double kDown = -1.5707963;

  // The two legs of a pair swing apart, so that neither hides the other's knee or paw. The near
  // ones always lead: otherwise a leg's side would follow only from its shade and the animal's
  // direction together, which a small model takes thousands of steps to notice.
  Figure figure;
  const double strides[] = {-rng.uniform(0.22, 0.44), -rng.uniform(0.22, 0.44)};
  const auto add_legs = [&](bool near) {
    const Figure::Finish finish = near ? Figure::near_fur : Figure::far_fur;
    for (const int back : {0, 1}) {
      const int part = (back ? kBackLegs : kFrontLegs) + (near == mirrored ? 0 : 2);
      const double swing =
          kDown + (near ? strides[back] : -strides[back]) + (back ? -1 : 1) * rng.uniform(0, 0.14);
      const Point top = (back ? hip : shoulder) + Point{0, 0.25 * girth};
      const Point knee =
          figure.mark(part, top + heading(swing + (back ? -0.18 : 0.16), 0.58 * leg));
      const Point paw = figure.mark(
          part + 1,
          knee + heading(swing + (back ? 0.2 : -0.2) + rng.uniform(-0.15, 0.15), 0.45 * leg));
      figure.add(top, knee, (back ? 0.62 : 0.5) * girth, limb, finish);
      figure.add(knee, paw, limb, 0.75 * limb, finish);
      figure.add(knee, knee, 1.2 * limb, 1.2 * limb, finish);
      figure.add(paw, paw + Point{1.3 * limb, 0.2 * limb}, limb, 0.75 * limb,
                 near ? Figure::white : Figure::dark);
    }
  };
  add_legs(false);

  const double tail = about(kind.tail), wag = kind.tail_angle + rng.uniform(-0.25, 0.45),
               curl = rng.uniform(-0.2, 0.3);
  Point joint = figure.mark(kTailBase, hip + heading(2.5, 0.9 * girth));
  for (int i = 0; i < 3; ++i) {
    const Point next = joint + heading(3.14159 - wag - i * curl, tail / 3);
    figure.add(joint, next, i == 0 ? 0.04 : kind.tail_radius, kind.tail_radius,
               i == 2 ? Figure::marked : Figure::fur);
    joint = next;
  }
  figure.mark(kTailTip, joint);

  const double nod = rng.uniform(-0.7, 0.05);
  const Point skull = shoulder + Point{0.08, -0.06} +
                      heading(kind.neck_angle + rng.uniform(-0.35, 0.2), about(kind.neck));
  const Point ear =
      figure.mark(kEar, skull + heading(nod + rng.uniform(1.9, 2.4), 0.5 * head + about(kind.ear)));
  const Point nose = figure.mark(kNose, skull + heading(nod, about(kind.muzzle) + 0.5 * head));
  const Point eye = figure.mark(kEye, skull + heading(nod + 0.7, 0.45 * head));
  figure.mark(kWithers, shoulder + Point{-0.08, -girth});
  figure.add(hip, shoulder, 0.95 * girth, girth, Figure::fur);
  figure.add(shoulder + Point{0.04, -0.02}, skull, 0.8 * girth, 0.75 * head, Figure::fur);
  add_legs(true);
  figure.add(skull + 0.45 * (ear - skull), ear, 0.42 * head, 0.015, Figure::far_fur);
  figure.add(skull, nose + 0.2 * (skull - nose), head, 0.52 * head, Figure::fur);
  figure.add(nose, nose, 0.04, 0.04, Figure::dark);
  figure.add(eye, eye, 0.052, 0.052, Figure::white);
  figure.add(eye, eye, 0.03, 0.03, Figure::dark);
  return figure;
}

// How much of the marks' colour the coat has at a point of the figure.
double marking(Coat coat, Point at, uint32_t key) {
  const auto edge = [](double value) { return std::clamp(value, 0.0, 1.0); };
  switch (coat) {
    case Coat::stripes:
      return edge(2.5 * std::sin(36 * at.x + 12 * at.y + 5 * noise(4 * at, key)) - 0.4);
    case Coat::spots: return edge(12 * (noise(11 * at, key) - 0.52));
    case Coat::patches: return edge(16 * (noise(3.5 * at, key) - 0.56));
    default: return 0;
  }
}

Box extent_of(const Figure& figure, const Affine& map, double scale) {
  Pose corners;
  for (const auto& [stroke, finish] : figure.pieces) {
    for (const double side : {-scale, scale}) {
      corners.push_back({map(stroke.from) + stroke.from_radius * Point{side, side}, 1});
      corners.push_back({map(stroke.to) + stroke.to_radius * Point{side, side}, 1});
    }
  }
  return bounds(corners);
}

}  // namespace

const Skeleton& generated_skeleton() {
  static const Skeleton skeleton = [] {
    Skeleton made = skeleton_from_names({"nose", "eye", "ear_tip", "withers", "tail_base",
                                         "tail_tip", "left_front_knee", "left_front_paw",
                                         "right_front_knee", "right_front_paw", "left_back_knee",
                                         "left_back_paw", "right_back_knee", "right_back_paw"});
    made.edges = {{kNose, kEye},
                  {kEye, kEar},
                  {kEye, kWithers},
                  {kWithers, kTailBase},
                  {kTailBase, kTailTip}};
    for (int knee = kFrontLegs; knee < made.size(); knee += 2) {
      made.edges.push_back({knee < kBackLegs ? kWithers : kTailBase, knee});
      made.edges.push_back({knee, knee + 1});
    }
    return made;
  }();
  return skeleton;
}

GeneratedAnimal generate_animal(uint64_t seed, int index, const std::optional<Stage>& stage) {
  Rng rng(seed, kAnimals, 0, index);
  GeneratedAnimal animal{
      .image = stage ? Image(stage->width, stage->height) : Image(kWidth, kHeight),
      .species = index % static_cast<int>(std::size(kSpecies))};
  const Species& kind = kSpecies[animal.species];
  const bool mirrored = rng.chance(0.5);
  const Figure figure = lay_out(kind, mirrored, rng);

  // Tilt the figure, then size and place it so that all of it shows.
  const Point turn = heading(rng.uniform(-0.15, 0.15), 1);
  const auto tilted = [&](double size) {
    const double across = mirrored ? -size : size;
    return Affine{across * turn.x, -across * turn.y, size * turn.y, size * turn.x};
  };
  const Box unit = extent_of(figure, tilted(1), 1);
  const double scale =
      stage ? std::sqrt(stage->share * stage->width * stage->height / unit.area())
            : rng.uniform(0.72, 0.95) * std::min(kWidth / unit.width, kHeight / unit.height);
  Affine place = tilted(scale);
  place.shift = Point{rng.uniform(1, kWidth - 2 - scale * unit.width),
                      rng.uniform(1, kHeight - 2 - scale * unit.height)} -
                scale * Point{unit.x, unit.y};
  if (stage) place.shift = stage->centre - scale * unit.centre();
  animal.pose = place(figure.pose);
  animal.box = extent_of(figure, place, scale);

  // On a stage, the horizon stays where it is while the animal moves.
  paint_landscape(animal.image,
                  stage ? Box{0, 0.3 * stage->height, 0, 0.3 * stage->height} : animal.box, rng);
  const Colour fur = varied(kind.fur, 18, rng), marks = varied(kind.marks, 12, rng);
  const uint32_t key = rng.below(1 << 30);
  const Affine to_figure = place.inverse();
  for (const Figure::Piece& piece : figure.pieces) {
    const auto& [from, to, from_radius, to_radius] = piece.stroke;
    paint(animal.image, {place(from), place(to), scale * from_radius, scale * to_radius},
          [&](Point pixel, Point offset) {
            if (piece.finish >= Figure::dark)
              return piece.finish == Figure::dark ? Colour{25, 22, 22} : Colour{250, 248, 240};
            Colour colour =
                mix(fur, marks,
                    piece.finish == Figure::marked ? 1 : marking(kind.coat, to_figure(pixel), key));
            if (piece.finish == Figure::near_fur) colour = mix(colour, {255, 248, 235}, 0.35);
            const double light = 1 - 0.12 * offset.y - 0.14 * dot(offset, offset) +
                                 0.12 * (noise(0.6 * pixel, key) - 0.5);
            return (piece.finish == Figure::far_fur ? 0.42 * light : light) * colour;
          });
  }
  return animal;
}

void write_generated_animals(const fs::path& folder, int train, int val, uint64_t seed) {
  for (const bool is_val : {false, true}) {
    PoseSet set{.skeleton = generated_skeleton()};
    for (const Species& kind : kSpecies)
      set.categories.push_back({std::ssize(set.categories) + 1, kind.name});
    set.images.resize(is_val ? val : train);
    set.instances.resize(set.images.size());
    parallel_for(set.images.size(), [&](int64_t i) {
      const int index = i + (is_val ? train : 0);
      const GeneratedAnimal animal = generate_animal(seed, index);
      set.images[i] = {index + 1, fmt::format("{:05}.jpg", index + 1), {}, kWidth, kHeight};
      set.instances[i] = {static_cast<int>(i), animal.species, animal.box, animal.box.area(),
                          animal.pose};
      write_image(folder / "images" / set.images[i].name, animal.image);
    });
    write_coco(folder / "annotations" / (is_val ? "val.json" : "train.json"), set);
  }
}

}  // namespace ppap
