// The names that checkpoints give CLIP's weights, and what their shapes say about the model.
#pragma once

#include "ppap/clip/clip.h"

namespace ppap {

bool has_transformers_names(const TensorMap& tensors);

/// The weights under OpenAI's names, from those of OpenAI, open_clip or transformers. A tensor that
/// CLIP has no use for is an InputError: the file is then of another architecture.
Source under_openai_names(Source stored);

/// Shapes do not show the activation, and heads are taken to be 64 wide.
ClipConfig config_from_shapes(const Source& weights);

}  // namespace ppap
