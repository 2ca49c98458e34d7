#include "data/image.h"

#include <libexif/exif-data.h>
#include <stb_image.h>
#include <stb_image_write.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
// libjpeg's headers need <cstdio> first.
#include <jerror.h>
#include <jpeglib.h>

#include "data/findings.h"
#include "data/paths.h"
#include "tensor/threads.h"

namespace ppap {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kExifMark = "Exif\0\0"sv;

const uint8_t* unsigned_bytes(std::string_view bytes) {
  return reinterpret_cast<const uint8_t*>(bytes.data());
}

// A picture as its file stores it. The pixels are filled only if asked for.
struct Stored {
  Image image;
  int orientation = 1;  // EXIF's, from 1 to 8

  ImageSize size() const {
    return orientation >= 5 ? ImageSize{image.height, image.width, true}
                            : ImageSize{image.width, image.height, false};
  }
};

void check_size(int width, int height, size_t file_size) {
  const int64_t pixels = int64_t{width} * height;
  require_input(pixels <= 250'000'000, "is {} x {}, over the limit of 250 megapixels; shrink it",
                width, height);
  // The densest coding, one-bit PNG, holds 8,256 pixels in a byte.
  require_input(pixels > 0 && pixels <= 10'000 * static_cast<int64_t>(file_size),
                "is damaged: {} bytes cannot hold {} x {} pixels; replace it", file_size, width,
                height);
}

int exif_orientation(std::string_view exif) {
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(
      exif_data_new_from_data(unsigned_bytes(exif), exif.size()), exif_data_unref);
  const ExifEntry* entry =
      data ? exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (!entry || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  const int value = exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
  return value >= 1 && value <= 8 ? value : 1;
}

int png_orientation(std::string_view bytes) {
  // After the signature, each chunk is a big-endian length, a name, its data and a checksum.
  for (size_t at = 8; at + 12 <= bytes.size();) {
    const size_t length = exif_get_long(unsigned_bytes(bytes) + at, EXIF_BYTE_ORDER_MOTOROLA);
    if (bytes.substr(at + 4, 4) == "eXIf") {
      return exif_orientation(std::string(kExifMark).append(bytes.substr(at + 8, length)));
    }
    at += length + 12;
  }
  return 1;
}

[[noreturn]] void reject_jpeg(j_common_ptr state) {
  char message[JMSG_LENGTH_MAX];
  state->err->format_message(state, message);
  reject("is a damaged JPEG ({}); replace it", message);
}

// Adobe stores CMYK inverted. This is Pillow's conversion, with its rounding.
void cmyk_to_rgb(const uint8_t* cmyk, uint8_t* rgb, int count) {
  for (int x = 0; x < count; ++x, cmyk += 4) {
    for (int c = 0; c < 3; ++c) {
      const int ink = (255 - cmyk[c]) * cmyk[3] + 128;
      *rgb++ = cmyk[3] - ((ink + (ink >> 8)) >> 8);
    }
  }
}

Stored read_jpeg(std::string_view bytes, bool with_pixels) {
  jpeg_decompress_struct jpeg{};
  jpeg_error_mgr errors{};
  jpeg.err = jpeg_std_error(&errors);
  errors.error_exit = reject_jpeg;
  // Like Pillow, refuse a file that was cut off, and pass over the flaws that cameras write.
  errors.emit_message = [](j_common_ptr state, int) {
    if (state->err->msg_code == JWRN_JPEG_EOF) reject_jpeg(state);
  };
  jpeg_create_decompress(&jpeg);
  const std::unique_ptr<jpeg_decompress_struct, void (*)(j_decompress_ptr)> guard(
      &jpeg, jpeg_destroy_decompress);
  jpeg_mem_src(&jpeg, unsigned_bytes(bytes), bytes.size());
  jpeg_save_markers(&jpeg, JPEG_APP0 + 1, 0xFFFF);
  jpeg_read_header(&jpeg, TRUE);

  Stored stored;
  const int width = stored.image.width = jpeg.image_width;
  const int height = stored.image.height = jpeg.image_height;
  check_size(width, height, bytes.size());
  for (const auto* marker = jpeg.marker_list; marker; marker = marker->next) {
    const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (!data.starts_with(kExifMark)) continue;
    stored.orientation = exif_orientation(data);
    break;
  }
  if (!with_pixels) return stored;

  const bool cmyk = jpeg.num_components == 4;
  jpeg.out_color_space = cmyk ? JCS_CMYK : JCS_RGB;
  jpeg_start_decompress(&jpeg);
  stored.image = Image(width, height);
  std::vector<uint8_t> inks(cmyk ? 4 * width : 0);
  for (int y = 0; y < height; ++y) {
    uint8_t* row = cmyk ? inks.data() : stored.image.at(0, y);
    jpeg_read_scanlines(&jpeg, &row, 1);
    if (cmyk) cmyk_to_rgb(row, stored.image.at(0, y), width);
  }
  return stored;
}

Stored read_with_stb(std::string_view bytes, bool with_pixels) {
  require_input(bytes.size() <= INT32_MAX, "is over 2 GiB; shrink it");
  Stored stored;
  int &width = stored.image.width, &height = stored.image.height, channels = 0;
  require_input(
      stbi_info_from_memory(unsigned_bytes(bytes), bytes.size(), &width, &height, &channels),
      "has a damaged header, or is over the limit of 250 megapixels; replace it");
  if (height < 0 && height != INT32_MIN) height = -height;  // a BMP stored from the top down
  check_size(width, height, bytes.size());
  if (bytes.starts_with("\x89PNG")) stored.orientation = png_orientation(bytes);
  if (bytes.starts_with("BM") && bytes.size() > 30 && bytes[14] >= 40) {
    const size_t bits = size_t{unsigned_bytes(bytes)[28]} * width * height;
    require_input(bits / 8 < bytes.size(), "is cut off; replace it");  // stb would fill in black
  }
  if (!with_pixels) return stored;

  const std::unique_ptr<uint8_t, void (*)(void*)> pixels(
      stbi_load_from_memory(unsigned_bytes(bytes), bytes.size(), &width, &height, &channels, 3),
      stbi_image_free);
  require_input(pixels != nullptr, "is damaged or cut off; replace it");
  stored.image.pixels.assign(pixels.get(), pixels.get() + size_t{3} * width * height);
  return stored;
}

Stored read_stored(const fs::path& path, bool with_pixels) {
  const MappedFile file = map_file(path);
  const std::string_view bytes = file.bytes;
  return within(path.string(), [&] {
    if (bytes.starts_with("\xFF\xD8")) return read_jpeg(bytes, with_pixels);
    for (const std::string_view mark : {"\x89PNG", "BM", "GIF8"}) {
      if (bytes.starts_with(mark)) return read_with_stb(bytes, with_pixels);
    }
    require_input(!bytes.empty(), "is empty; replace it");
    require_input(!bytes.starts_with("II*\0"sv) && !bytes.starts_with("MM\0*"sv),
                  "is a TIFF, which is not read. Convert it with `ffmpeg -i IN.tif OUT.png`, and "
                  "use the new name in the labels");
    reject(
        "is not a JPEG, PNG, BMP or GIF picture. If it is one of another kind, convert it with "
        "`ffmpeg -i IN OUT.png`");
  });
}

Image upright(const Image& image, int orientation) {
  const bool turn = orientation >= 5;
  const bool flip_x = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool flip_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Image result(turn ? image.height : image.width, turn ? image.width : image.height);
  for (int y = 0; y < image.height; ++y) {
    for (int x = 0; x < image.width; ++x) {
      const int u = flip_x ? image.width - 1 - x : x, v = flip_y ? image.height - 1 - y : y;
      std::memcpy(turn ? result.at(v, u) : result.at(u, v), image.at(x, y), 3);
    }
  }
  return result;
}

}  // namespace

Image read_image(const fs::path& path, Orientation orientation) {
  Stored stored = read_stored(path, true);
  if (orientation == Orientation::as_stored || stored.orientation == 1) {
    return std::move(stored.image);
  }
  return upright(stored.image, stored.orientation);
}

Image read_opacity(const fs::path& path) {
  const MappedFile file = map_file(path);
  if (!file.bytes.starts_with("\x89PNG")) return {};
  probe_image(path);  // for its limits
  const uint8_t* bytes = unsigned_bytes(file.bytes);
  int width = 0, height = 0, channels = 0;
  stbi_info_from_memory(bytes, file.bytes.size(), &width, &height, &channels);
  if (channels % 2 == 1) return {};
  const std::unique_ptr<uint8_t, void (*)(void*)> pairs(  // grey and alpha
      stbi_load_from_memory(bytes, file.bytes.size(), &width, &height, &channels, 2),
      stbi_image_free);
  require_input(pairs != nullptr, "{}: is damaged or cut off; replace it", path.string());
  Image opacity(width, height);
  for (size_t i = 0; i < opacity.pixels.size(); ++i) opacity.pixels[i] = pairs.get()[i / 3 * 2 + 1];
  return opacity;
}

ImageSize probe_image(const fs::path& path) { return read_stored(path, false).size(); }

std::vector<ImageCheck> check_images(const std::vector<fs::path>& paths, bool decode) {
  std::vector<ImageCheck> checks(paths.size());
  parallel_for(paths.size(), [&](int64_t i) {
    try {
      checks[i].size = read_stored(paths[i], decode).size();
    } catch (const InputError& error) {
      checks[i].problem = error.what();
    }
  });
  return checks;
}

std::string encode_image(const Image& image, bool jpeg) {
  std::string bytes;
  const auto append = [](void* to, void* data, int size) {
    static_cast<std::string*>(to)->append(static_cast<const char*>(data), size);
  };
  const uint8_t* pixels = image.pixels.data();
  const int written =
      jpeg ? stbi_write_jpg_to_func(append, &bytes, image.width, image.height, 3, pixels, 90)
           : stbi_write_png_to_func(append, &bytes, image.width, image.height, 3, pixels, 0);
  require(written, "cannot encode {} x {} pixels", image.width, image.height);
  return bytes;
}

void write_image(const fs::path& path, const Image& image) {
  write_file(path, encode_image(image, has_extension(path, ".jpg .jpeg")));
}

// Kinds that are not read count too, so that they get a message and are not passed over.
bool is_image_name(const fs::path& path) {
  return !is_hidden(path) &&
         has_extension(path, ".jpg .jpeg .png .bmp .gif .tif .tiff .webp .heic");
}

std::vector<fs::path> images_under(const fs::path& folder) {
  return files_under(folder, is_image_name);
}

std::vector<fs::path> list_images(const std::vector<fs::path>& inputs) {
  std::vector<fs::path> paths;
  for (const fs::path& input : inputs) {
    require_input(is_present(input), "{}: no such file or folder", input.string());
    const auto found = is_folder(input) ? images_under(input) : std::vector{input};
    require_input(!found.empty(), "{}: the folder holds no pictures (JPEG, PNG, BMP or GIF)",
                  input.string());
    paths.append_range(found);
  }
  return paths;
}

}  // namespace ppap
