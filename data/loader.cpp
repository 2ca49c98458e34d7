#include "data/loader.h"

#include <algorithm>
#include <bit>

#include "data/purpose.h"

namespace ppap {

// A Feistel network permutes [0, 4^n). Applying it until the result is in range permutes
// [0, count).
int shuffled(int position, int count, uint64_t seed, int epoch) {
  require(position >= 0 && position < count, "shuffled: {} is not below {}", position, count);
  const int bits = (std::bit_width(static_cast<unsigned>(count)) + 1) / 2;
  const uint32_t mask = (1U << bits) - 1;
  uint32_t value = position;
  do {
    uint32_t left = value >> bits, right = value & mask;
    for (uint32_t round = 0; round < 12; ++round) {
      left = (left + Philox(seed, round, right, kEpochOrder, epoch).words[0]) & mask;
      std::swap(left, right);
    }
    value = left << bits | right;
  } while (value >= static_cast<uint32_t>(count));
  return value;
}

int BatchOrder::steps_per_epoch() const {
  require(samples > 0 && batch > 0, "BatchOrder: needs samples and a batch size, got {} and {}",
          samples, batch);
  return tail == Tail::drop ? std::max(1, samples / batch) : (samples - 1) / batch + 1;
}

std::vector<BatchOrder::Draw> BatchOrder::operator()(int64_t step) const {
  // Places in the endless row of epochs.
  const int steps = steps_per_epoch();
  int64_t first = step * batch, end = first + batch;
  if (tail != Tail::fill) {
    first = step / steps * samples + step % steps * batch;
    end = std::min(first + batch, (step / steps + 1) * samples);
  }
  std::vector<Draw> draws;
  for (int64_t place = first; place < end; ++place) {
    const int epoch = place / samples;
    draws.push_back({shuffled(place % samples, samples, seed, epoch), epoch});
  }
  return draws;
}

}  // namespace ppap
